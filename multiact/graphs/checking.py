"""What can be learnt of a graph by trying it on many numbers."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from multiact.graphs.nodes import Graph, in_order
from multiact.graphs.tensors import computed
from multiact.graphs.tracing import Untraceable, learnt_parameters

# Loose enough for a function that computes a part of its result in float32.
_TOLERANCE = 1e-5
_FEWEST_INPUTS = 2000


def check_against(
    graph: Graph, original: Callable[[Tensor], Tensor], shape: tuple[int, ...]
) -> None:
    """Raise unless the graph computes what a float64 activation does on samples of `shape`."""
    random = torch.Generator().manual_seed(0)
    parameters = learnt_parameters(original)
    samples = 2 + _FEWEST_INPUTS // torch.Size(shape).numel()

    def normal(*size: int) -> Tensor:
        return torch.randn(size, generator=random, dtype=torch.float64)

    wide = normal(samples, *shape).sign() * 10 ** (2 * normal(samples, *shape)).clamp(-8, 4)
    kinks = _constants(graph)[: wide.numel() // 2]
    wide.view(-1)[: len(kinks)] = kinks
    for x in (wide, 2 * normal(samples + 1, *shape)):
        learnt = learnt_numbers(graph, parameters, shape)
        value, slope, *partials = computed(graph, graph.results, x, *learnt)
        with torch.no_grad():
            _compare(value, original(x.clone()))
        weights, inputs = normal(*x.shape), [x.clone().requires_grad_(), *parameters.values()]
        with torch.enable_grad():
            y = original(inputs[0].clone())
            gradients = torch.autograd.grad((y * weights).sum(), inputs, materialize_grads=True)
        _compare(value, y)
        _compare(slope * weights, gradients[0])
        if x is not wide:  # a sum over huge and tiny terms would show only the huge
            by_name = dict(zip(parameters, gradients[1:], strict=True))
            expected = learnt_numbers(graph, by_name, shape)
            for partial, theirs in zip(partials, expected, strict=True):
                _compare((partial * weights).sum_to_size(theirs.shape), theirs)
        for parameter in parameters.values():  # the graph must hold wherever training leads
            parameter.detach().add_(0.2 * normal(*parameter.shape).abs())


@cache
def never_falls(graph: Graph) -> bool:
    """Whether a maximum gives the same value and gradient before the activation as after it."""
    if graph.partials:
        return False
    far = torch.logspace(1, 30, 500, dtype=torch.float64)
    near = torch.arange(-10_000, 10_000, dtype=torch.float64) / 1000
    x = torch.cat([-far, near, far, _constants(graph)]).unique()
    value, slope = computed(graph, graph.results, x)
    # A flat stretch must have no slope, as ties between its values are broken differently.
    least_rise = 1e-3 * torch.minimum(slope[1:], slope[:-1]) * x.diff().clamp(max=1)
    return bool((slope >= 0).all() and (value.diff() >= least_rise - 1e-12).all())


def _constants(graph: Graph) -> Tensor:
    """Where a graph may have kinks."""
    numbers = {0.0} | {node.number or 0.0 for node in in_order(graph.results)}
    moderate = sorted(number for number in numbers if abs(number) <= 1e4)
    return torch.tensor([*moderate, *(-number for number in moderate)], dtype=torch.float64)


def learnt_numbers(
    graph: Graph, parameters: dict[str, Tensor], shape: tuple[int, ...]
) -> list[Tensor]:
    """The graph's `p0`, `p1`, ... from the parameters of a whole site, as [units or 1, 1, ...]."""
    numbers: list[Tensor] = []
    for name, count in graph.parameters:
        parameter = parameters[name].detach()
        if parameter.numel() not in (count, count * shape[0]):
            raise Untraceable(f"keeps {name} neither for its site nor for each unit")
        numbers += parameter.reshape(count, -1, *[1] * (len(shape) - 1))
    return numbers


def _compare(ours: Tensor, theirs: Tensor) -> None:
    close = (ours - theirs).abs() <= _TOLERANCE * (1 + theirs.abs())
    if ours.shape != theirs.shape or not (close | ~theirs.isfinite()).all():
        raise Untraceable("is not the same function of each element")
