"""The benchmarked models as a user would write them, for multiact and for PyTorch alike."""

import torch
from torch import nn
from torch.nn import functional


def normed(channels, filters, kernel=3, stride=1, groups=1, bias=False):
    convolution = nn.Conv2d(
        channels, filters, kernel, stride, kernel // 2, groups=groups, bias=bias
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(filters))


def batch_norm_net():
    return nn.Sequential(
        *(normed(1, 16, bias=True), nn.ReLU(), nn.MaxPool2d(2)),
        *(normed(16, 32, bias=True), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(0.25), nn.Linear(32 * 7 * 7, 64), nn.ReLU(), nn.Linear(64, 10)),
    )


class Block(nn.Module):
    def __init__(self, channels, filters):
        super().__init__()
        stride = filters // channels
        self.first, self.second = normed(channels, filters, 3, stride), normed(filters, filters)
        self.shortcut = normed(channels, filters, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        out = self.second(functional.relu(self.first(x), inplace=True))
        out += self.shortcut(x)
        return functional.relu(out, inplace=True)


def resnet20():
    widths = [16] * 4 + [32] * 3 + [64] * 3
    blocks = map(Block, widths, widths[1:])
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
    return nn.Sequential(normed(3, 16), nn.ReLU(True), *blocks, *head)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(
            128, 4, 512, 0, "gelu", batch_first=True, norm_first=True
        )
        self.embedding, self.positions = nn.Linear(48, 128), nn.Parameter(torch.zeros(64, 128))
        self.encoder = nn.TransformerEncoder(layer, 4, nn.LayerNorm(128), False)
        self.head = nn.Linear(128, 10)

    def forward(self, x):
        patches = functional.pixel_unshuffle(x, 4).flatten(2).transpose(1, 2)
        return self.head(self.encoder(self.embedding(patches) + self.positions).mean(1))


def vgg():
    layers, channels = [], 3
    for filters in (32, 64, 128):
        for _ in range(2):
            layers += nn.Conv2d(channels, filters, 3, padding=1), nn.ReLU(True)
            channels = filters
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(2048, 256), nn.ReLU(), nn.Linear(256, 10))


def depthwise_net():
    layers, channels = [normed(3, 32), nn.ReLU(True)], 32
    for filters, stride in (64, 1), (128, 2), (128, 1), (256, 2):
        layers += normed(channels, channels, 3, stride, groups=channels), nn.ReLU(True)
        layers += normed(channels, filters, 1), nn.ReLU(True)
        channels = filters
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 10))


def wide_mlp():
    return nn.Sequential(
        nn.Flatten(),
        *(nn.Linear(784, 2048), nn.ReLU(), nn.Dropout(0.5)),
        *(nn.Linear(2048, 2048), nn.ReLU(), nn.Dropout(0.5)),
        nn.Linear(2048, 10),
    )


class Recurrent(nn.Module):
    """It cannot be packed."""

    def __init__(self):
        super().__init__()
        self.convolution, self.gru = (
            nn.Conv2d(1, 16, 3, padding=1),
            nn.GRU(16 * 14, 64, batch_first=True),
        )
        self.last = nn.Linear(64, 10)

    def forward(self, x):
        rows = functional.max_pool2d(torch.relu(self.convolution(x)), 2).transpose(1, 2).flatten(2)
        return self.last(self.gru(rows)[0][:, -1])
