"""CUDA graphs imitated on the CPU, so that the code around them runs without a GPU."""

import gc
from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class Recorded(TorchDispatchMode):
    """Keeps each operation with its very operands, as a CUDA graph does."""

    def __init__(self):
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.before(tensors_in(args, kwargs))
        result = func(*args, **(kwargs or {}))
        self.calls.append((func, args, kwargs or {}, result))
        return result

    def before(self, operands):
        pass


class Graph(Recorded):
    def __init__(self):
        super().__init__()
        self.memory = {}

    def before(self, operands):
        for storage in (operand.untyped_storage() for operand in operands):
            self.memory.setdefault(storage.data_ptr(), (storage, storage.clone()))

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, result in self.calls:
            fresh = func(*args, **kwargs)
            for old, new in zip(tensors_in(result), tensors_in(fresh), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


@contextmanager
def capturing(graph, stream):
    graphs = sum(type(each) is Graph for each in gc.get_objects())
    gc.collect()  # as Python may at any moment
    assert graphs == sum(type(each) is Graph for each in gc.get_objects()), "freed in a capture"
    with graph:
        yield
    for storage, earlier in graph.memory.values():  # a real capture runs nothing
        storage.copy_(earlier)


def install(monkeypatch):
    for name in ("Stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, Mock)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", capturing)
