"""How each kind of layer is packed: what it is recognised by, and what it does for all members.

Each `of` takes the arguments of PyTorch's function, with a Value for each tensor that depends on
the input, and a name for each parameter or buffer. Each `apply` is written in PyTorch's operations,
on [members, samples, ...]. A backend may have a kernel that does the same.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from multiact.models.layer_lists import Shape
from multiact.nn.dropout import dropped


class Unpackable(Exception):
    """The message completes a sentence that begins with the model's name."""


@dataclass(frozen=True)
class Value:
    """A layer's input: the model's at position 0, and then each layer's output in turn."""

    position: int
    shape: Shape


class Pass(NamedTuple):
    members: int
    training: bool
    number: Tensor
    tensors: dict[str, Tensor]  # the layer's parameters and buffers, by role


@dataclass(frozen=True, kw_only=True)
class Layer:
    inputs: tuple[Value, ...]
    shape: Shape = ()  # of its output
    parameters: dict[str, str] = field(default_factory=dict)  # their names in the model, by role
    buffers: dict[str, str] = field(default_factory=dict)
    training: bool | None = field(default=None, compare=False)  # if the function was told

    def apply(self, now: Pass, *inputs: Tensor) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Site(Layer):
    """Backends apply it themselves, since its members differ."""

    name: str
    index: int


@dataclass(frozen=True, kw_only=True)
class Dense(Layer):
    @classmethod
    def of(cls, input: Value, weight: str, bias: str | None = None) -> Self:
        return cls(inputs=(input,), parameters=_named(weight=weight, bias=bias))

    def apply(self, now: Pass, *inputs: Tensor) -> Tensor:
        x, weight = inputs[0].flatten(1, -2), now.tensors["weight"].mT
        bias = now.tensors.get("bias")
        y = x @ weight if bias is None else torch.baddbmm(bias[:, None], x, weight)
        return y.view(now.members, -1, *self.shape)


