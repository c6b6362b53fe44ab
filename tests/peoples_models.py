"""Models in the many ways in which people write them."""

import random

import torch
from torch import nn
from torch.nn import functional as F


class RandomGraph(nn.Module):
    """Each step reads any earlier tensors, and may use a layer that another has used."""

    def __init__(self, steps):
        super().__init__()
        self.steps = [tuple(step) for step in steps]
        self.stem, self.norm = nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8, momentum=0.3)
        self.wide, self.narrow = nn.Conv2d(8, 8, 3, padding="same"), nn.Conv2d(8, 8, 1, bias=False)
        self.depthwise, self.joining = nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Conv2d(16, 8, 1)
        self.act, self.drop, self.bare = (
            nn.ReLU(True),
            nn.Dropout(0.2),
            nn.BatchNorm2d(8, affine=False),
        )
        self.hidden, self.last, self.layer_norm = (
            nn.Linear(128, 8),
            nn.Linear(8, 10),
            nn.LayerNorm(8),
        )

    def forward(self, x):
        values = [self.stem(x)]
        for name, first, second in self.steps:
            values.append(
                STEPS[name](
                    self, values[-1 - first % len(values)], values[-1 - second % len(values)]
                )
            )
        total = values[0]
        for value in values[1:]:
            total = total + value
        pooled = F.max_pool2d(F.relu(self.norm(total)), 2)
        features = self.layer_norm(self.hidden(pooled.view(len(x), -1))) + total.mean((2, 3))
        return F.log_softmax(self.last(F.gelu(features)), dim=1)


STEPS = {
    "wide": lambda m, a, b: m.wide(a),
    "narrow": lambda m, a, b: m.act(m.narrow(a)),
    "depthwise": lambda m, a, b: m.depthwise(a),
    "norm": lambda m, a, b: m.norm(a),
    "bare_norm": lambda m, a, b: m.bare(a),
    "site": lambda m, a, b: F.elu(a),
    "dropout": lambda m, a, b: m.drop(a),
    "functional_dropout": lambda m, a, b: F.dropout(a, 0.4, m.training),
    "sum": lambda m, a, b: a + b,
    "in_place_sum": lambda m, a, b: m.wide(a).add_(b),
    "gated": lambda m, a, b: F.silu(m.narrow(a)) * m.narrow(b),
    "excited": lambda m, a, b: a * torch.sigmoid(m.narrow(F.adaptive_avg_pool2d(b, 1))),
    "joined": lambda m, a, b: m.joining(torch.cat([a, b], 1)),
    "smoothed": lambda m, a, b: F.avg_pool2d(a, 3, 1, 1),
}


class Tutorial(nn.Module):
    """It calls `view`, which channels last would break."""

    def __init__(self, odd=None):
        super().__init__()
        self.conv, self.last, self.odd = nn.Conv2d(1, 4, 3), nn.Linear(4 * 6 * 6, 10), odd
        self.passes = 0

    def forward(self, x):
        x = F.relu(self.conv(x))
        x = ODDITIES[self.odd][0](self, x) if self.odd else x
        return self.last(x.view(len(x), -1))


def _counting(model, x):
    model.passes += 1
    return x


def _without_gradients(model, x):
    with torch.no_grad():
        return x + x.mean(1, keepdim=True)


ODDITIES = {
    "unknown": (lambda m, x: x.cumsum(1), "uses cumsum"),
    "across_samples": (lambda m, x: x - x.mean(0), "first axis"),
    "softmax_across_samples": (lambda m, x: x.softmax(0), "uses softmax"),
    "by_the_batch": (lambda m, x: x.flip(1) / len(x), "uses flip"),
    "branching": (lambda m, x: x if x.sum() > 0 else -x, "uses bool"),
    "noisy": (lambda m, x: x + torch.randn(x.shape), "uses randn"),
    "random_in_python": (lambda m, x: x if random.random() < 2 else -x, "draws numbers"),
    "counting": (_counting, "keeps state"),
    "always_dropping": (lambda m, x: F.dropout(x, 0.1), "mode that is not its own"),
    "only_in_training": (
        lambda m, x: x + x.mean(1, True) if m.training else x,
        "another network",
    ),
    "without_gradients": (_without_gradients, "turns off the gradient"),
}
