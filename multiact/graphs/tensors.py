"""Working a graph out with PyTorch's operations."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from multiact.graphs.nodes import Graph, Node, evaluate

_RENAMED = {"equal": "eq"}


def computed(graph: Graph, results: Sequence[Node], *inputs: Tensor) -> list[Tensor]:
    """Some of a graph's results at `x` and the learnt numbers, which broadcast against it."""
    x = inputs[0]

    def apply(operation: str, *operands: Tensor) -> Tensor:
        if operation == "where":
            return torch.where(operands[0] != 0, operands[1], operands[2])
        result: Tensor = getattr(torch, _RENAMED.get(operation, operation))(*operands)
        return result.to(x.dtype)

    variables = dict(zip(graph.variables, inputs, strict=True))
    values = evaluate(results, variables, lambda number: x.new_full((), number), apply)
    return [value.expand_as(x) for value in values]


class Differentiable(torch.autograd.Function):
    """`apply(graph, x, *learnt)`. The derivatives are the graph's, which may be the user's own."""

    @staticmethod
    def forward(context: Any, graph: Graph, *inputs: Tensor) -> Tensor:
        context.graph = graph
        context.save_for_backward(*inputs)
        return computed(graph, [graph.value], *inputs)[0].clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        graph, inputs = context.graph, context.saved_tensors
        derivatives = computed(graph, graph.results[1:], *inputs)
        # A unit that another activation serves has no gradient, and must not turn that into NaN.
        products = (torch.where(gradient == 0, 0, gradient * each) for each in derivatives)
        return None, *(p.sum_to_size(x.shape) for p, x in zip(products, inputs, strict=True))
