"""What an expert would do to a plain PyTorch model. It changes rounding at most."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from multiact.conversion.converting import copied
from multiact.conversion.recording import trying

_FEWEST_MULTIPLICATIONS = 2_000_000  # in a product that is worth a call from Python


def put_channels_last(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            module.to(memory_format=torch.channels_last)


def tune_for_the_cpu(model: nn.Module, example: Tensor) -> None:
    """Each change is tried on a copy, since a user's model may rely on `.view`, for example."""
    changes: list[tuple[type[nn.Module], Callable[[nn.Module], None]]] = [
        (nn.Conv2d, put_channels_last)
    ]
    if torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability():
        changes.append((nn.Linear, _multiply_in_onednn))
    for kind, change in changes:
        if any(isinstance(module, kind) for module in model.modules()):
            tried = copied(model)
            change(tried)
            with suppress(RuntimeError), trying(tried, training=True):
                tried(example.clone()).sum().backward()
                change(model)


def _multiply_in_onednn(model: nn.Module) -> None:
    """PyTorch's float32 products go to MKL, which on AMD's processors is half as fast."""
    for layer in model.modules():
        if type(layer) is nn.Linear and "forward" not in vars(layer):
            vars(layer)["forward"] = partial(_dense, layer)


def _dense(layer: nn.Linear, input: Tensor) -> Tensor:
    is_large = input.numel() * layer.out_features >= _FEWEST_MULTIPLICATIONS
    if not is_large or input.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return nn.Linear.forward(layer, input)
    rows: Tensor = _Dense.apply(input.reshape(-1, layer.in_features), layer.weight, layer.bias)
    return rows.view(*input.shape[:-1], layer.out_features)


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        return _times_transposed(x, weight, bias)

    @staticmethod
    def backward(context: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), wanted = context.saved_tensors, context.needs_input_grad
        return (
            _times_transposed(dy, weight.T) if wanted[0] else None,
            _weight_gradient(dy, x) if wanted[1] else None,
            dy.sum(0) if wanted[2] else None,
        )


def _weight_gradient(dy: Tensor, x: Tensor) -> Tensor:
    """A transposed left operand is copied first, so that is the narrower one."""
    if x.shape[1] < dy.shape[1]:
        return _times_transposed(x.T, dy.T).T
    return _times_transposed(dy.T, x.T)


def _times_transposed(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    if torch.is_grad_enabled():  # a gradient is being differentiated, which oneDNN cannot do
        return nn.functional.linear(left, right, bias)
    product: Tensor = torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
    return product
