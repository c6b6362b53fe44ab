"""How each kind of layer in a layer list is built."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile

import torch
from torch import nn

from multiact.errors import InputError
from multiact.nn.blocks import Gated, Residual, UnitNorm
from multiact.nn.dropout import KeyedDropout, key_of_dropout
from multiact.spec import layers
from multiact.spec.layers import Layer
from multiact.spec.run import Architecture

Shape = tuple[int, ...]  # of one sample
Built = tuple[nn.Module, Shape]  # a module, and what it puts out
_MOST_WEIGHTS = 10**9  # in one layer


class Vacancy(nn.Identity):
    """Where a site goes."""

    def __init__(self, label: str | None, shape: Shape) -> None:
        super().__init__()
        self.label, self.shape = label, shape


def skeleton(
    architecture: Architecture, seed: int, shape: Shape, classes: int, gated: bool
) -> nn.Sequential:
    """The layers, with a vacancy at each site."""
    narrowing = _narrowing(architecture, shape, classes) if gated else None
    return _Builder(architecture.name, seed, classes, narrowing).sequence(
        architecture.layers, shape
    )[0]


@cache
def _narrowing(architecture: Architecture, shape: Shape, classes: int) -> float:
    """The share of their units at which gated layers come nearest to the ungated parameters."""

    def parameters(narrowing: float | None) -> int:
        builder = _Builder(architecture.name, 0, classes, narrowing)
        with torch.device("meta"):
            model, _ = builder.sequence(architecture.layers, shape)
        if narrowing and not any(isinstance(module, Gated) for module in model.modules()):
            raise InputError(f"{architecture.name} has no dense layer before a site to gate")
        return sum(parameter.numel() for parameter in model.parameters())

    steps, wanted = 2**16, parameters(None)
    above = bisect_left(range(steps), wanted, lo=2, key=lambda step: parameters(step / steps))
    return min((above - 1) / steps, above / steps, key=lambda n: abs(parameters(n) - wanted))


@dataclass
class _Builder:
    name: str
    seed: int
    classes: int
    narrowing: float | None  # of gated layers, if there are to be any
    position: int = 0  # how many layers have been begun
    kind: str = ""

    def sequence(self, listed: Sequence[Layer], shape: Shape) -> tuple[nn.Sequential, Shape]:
        model, at = nn.Sequential(), 0
        while at < len(listed):
            gate = _gate_at(listed, at) if self.narrowing else []
            module, shape = self._gated(gate, shape) if gate else self._layer(listed[at], shape)
            model.append(module)
            at += len(gate) or 1
        return model, shape

    def _layer(self, layer: Layer, shape: Shape) -> Built:
        self.position, self.kind = self.position + 1, layer.kind
        match layer:
            case layers.Site():
                return Vacancy(layer.label, shape), shape
            case layers.Dense():
                return self._dense(self.classes if layer.units == "classes" else layer.units, shape)
            case layers.Convolution():
                return self._convolution(layer, shape)
            case layers.Pooling():
                pooling = nn.MaxPool2d if layer.kind == "max_pool" else nn.AvgPool2d
                return pooling(layer.size), (shape[0], *self._sides(shape, layer.size, layer.size))
            case layers.Dropout():
                key = key_of_dropout(self.seed, self.position - 1)
                return KeyedDropout(layer.rate, key), shape
            case layers.Residual():
                return self._residual(layer, shape)
        match layer.kind:
            case "flatten":
                return nn.Flatten(), (math.prod(shape),)
            case "batch_norm":
                return _batch_norm(shape), shape
            case "layer_norm":
                return UnitNorm(shape[0]), shape
            case "global_avg_pool":
                self._sides(shape, 1, 1)
                return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), shape[:1]

    def _dense(self, units: int, shape: Shape) -> Built:
        if len(shape) != 1:
            raise InputError(f"{self._where} gets {_written(shape)}: put `flatten` before it")
        self._check_room(shape[0] * units)
        return nn.Linear(shape[0], units), (units,)

    def _gated(self, gate: Sequence[Layer], shape: Shape) -> Built:
        dense, *others = gate
        assert isinstance(dense, layers.Dense) and dense.units != "classes" and self.narrowing
        units = max(1, round(dense.units * self.narrowing))
        built = nn.Sequential(self._layer(dense.model_copy(update={"units": units}), shape)[0])
        built.extend(self._layer(layer, (units,))[0] for layer in others)
        return Gated(built, self._dense(units, shape)[0]), (units,)

    def _convolution(self, layer: layers.Convolution, shape: Shape) -> Built:
        if layer.padding == "same" and layer.kernel % 2 == 0:
            raise InputError(f"{self._where}: `same` padding needs an odd kernel")
        padding = layer.kernel // 2 if layer.padding == "same" else layer.padding
        sides = self._sides(shape, layer.kernel - 2 * padding, layer.stride)
        self._check_room(shape[0] * layer.channels * layer.kernel**2)
        window = layer.kernel, layer.stride, padding
        return nn.Conv2d(shape[0], layer.channels, *window, bias=layer.bias), (
            layer.channels,
            *sides,
        )

    def _residual(self, layer: layers.Residual, shape: Shape) -> Built:
        where = self._where
        body, after = self.sequence(layer.layers, shape)
        if after == shape:
            return Residual(body, nn.Identity()), shape

        is_normed = any(each.kind == "batch_norm" for each in layer.layers)
        if len(shape) == len(after) == 1:
            projection: nn.Module = nn.Linear(shape[0], after[0], bias=not is_normed)
        else:
            stride = math.ceil(shape[-1] / after[-1])
            if len(after) != 3 or after[1:] != tuple(math.ceil(n / stride) for n in shape[1:]):
                sizes = f"{_written(shape)} into {_written(after)}"
                raise InputError(f"{where} turns {sizes}, which no strided shortcut does")
            projection = nn.Conv2d(shape[0], after[0], 1, stride, bias=not is_normed)
        shortcut = nn.Sequential(projection, _batch_norm(after)) if is_normed else projection
        return Residual(body, shortcut), after

    def _sides(self, shape: Shape, reach: int, stride: int) -> Shape:
        """The height and width that a sliding window leaves."""
        if len(shape) != 3:
            raise InputError(f"{self._where} needs images, but gets {_written(shape)} features")
        if min(shape[1:]) < reach:
            raise InputError(f"the input is too small: {self._where} gets only {_written(shape)}")
        return tuple((side - reach) // stride + 1 for side in shape[1:])

    def _check_room(self, weights: int) -> None:
        if weights > _MOST_WEIGHTS:
            limit = f"the limit is {_MOST_WEIGHTS:,}"
            raise InputError(f"{self._where} has {weights:,} weights, and {limit}")

    @property
    def _where(self) -> str:
        return f"layer {self.position} of {self.name} ({self.kind})"


def _gate_at(listed: Sequence[Layer], at: int) -> Sequence[Layer]:
    """A hidden dense layer, its norms and its site, if they start here."""
    first = listed[at]
    if not isinstance(first, layers.Dense) or first.units == "classes":
        return []
    norms = list(takewhile(lambda layer: layer.kind.endswith("_norm"), listed[at + 1 : at + 4]))
    gate = listed[at : at + len(norms) + 2]
    return gate if gate[-1].kind == "site" else []


def _batch_norm(shape: Shape) -> nn.Module:
    return nn.BatchNorm2d(shape[0]) if len(shape) == 3 else nn.BatchNorm1d(shape[0])


def _written(shape: Shape) -> str:
    return "×".join(map(str, shape))
