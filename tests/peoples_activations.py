"""Activations in the many ways in which people write them."""

import math
import random

import torch
from torch import nn
from torch.nn import functional as F


def telu(x):
    return x * torch.tanh(torch.exp(x))


def snake(x, a=1.0):
    return x + torch.sin(a * x) ** 2 / a


def chosen_by_where(x):
    return torch.where(x >= 0, x, 0.3 * (torch.exp(x) - 1))


def multiplied_by_masks(x):
    return (x > 0).float() * x + (x <= 0).float() * torch.atan(x)


def assigned_through_a_mask(x):
    y = x.clone()
    y[x < 0] = torch.tanh(x[x < 0])
    return y


def two_masks(x):
    y, middle = torch.zeros_like(x), (x > -1) & (x < 1)
    y[middle] = (x[middle] + 1) ** 2 / 4
    y[x >= 1] = x[x >= 1]
    return y


def scaled_through_a_mask(x):
    x[x < 0] *= 0.1
    x[x > 3] = 3
    return x


def chained_in_place(x):
    return x.mul(2).clamp_(min=-1).add_(1).log1p()


def gelu_by_hand(x):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * torch.pow(x, 3))))


def serf(x):
    return x * torch.erf(F.softplus(x))


def from_the_functional_api(x):
    return F.hardswish(x) + F.logsigmoid(x) * F.softsign(x) + F.celu(x, 0.5) - F.softshrink(x)


def maximum_of_two(x):
    return torch.max(x, torch.tensor(0.2) * x.sigmoid())


def hyperbolic(x):
    return torch.asinh(x) + torch.sinh(x.clamp(-2, 2)) / torch.cosh(x.clamp(-3, 3))


def inverse_root(x):
    return x * torch.rsqrt(1 + x * x)


def fractional_power(x):
    return torch.sign(x) * ((x.abs() + 1) ** 0.7 - 1)


def straight_through(x):
    return x + (torch.round(x * 4) / 4 - x).detach()


def in_float32(x):
    return F.silu(x.float()).type_as(x)


def stacked(x):
    return torch.stack([x.relu(), x.tanh(), x.cos()], -1).sum(-1)


a_lambda = lambda x: x * x.cos()  # noqa: E731
an_instance = nn.PReLU(init=0.2)


class InPlaceFlag(nn.Module):
    def __init__(self, inplace=True):
        super().__init__()
        self.inplace = inplace

    def forward(self, x):
        return F.leaky_relu(x, 0.2, inplace=self.inplace)


class WithABuffer(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("limits", torch.tensor([-0.5, 2.0]))

    def forward(self, x):
        return torch.minimum(torch.maximum(x, self.limits[0]), self.limits[1])


class Swish(nn.Module):
    def __init__(self, beta=1.0):
        super().__init__()
        self.beta = nn.Parameter(torch.tensor(float(beta)))

    def forward(self, x):
        return x * torch.sigmoid(self.beta * x)


class Frozen(Swish):
    def __init__(self):
        super().__init__(1.5)
        self.beta.requires_grad = False


class RandomStart(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_scale = nn.Parameter(0.1 * torch.randn(1))

    def forward(self, x):
        return F.elu(x) * self.log_scale.exp()


class Rational(nn.Module):
    def __init__(self):
        super().__init__()
        self.above = nn.Parameter(torch.tensor([0.0, 0.5, 0.4]))
        self.below = nn.Parameter(torch.tensor([0.1, 0.2]))

    def forward(self, x):
        above = sum(weight * x**power for power, weight in enumerate(self.above))
        return above / (1 + torch.abs(self.below[0] * x + self.below[1] * x**2))


class PerUnit(nn.Module):
    def __init__(self, num_features):
        super().__init__()
        self.slopes = nn.Parameter(torch.linspace(0.1, 0.3, num_features))

    def forward(self, x):
        return torch.where(x > 0, x, self.slopes.view(1, -1, *[1] * (x.ndim - 2)) * x)


class MadeOnTheFirstPass(nn.Module):
    def forward(self, x):
        if not hasattr(self, "scale"):
            self.scale = nn.Parameter(torch.ones(x.shape[1], *[1] * (x.ndim - 2)))
        return self.scale * x.tanh()


class Lazy(nn.modules.lazy.LazyModuleMixin, nn.Module):
    def __init__(self):
        super().__init__()
        self.slopes = nn.UninitializedParameter()

    def initialize_parameters(self, x):
        if self.has_uninitialized_params():
            self.slopes.materialize((x.shape[1],))
            nn.init.constant_(self.slopes, 0.1)

    def forward(self, x):
        return F.prelu(x, self.slopes)


class OfOtherModules(nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = nn.ModuleList([nn.ReLU(), nn.Mish(), nn.PReLU()])
        self.weights = nn.Parameter(torch.full((3,), 0.3))

    def forward(self, x):
        return sum(w * part(x) for w, part in zip(self.weights, self.parts, strict=True))


class OwnBackward(torch.autograd.Function):
    """A step whose slope is not its derivative."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return (x > 0).to(x.dtype)

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        gradient = gradient.clone()
        gradient[x.abs() > 1] = 0
        return gradient


TRACEABLE = [
    *("telu", "snake", "chosen_by_where", "multiplied_by_masks", "assigned_through_a_mask"),
    *("two_masks", "scaled_through_a_mask", "chained_in_place", "gelu_by_hand", "serf"),
    *("from_the_functional_api", "maximum_of_two", "hyperbolic", "inverse_root"),
    *("fractional_power", "straight_through", "in_float32", "stacked", "a_lambda", "an_instance"),
    *("InPlaceFlag", "WithABuffer", "Swish", "Frozen", "RandomStart", "Rational", "PerUnit"),
    *("MadeOnTheFirstPass", "Lazy", "OfOtherModules", "OwnBackward"),
]


def centred(x):
    return x.relu() - x.relu().mean(1, keepdim=True)


def by_the_batch(x):
    return x.tanh() / len(x)


def noisy(x):
    return x.relu() + 0.01 * torch.randn_like(x)


def noisy_in_python(x):
    return F.leaky_relu(x, random.uniform(0.1, 0.3))


def branching(x):
    return x.relu() if x.sum() > 0 else x.tanh()


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = 0

    def forward(self, x):
        self.steps += 1
        return x.relu() if self.steps < 1000 else x.tanh()


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, x):
        self.steps += 1
        return x.relu()


class OnlyInTraining(nn.Module):
    def forward(self, x):
        return F.softplus(x) if self.training else x.relu()


class RandomConstant(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("slope", torch.rand(()))

    def forward(self, x):
        return torch.maximum(x, self.slope * x)


class ClipsItsGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-1, 1)


UNTRACEABLE = {
    "centred": "each element",
    "by_the_batch": "each element",
    "noisy": "is random",
    "noisy_in_python": "at each call",
    "branching": "branches on its data",
    "Counting": "keeps state",
    "Running": "keeps state",
    "OnlyInTraining": "in evaluation",
    "RandomConstant": "each element",
    "ClipsItsGradient": "each element",
}
