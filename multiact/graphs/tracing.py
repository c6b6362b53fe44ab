"""Recording what an activation, and autograd after it, do to one number."""

import inspect
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from multiact.graphs.lowering import LOWERINGS
from multiact.graphs.nodes import Graph, Node, as_node, variable, where

MOST_NODES = 5000
# Operators that only move numbers about, or put zeros between them.
_MOVING = {
    *("clone", "cat", "stack", "repeat", "flip", "index", "index_select", "unsafe_view"),
    *("select_backward", "slice_backward", "constant_pad_nd"),
}
# Operators that take no more than a shape from their tensor.
_CREATING = {
    *("zeros_like", "ones_like", "full_like", "empty_like", "zero"),
    *("new_zeros", "new_ones", "new_full", "new_empty", "new_empty_strided"),
}


class Untraceable(Exception):
    """The message completes a sentence that begins with the activation's name."""


def learnt_parameters(function: object) -> dict[str, Tensor]:
    named = function.named_parameters() if isinstance(function, nn.Module) else ()
    return {name: parameter for name, parameter in named if parameter.requires_grad}


@torch.enable_grad()
def trace(function: Callable[[Tensor], Tensor], axes: int) -> Graph:
    """The graph of a float64 activation of one unit, on inputs with that many axes.

    One number cannot show that a function mixes its inputs: check the graph before trusting it.
    """
    x = torch.full((1,) * axes, 0.5, dtype=torch.float64, requires_grad=True)
    parameters, recorder = learnt_parameters(function), _Recorder()
    recorder.write(x, [variable("x")])
    count = 0
    for parameter in parameters.values():
        recorder.write(parameter, [variable(f"p{count + at}") for at in range(parameter.numel())])
        count += parameter.numel()
    inputs = [x, *parameters.values()]
    with recorder:
        y = function(x.clone())  # the copy may be changed in place
        if not isinstance(y, Tensor) or y.shape != x.shape:
            raise Untraceable("changes the shape of its input")
        if not y.requires_grad:
            raise Untraceable("has no gradient")
        gradients = torch.autograd.grad(y.sum(), inputs, materialize_grads=True)
    value, slope, *partials = (node for each in (y, *gradients) for node in recorder.read(each))
    counts = tuple((name, parameter.numel()) for name, parameter in parameters.items())
    return Graph(value, slope, tuple(partials), counts)


