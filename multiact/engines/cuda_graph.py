"""Replaying a function as a CUDA graph: small networks are otherwise bound by kernel launches."""

import gc
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

_EAGER_CALLS = 3


class Replayed:
    """Calls `function` through a graph for each shape of its arguments.

    Whatever changes between calls must be an argument, or a buffer that is written in place.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function = function
        self.calls: Counter[object] = Counter()
        self.graphs: dict[object, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}
        self.stream = torch.cuda.Stream()

    def __call__(self, *arguments: Tensor) -> Tensor:
        shapes = tuple(argument.shape for argument in arguments)
        self.calls[shapes] += 1
        if self.calls[shapes] <= _EAGER_CALLS:
            return self._warm_up(arguments)
        if shapes not in self.graphs:
            gc.collect()  # freeing an earlier pack's graph during a capture would spoil it
            graph, slots = torch.cuda.CUDAGraph(), [argument.clone() for argument in arguments]
            with torch.cuda.graph(graph, stream=self.stream):  # records, and runs nothing
                self.graphs[shapes] = graph, slots, self.function(*slots)
        graph, slots, result = self.graphs[shapes]
        for slot, argument in zip(slots, arguments, strict=True):
            slot.copy_(argument)
        graph.replay()
        return result.clone()

    def _warm_up(self, arguments: tuple[Tensor, ...]) -> Tensor:
        """A real call, on the stream of the capture, lets the libraries set themselves up."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            result = self.function(*arguments)
        torch.cuda.current_stream().wait_stream(self.stream)
        return result
