"""Which operations and modules treat each number alone, and what shape their function has."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

from multiact.conversion.recording import Operation
from multiact.nn.randomness import seeded

ACTIVATIONS = {
    *("celu", "elu", "gelu", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "log_sigmoid"),
    *("mish", "prelu", "relu", "relu6", "rrelu", "selu", "sigmoid", "silu", "softplus", "softsign"),
    *("tanh", "hardshrink", "softshrink", "tanhshrink", "threshold"),
}
ACTIVATION_MODULES = (
    *(nn.CELU, nn.ELU, nn.GELU, nn.Hardsigmoid, nn.Hardswish, nn.Hardtanh, nn.LeakyReLU, nn.ReLU6),
    *(nn.LogSigmoid, nn.Mish, nn.PReLU, nn.ReLU, nn.RReLU, nn.SELU, nn.Sigmoid, nn.SiLU),
    *(nn.Softplus, nn.Softsign, nn.Tanh, nn.Hardshrink, nn.Softshrink, nn.Tanhshrink, nn.Threshold),
)
PRODUCTS = {"mul", "rmul", "imul", "multiply"}
SUMS = {"add", "radd", "iadd", "sub", "rsub", "isub", "subtract"}
ARITHMETIC = {*PRODUCTS, *SUMS, "div", "truediv", "itruediv", "true_divide", "divide"}
# Those that PyTorch does not tag as pointwise under these names.
_UNTAGGED = {
    *("rdiv", "rtruediv", "rpow", "ipow", "invert", "and", "or", "max", "min", "clip", "negative"),
    *("to", "type", "type_as", "float", "double", "detach", "zeros_like", "ones_like", "full_like"),
    *("special_expit", "special_erf", "special_ndtr", "absolute", "arctan", "heaviside"),
}
_LAYER_WORDS = ("linear", "conv", "norm", "dropout", "matmul", "pool")
_INPUTS = (-50, -25, -6, -2, -0.7, 0.3, 1, 3, 8, 25, 50)


class Outline(NamedTuple):
    """Of a function on the whole line."""

    is_finite: bool
    is_linear: bool
    levels_off: bool  # on both sides
    is_positive: bool


def is_elementwise(operation: Operation) -> bool:
    keeps_shape = all(source.shape == operation.shape for source in operation.sources)
    is_module = isinstance(operation.function, nn.Module)
    return bool(operation.sources) and keeps_shape and (is_module or _is_pointwise(operation.name))


def is_activation_module(module: nn.Module, operand: Operation, parts: list[Operation]) -> bool:
    """It is tried on numbers, so that any spelling counts, a custom backward or a script too."""
    if type(module) in ACTIVATION_MODULES:
        return True
    holds_layers = any(word in part.name for part in parts for word in _LAYER_WORDS)
    wholes = {part.function for part in parts}
    children = [each for each in module.children() if not isinstance(each, nn.ParameterList)]
    tensors = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
    # A scale for each unit around an activation module is a frozen norm, or a layer's scale.
    wraps = children and (not wholes.issuperset(children) or any(t.numel() > 1 for t in tensors))
    reads_others = any(s is not operand and s not in parts for p in parts for s in p.sources)
    if holds_layers or wraps or reads_others or isinstance(module, nn.Sequential):
        return False
    if not operand.dtype.is_floating_point or not operand.shape.numel():
        return False
    was_training, module.training = module.training, False
    try:
        with torch.no_grad(), seeded(0):
            return _treats_each_alone(module, operand) and not outline(module, operand).is_linear
    except Exception:  # it wants more than one tensor
        return False
    finally:
        module.training = was_training


def outline(function: Callable[[Tensor], Tensor], operand: Operation) -> Outline:
    like = torch.empty(operand.shape, dtype=operand.dtype, device=operand.device)
    with torch.no_grad():
        values = [float(function(torch.full_like(like, x)).flatten()[0]) for x in _INPUTS]
    x, y = torch.tensor(_INPUTS, dtype=torch.float64), torch.tensor(values, dtype=torch.float64)
    line = y[0] + (y[-1] - y[0]) * (x - x[0]) / (x[-1] - x[0])
    rounding = 8 * torch.finfo(operand.dtype).eps * y.abs().max()
    return Outline(
        is_finite=bool(y.isfinite().all()),
        is_linear=bool(((y - line).abs() <= rounding).all()),
        levels_off=bool(max(abs(y[0] - y[1]), abs(y[-1] - y[-2])) < 0.05 * (y.max() - y.min())),
        is_positive=bool((y > 0).all()),
    )


def _treats_each_alone(module: nn.Module, operand: Operation) -> bool:
    x, other = torch.randn(2, *operand.shape).to(operand.device, operand.dtype)
    kept = torch.rand(operand.shape).to(operand.device) < 0.5
    before, after = module(x.clone()), module(torch.where(kept, x, 3 * other))
    return torch.allclose(before[kept], after[kept], rtol=1e-5, atol=1e-6)


@cache
def _is_pointwise(name: str) -> bool:
    if name in ACTIVATIONS | ARITHMETIC | _UNTAGGED:
        return True
    packet = getattr(torch.ops.aten, name, None) if name.isidentifier() else None
    overloads = packet.overloads() if isinstance(packet, torch._ops.OpOverloadPacket) else []
    return any(torch.Tag.pointwise in getattr(packet, each).tags for each in overloads)