class _Recorder(TorchDispatchMode):
    """Gives each tensor a shadow, which holds for each element the position of its node.

    Shadows belong to storages, so views and writes through views need no code of their own.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.nodes = [as_node(0)]  # at position 0, so that a shadow is padded as its tensor is
        self.shadows: dict[torch.UntypedStorage, Tensor] = {}
        self.temporaries: set[torch.UntypedStorage] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch imports its compiler, which takes a second

    def read(self, tensor: Tensor) -> list[Node]:
        return [self.nodes[at] for at in self._shadow(tensor).flatten().tolist()]

    def write(self, tensor: Tensor, nodes: list[Node]) -> None:
        self._shadow(tensor).copy_(self._registered(nodes).view(tensor.shape))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__.strip("_")
        changes_only_a_view = func.is_view or torch.Tag.inplace_view in func.tags
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise Untraceable("is random")
        if changes_only_a_view:
            result = func(*args, **kwargs)
        elif not func._schema.is_mutable:
            result = self._record(func, name, args, kwargs)
        elif args[0].untyped_storage() not in self.temporaries:
            raise Untraceable("keeps state")
        else:
            result = self._record_in_place(func, name, args, kwargs)
        is_new = not changes_only_a_view or name == "lift_fresh"
        if is_new:
            self.temporaries.update(each.untyped_storage() for each in _tensors_in(result))
        return result

    def _record_in_place(self, func: Any, name: str, args: Any, kwargs: Any) -> Tensor:
        target: Tensor = args[0]
        if name == "copy":
            changed = args[1].expand_as(target)
        else:
            packet = getattr(torch.ops.aten, "index_put" if "index_put" in name else name, None)
            if packet is None or "out" in kwargs:
                raise Untraceable(f"uses {name}, for which there is no kernel")
            with self:
                changed = packet(*args, **kwargs)
        self.write(target, self.read(changed))
        return target.copy_(changed)

    def _record(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        if name in _CREATING or not any(map(self._varies, _tensors_in(args, kwargs))):
            return func(*args, **kwargs)
        if name in ("local_scalar_dense", "is_nonzero", "any", "all", "equal", "nonzero"):
            raise Untraceable("branches on its data")
        if name in ("index", "index_put") and any(map(self._varies, _tensors_in(args[1]))):
            return self._record_masked(*args)
        if name in _MOVING:
            result = func(*args, **kwargs)
            self._shadow(result).copy_(func(*tree_map_only(Tensor, self._moved, args), **kwargs))
        elif name == "to_copy":
            result = func(*args, **kwargs)
            self.write(result, [_cast(node, result.dtype) for node in self.read(args[0])])
        elif name == "sum":
            result = func(*args, **kwargs)
            self.write(result, self._summed(result.numel(), *args[:2]))
        elif name in LOWERINGS:
            result = func(*args, **kwargs)
            self.write(result, self._elementwise(LOWERINGS[name], result, args, kwargs))
        elif func in decomposition_table:
            with self:  # unwrapped, since the wrappers only promote types and import the compiler
                result = inspect.unwrap(decomposition_table[func])(*args, **kwargs)
        else:
            with self:
                result = func.decompose(*args, **kwargs)
        if result is NotImplemented:
            raise Untraceable(f"uses {name}, for which there is no kernel")
        return result

    def _record_masked(
        self, x: Tensor, indices: list[Tensor], values: Tensor | None = None, adding: bool = False
    ) -> Tensor:
        """`x[mask]` or `x[mask] = values`. The one element always counts as selected."""
        if len(indices) != 1 or indices[0].dtype != torch.bool or x.numel() != 1:
            raise Untraceable("indexes by its data")
        (mask,), (old,) = self.read(indices[0]), self.read(x)
        if values is None:
            result, node = x.flatten().clone(), where(mask, old, 0)
        else:
            (new,) = self.read(values)
            result, node = x.clone(), where(mask, old + new if adding else new, old)
        self.write(result, [node])
        return result

    def _elementwise(
        self, lowering: Callable[..., Node], result: Tensor, args: Any, kwargs: Any
    ) -> list[Node]:
        def column(argument: Any) -> list[Any]:
            if isinstance(argument, Tensor):
                return self.read(argument.expand_as(result))
            is_number = isinstance(argument, int | float)
            return [as_node(argument) if is_number else argument] * result.numel()

        positional = list(map(column, args))
        named = {key: column(argument) for key, argument in kwargs.items()}
        return [
            lowering(*(each[at] for each in positional), **{key: named[key][at] for key in named})
            for at in range(result.numel())
        ]

    def _summed(self, count: int, x: Tensor, axes: list[int] | None = None) -> list[Node]:
        axes = axes or list(range(x.ndim))
        rows = self._shadow(x).movedim(axes, list(range(-len(axes), 0))).reshape(count, -1)
        return [reduce(Node.__add__, (self.nodes[at] for at in row)) for row in rows.tolist()]

    def _moved(self, tensor: Tensor) -> Tensor:
        """Indices stay as they are, and numbers give way to their shadows."""
        return self._shadow(tensor) if tensor.is_floating_point() else tensor

    def _varies(self, tensor: Tensor) -> bool:
        has_shadow = tensor.untyped_storage() in self.shadows
        return has_shadow and any(node.number is None for node in self.read(tensor))

    def _shadow(self, tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if storage not in self.shadows:  # so far it has held constants
            numbers = tensor.detach().as_strided([storage.nbytes() // tensor.itemsize], [1], 0)
            self.shadows[storage] = self._registered(list(map(as_node, numbers.tolist())))
        return self.shadows[storage].as_strided(
            tensor.shape, tensor.stride(), tensor.storage_offset()
        )

    def _registered(self, nodes: list[Node]) -> Tensor:
        if len(self.nodes) + len(nodes) > MOST_NODES:
            raise Untraceable(f"takes more than {MOST_NODES:,} operations")
        self.nodes += nodes
        return torch.arange(len(self.nodes) - len(nodes), len(self.nodes))


def _tensors_in(*values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def _cast(node: Node, dtype: torch.dtype) -> Node:
    if dtype in (torch.float32, torch.float64):
        return node
    if dtype.is_floating_point or dtype.is_complex:
        raise Untraceable(f"computes in {dtype}")
    return where(node, 1, 0) if dtype == torch.bool else LOWERINGS["trunc"](node)