@dataclass(frozen=True, kw_only=True)
class Convolution(Layer):
    stride: Any
    padding: Any
    dilation: Any
    groups: int

    @classmethod
    def of(
        cls,
        input: Value,
        weight: str,
        bias: str | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Self:
        return cls(
            inputs=(_image(input),),
            parameters=_named(weight=weight, bias=bias),
            stride=_one_number(stride),
            padding=_one_number(padding),
            dilation=_one_number(dilation),
            groups=groups,
        )

    def apply(self, now: Pass, *inputs: Tensor) -> Tensor:
        """Members join the channels. A batch that they all share is read once."""
        x = inputs[0][:1] if inputs[0].stride(0) == 0 and self.groups == 1 else inputs[0]
        tensors = {role: each.flatten(0, 1) for role, each in now.tensors.items()}
        window = self.stride, self.padding, self.dilation, len(x) * self.groups
        y = functional.conv2d(_folded(x), tensors["weight"], tensors.get("bias"), *window)
        return _unfolded(y, now.members)


@dataclass(frozen=True, kw_only=True)
class Pooling(Layer):
    """Over square windows that do not overlap."""

    size: int
    largest: bool

    def apply(self, now: Pass, *inputs: Tensor) -> Tensor:
        pool: Callable[..., Tensor] = (
            functional.max_pool2d if self.largest else functional.avg_pool2d
        )
        return _unfolded(pool(_folded(inputs[0]), self.size), now.members)


@dataclass(frozen=True, kw_only=True)
class GlobalMean(Layer):
    def apply(self, now: Pass, *inputs: Tensor) -> Tensor:
        return inputs[0].mean((3, 4)).view(now.members, -1, *self.shape)


@dataclass(frozen=True, kw_only=True)
class Reshape(Layer):
    def apply(self, now: Pass, *inputs: Tensor) -> Tensor:
        return inputs[0].reshape(*inputs[0].shape[:2], *self.shape)


@dataclass(frozen=True, kw_only=True)
class BatchNorm(Layer):
    momentum: float
    eps: float

    @classmethod
    def of(
        cls,
        input: Value,
        running_mean: str,
        running_var: str,
        weight: str | None = None,
        bias: str | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Self:
        if None in (running_mean, running_var):
            raise Unpackable("has a batch norm that keeps no statistics")
        return cls(
            inputs=(input,),
            parameters=_named(weight=weight, bias=bias),
            buffers=_named(mean=running_mean, variance=running_var),
            training=training,
            momentum=momentum,
            eps=eps,
        )

    def apply(self, now: Pass, *inputs: Tensor) -> Tensor:
        flat = {role: each.flatten() for role, each in now.tensors.items()}
        tensors = flat["mean"], flat["variance"], flat.get("weight"), flat.get("bias")
        x = _folded(inputs[0])
        y = functional.batch_norm(x, *tensors, now.training, self.momentum, self.eps)
        return _unfolded(y, now.members)


@dataclass(frozen=True, kw_only=True)
class LayerNorm(Layer):
    """Over the units."""

    eps: float

    @classmethod
    def of(
        cls,
        input: Value,
        normalized_shape: Shape,
        weight: str | None = None,
        bias: str | None = None,
        eps: float = 1e-5,
    ) -> Self:
        if len(input.shape) != 1:
            raise Unpackable("has a layer norm over positions or a sequence")
        return cls(inputs=(input,), parameters=_named(weight=weight, bias=bias), eps=eps)

    def apply(self, now: Pass, *inputs: Tensor) -> Tensor:
        y = functional.layer_norm(inputs[0].movedim(2, -1), self.shape[:1], eps=self.eps)
        by_unit = now.members, *[1] * len(self.shape), -1
        if "weight" in now.tensors:
            y = y * now.tensors["weight"].view(by_unit)
        if "bias" in now.tensors:
            y = y + now.tensors["bias"].view(by_unit)
        return y.movedim(-1, 2)


@dataclass(frozen=True, kw_only=True)
class Dropout(Layer):
    """Its buffer `key` is its module's, or else follows from its place among PyTorch's dropouts."""

    rate: float

    @classmethod
    def of(cls, input: Value, p: float = 0.5, training: bool = True, inplace: bool = False) -> Self:
        if p == 1:
            raise Unpackable("drops everything")
        return cls(inputs=(input,), rate=p, training=training)

    def apply(self, now: Pass, *inputs: Tensor) -> Tensor:
        x = inputs[0]
        return dropped(x, self.rate, now.tensors["key"], now.number) if now.training else x


@dataclass(frozen=True, kw_only=True)
class Sum(Layer):
    """Of two tensors of one shape."""

    def apply(self, now: Pass, *inputs: Tensor) -> Tensor:
        return inputs[0] + inputs[1]


@dataclass(frozen=True, kw_only=True)
class Product(Layer):
    """Of two tensors of one shape."""

    def apply(self, now: Pass, *inputs: Tensor) -> Tensor:
        return inputs[0] * inputs[1]


@dataclass(frozen=True, kw_only=True)
class PerSample(Layer):
    """A function with no parameters that treats each sample alone, so members join the samples."""

    function: Callable[..., Tensor]
    arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def apply(self, now: Pass, *inputs: Tensor) -> Tensor:
        # Copies, since the function may work in place.
        tensors = {v: x.flatten(0, 1).clone() for v, x in zip(self.inputs, inputs, strict=True)}
        args, kwargs = tree_map_only(Value, tensors.__getitem__, self.arguments)
        return self.function(*args, **kwargs).reshape(now.members, -1, *self.shape)


def _named(**names: object) -> dict[str, str]:
    given = {role: name for role, name in names.items() if name is not None}
    if not all(isinstance(name, str) for name in given.values()):
        raise Unpackable("computes a layer's weights from its input")
    return {role: str(name) for role, name in given.items()}


def _image(value: Value) -> Value:
    if len(value.shape) != 3:
        raise Unpackable("convolves across its samples")
    return value


def _one_number(setting: Any) -> Any:
    """If it is the same along both axes."""
    is_even = isinstance(setting, list | tuple) and len(set(setting)) == 1
    return setting[0] if is_even else setting


def _folded(x: Tensor) -> Tensor:
    folded = x.transpose(0, 1).flatten(1, 2)
    return folded.contiguous(memory_format=torch.channels_last) if folded.ndim == 4 else folded


def _unfolded(x: Tensor, members: int) -> Tensor:
    return torch.unflatten(x, 1, (members, -1)).transpose(0, 1)
