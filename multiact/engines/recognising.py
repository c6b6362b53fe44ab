"""Which kind of layer an operation is. What is not listed here is never guessed at."""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.utils._pytree import tree_leaves

from multiact.conversion.elementwise import ARITHMETIC, is_elementwise
from multiact.conversion.recording import Operation
from multiact.engines import layers
from multiact.engines.layers import Layer, Unpackable, Value
from multiact.nn.activation import MultiActivation
from multiact.nn.blocks import UnitNorm
from multiact.nn.dropout import KeyedDropout

WHOLE_MODULES = MultiActivation, KeyedDropout, UnitNorm
_WITH_TENSORS: dict[str, Callable[..., Layer]] = {
    "linear": layers.Dense.of,
    "conv2d": layers.Convolution.of,
    "batch_norm": layers.BatchNorm.of,
    "layer_norm": layers.LayerNorm.of,
    "dropout": layers.Dropout.of,
}
_RESHAPING = {"flatten", "unflatten", "view", "reshape", "squeeze", "unsqueeze", "clone"}
# Any of these that mixed the samples would also change the size of the first axis.
_PER_SAMPLE = {
    *("max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "adaptive_max_pool2d", "interpolate"),
    *("mean", "sum", "amax", "cat", "concat", "pad", "permute", "transpose", "expand_as"),
}


def layer_of_module(module: nn.Module, name: str, x: Value) -> Layer:
    if isinstance(module, MultiActivation):
        if (module.dim or 1) % (len(x.shape) + 1) != 1 or x.shape[0] != module.rule.units:
            raise Unpackable("has a site whose units come last")
        return layers.Site(inputs=(x,), name=name, index=module.rule.index)
    if isinstance(module, KeyedDropout):
        return layers.Dropout(inputs=(x,), rate=module.rate, buffers={"key": f"{name}.key"})
    assert isinstance(module, UnitNorm)
    parameters = {role: f"{name}.{role}" for role in ("weight", "bias")}
    return layers.LayerNorm(inputs=(x,), parameters=parameters, eps=module.eps)


def layer_of_function(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Layer:
    """In the arguments, a Value or a name stands for each tensor."""
    name = operation.name
    values = tuple(each for each in tree_leaves((args, kwargs)) if isinstance(each, Value))
    x, shape = values[0], tuple(operation.shape[1:])
    if name in _WITH_TENSORS:
        return _WITH_TENSORS[name](*args, **kwargs)
    if operation.constants:
        raise Unpackable(f"uses {name} with a tensor of its own")
    if name in _RESHAPING:
        return layers.Reshape(inputs=(x,))
    if name in ("add", "mul") and not kwargs and [v.shape for v in values] == [shape, shape]:
        return (layers.Sum if name == "add" else layers.Product)(inputs=values)
    size = _plain_window(name, *args, **kwargs) if name in ("max_pool2d", "avg_pool2d") else None
    if size and shape == (x.shape[0], *(side // size for side in x.shape[1:])):
        return layers.Pooling(inputs=(x,), size=size, largest=name == "max_pool2d")
    if _is_global_mean(name, x, shape, args, kwargs):
        return layers.GlobalMean(inputs=(x,))
    if not _treats_samples_alone(operation, values, args, kwargs):
        raise Unpackable(f"uses {name}, which cannot be packed")
    assert operation.function is not None
    distinct = tuple(dict.fromkeys(values))
    return layers.PerSample(inputs=distinct, function=operation.function, arguments=(args, kwargs))


def _plain_window(
    name: str,
    input: Value,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    *rest: Any,
    **options: Any,
) -> int | None:
    """The side of square windows that tile the image."""
    sides = set(tree_leaves([kernel_size, stride or kernel_size]))
    is_dilated = name == "max_pool2d" and set(tree_leaves(options.get("dilation", rest[:1]))) - {1}
    has_divisor = name == "avg_pool2d" and (options.get("divisor_override") or any(rest[2:]))
    is_plain = len(sides) == 1 and not (any(tree_leaves(padding)) or is_dilated or has_divisor)
    return sides.pop() if is_plain else None


def _is_global_mean(
    name: str, x: Value, shape: tuple[int, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> bool:
    if len(x.shape) != 3 or shape not in (x.shape[:1], (x.shape[0], 1, 1)):
        return False
    if name == "mean":
        return {axis % 4 for axis in tree_leaves(kwargs.get("dim", args[1:2]))} == {2, 3}
    return name == "adaptive_avg_pool2d"


def _treats_samples_alone(
    operation: Operation, values: tuple[Value, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> bool:
    name = operation.name
    if name in ("softmax", "log_softmax"):
        axis = kwargs.get("dim", args[1] if len(args) > 1 else None)
        return axis is not None and axis % len(operation.shape) != 0
    if name == "getitem":
        is_plain = all(
            each is None or isinstance(each, slice | int) for each in tree_leaves(args[1])
        )
        return is_plain and tree_leaves(args[1])[0] == slice(None)
    if name in ARITHMETIC:  # which may broadcast, but not across the samples
        return len({len(value.shape) for value in values}) == 1
    return name in _PER_SAMPLE or (is_elementwise(operation) and name not in ("rrelu", "detach"))
