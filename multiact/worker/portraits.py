"""What the report shows of a run's activations: their shapes, and their cost."""

import time
from functools import cache

import torch
from torch import Tensor, nn

from multiact.graphs.checking import learnt_numbers
from multiact.graphs.tensors import computed
from multiact.graphs.tracing import Untraceable, learnt_parameters
from multiact.models.layer_lists import Shape
from multiact.nn.activation import sites_of
from multiact.nn.functions import built
from multiact.nn.graphing import graph_of
from multiact.nn.randomness import seeded
from multiact.runs.portrait import INPUTS, Curve, Portrait
from multiact.spec.activation import Activation
from multiact.training.engine import Weights

_MOST_TIMINGS, _SECONDS_OF_TIMING = 6, 0.02


def portrait_of(model: nn.Module, trained: Weights | None, batch: int, like: Tensor) -> Portrait:
    """`model` is the initial one. `like` has the type and device that it was trained in."""
    names: dict[Tensor, str] = {parameter: name for name, parameter in model.named_parameters()}
    curves: dict[str, Curve] = {}
    seconds = 0.0
    for site in sites_of(model):
        used = zip(site.activations, site.functions, site.mean_sizes, strict=True)
        for activation, function, units in (each for each in used if each[2]):
            for_all_units = _seconds_of(activation, site.shape, batch, like.dtype, like.device)
            seconds += for_all_units * units / site.rule.units
            parameters = learnt_parameters(function)
            try:
                if activation.entry not in curves:
                    curves[activation.entry] = _curve(activation, site.shape, parameters)
                if parameters and trained:
                    learnt = {name: trained[names[each]] for name, each in parameters.items()}
                    after = _curve(activation, site.shape, learnt).value
                    curves[activation.entry].learnt[str(site.rule.index)] = after
            except Untraceable:  # it is no function of one number, so it has no curve
                continue
    return Portrait(curves, seconds)


def _curve(activation: Activation, shape: Shape, parameters: dict[str, Tensor]) -> Curve:
    """Where each unit has parameters of its own, it is the mean over the units."""
    if not parameters:
        return _fixed_curve(activation, shape)
    return _computed_curve(activation, shape, parameters)


def _computed_curve(activation: Activation, shape: Shape, parameters: dict[str, Tensor]) -> Curve:
    graph = graph_of(activation, shape)
    numbers = [each.double() for each in learnt_numbers(graph, parameters, shape[:1])]
    x = torch.from_numpy(INPUTS)[:, None].expand(-1, max(map(len, numbers), default=1))
    results = computed(graph, [graph.value, graph.slope], x, *numbers)
    value, slope = ([float(f"{n:.4g}") for n in each.mean(1).tolist()] for each in results)
    return Curve(value, slope, {})


@cache
def _fixed_curve(activation: Activation, shape: Shape) -> Curve:
    return _computed_curve(activation, shape, {})


@cache
def _seconds_of(
    activation: Activation, shape: Shape, batch: int, dtype: torch.dtype, device: torch.device
) -> float:
    """Forward and back in plain PyTorch, so that no engine's kernels flatter one activation."""
    with seeded(0), torch.enable_grad():
        function = built(activation, shape).function
        if isinstance(function, nn.Module):
            function.to(device, dtype)
        leaf = torch.randn(batch, *shape, dtype=dtype).to(device).requires_grad_()
        times: list[float] = []
        # The first pass only warms up, so it does not count toward the limit.
        while len(times) < _MOST_TIMINGS and sum(times[1:]) < _SECONDS_OF_TIMING:
            x, leaf.grad = leaf.clone(), None  # the function may change it in place
            start = _clock(device)
            y = function(x)
            if y.requires_grad:
                y.backward(leaf.detach().to(y.dtype))
            times.append(_clock(device) - start)
    return min(times)


def _clock(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()
