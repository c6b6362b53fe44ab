"""Replaying a function as a CUDA graph: small networks are otherwise bound by kernel launches."""

import gc
from collections.abc import Callable
from typing import Generic, TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")


class CaptureFailed(Exception):
    """The function runs, but cannot be recorded."""


class Replayed(Generic[Result]):
    """Calls `function` through a graph for each shape of its arguments.

    Whatever changes between calls must be an argument, or a buffer that is written in place. The
    next call overwrites the result.
    """

    def __init__(self, function: Callable[..., Result]) -> None:
        self.function = function
        self.warm: set[object] = set()
        self.graphs: dict[object, tuple[torch.cuda.CUDAGraph, list[Tensor], Result]] = {}
        self.stream = torch.cuda.Stream()

    def __call__(self, *arguments: Tensor) -> Result:
        shapes = tuple(argument.shape for argument in arguments)
        if shapes not in self.warm:
            self.warm.add(shapes)
            return self._warm_up(arguments)
        if shapes not in self.graphs:
            self.graphs[shapes] = self._captured(arguments)
        graph, slots, result = self.graphs[shapes]
        for slot, argument in zip(slots, arguments, strict=True):
            slot.copy_(argument)
        graph.replay()
        return result

    def _warm_up(self, arguments: tuple[Tensor, ...]) -> Result:
        """A real call, on the stream of the capture, lets the libraries set themselves up."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            result = self.function(*arguments)
        torch.cuda.current_stream().wait_stream(self.stream)
        return result

    def _captured(
        self, arguments: tuple[Tensor, ...]
    ) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Result]:
        gc.collect()  # freeing an earlier pack's graph during a capture would spoil it
        graph, slots = torch.cuda.CUDAGraph(), [argument.clone() for argument in arguments]
        try:
            with torch.cuda.graph(graph, stream=self.stream):  # records, and runs nothing
                return graph, slots, self.function(*slots)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise CaptureFailed(str(error).strip().partition("\n")[0]) from error
