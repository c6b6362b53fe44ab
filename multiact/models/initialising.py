"""Initial weights, where they are not each layer's own."""

import copy
import math
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from multiact.errors import InputError
from multiact.nn.activation import MultiActivation
from multiact.nn.randomness import seeded

_LAYERS = nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d
_NORMS = nn.modules.batchnorm._NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm
_SAMPLES = 2**16

Sites = tuple[MultiActivation, ...]


def initialise(model: nn.Module, init: str) -> None:
    """`matched` starts from weights that keep a signal's size, and is ended by `match_gains`."""
    for layer in model.modules() if init != "pytorch" else ():
        if isinstance(layer, _LAYERS):
            if init == "glorot":
                nn.init.xavier_uniform_(layer.weight)
            elif init == "he":
                nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
            else:
                nn.init.kaiming_uniform_(layer.weight, nonlinearity="linear")
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def match_gains(model: nn.Module, example: Tensor) -> None:
    """Scale each layer so that it undoes what the sites before it do to the size of a signal."""
    for layer, sites in _sites_before_layers(model, example).items():
        with torch.no_grad():
            layer.get_parameter("weight").mul_(_gain(sites))


def _gain(sites: Sites) -> float:
    """1 over the root mean square of normal inputs after the sites. For ReLU that is √2."""
    samples = _normal_samples()
    with torch.no_grad(), seeded(0):
        for site in sites:
            samples = _through(site, samples)
    size = float(samples.double().square().mean().sqrt())
    if not 0 < size < math.inf:
        names = ", ".join(sites[-1].rule.palette)
        raise InputError(f"init=matched has no gain for {names}, whose typical size is {size}")
    return 1 / size


def _through(site: MultiActivation, samples: Tensor) -> Tensor:
    """Each palette entry gets the share of the samples that it has of the units, on average."""
    per_input = math.prod(site.shape)
    inputs = max(2, math.ceil(len(samples) / per_input))
    x = samples[torch.arange(inputs * per_input) % len(samples)].view(inputs, *site.shape)
    ends = [round(end * len(samples) / site.rule.units) for end in accumulate(site.mean_sizes)]
    result, start = torch.empty_like(samples), 0
    for function, end in zip(site.functions, ends, strict=True):
        if start < end:  # a copy, since a module may keep statistics
            result[start:end] = copy.deepcopy(function)(x.clone()).flatten()[start:end]
        start = end
    return result


@cache
def _normal_samples() -> Tensor:
    """Evenly spaced quantiles, in an order in which any stretch is a fair sample too."""
    golden_step = round(_SAMPLES * (math.sqrt(5) - 1) / 2) | 1
    ranks = torch.arange(_SAMPLES, dtype=torch.float64) * golden_step % _SAMPLES
    quantiles: Tensor = torch.special.ndtri((ranks + 0.5) / _SAMPLES)
    return quantiles.float()


def _sites_before_layers(model: nn.Module, example: Tensor) -> dict[nn.Module, Sites]:
    """Those since the last layer or norm, found by walking back through autograd's graph."""
    behind: dict[Any, Sites] = {}  # by the node of autograd's graph that ends a module
    before: dict[nn.Module, Sites] = {}

    def enter(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        nearest = (behind[node] for node in _ancestors(inputs[0]) if node in behind)
        before[module] = next(nearest, ())

    def leave(module: nn.Module, _: object, output: Tensor) -> None:
        is_site = isinstance(module, MultiActivation)
        behind[output.grad_fn] = (*before[module], module) if is_site else ()  # type: ignore[arg-type]

    with ExitStack() as undo, torch.enable_grad(), seeded(0):
        undo.callback(model.train, model.training)
        for module in model.eval().modules():
            if isinstance(module, (MultiActivation, *_LAYERS, *_NORMS)):
                undo.enter_context(module.register_forward_pre_hook(enter))
                undo.enter_context(module.register_forward_hook(leave))
        model(example.clone().requires_grad_(example.is_floating_point()).clone())
    return {layer: sites for layer, sites in before.items() if sites and isinstance(layer, _LAYERS)}


def _ancestors(tensor: Tensor) -> Iterator[Any]:
    """The nearest come first."""
    waiting, seen = deque([tensor.grad_fn]), set()
    while waiting:
        node = waiting.popleft()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            waiting.extend(earlier for earlier, _ in node.next_functions)
