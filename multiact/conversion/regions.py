"""Grouping operations into whole elementwise functions of one tensor."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from multiact.conversion.elementwise import ACTIVATIONS, ARITHMETIC, is_elementwise
from multiact.conversion.recording import Operation


@dataclass(frozen=True, eq=False)
class Region:
    """Operations that depend on `root` alone. Only the last is used by anything else."""

    root: Operation
    operations: Sequence[Operation]

    @property
    def result(self) -> Operation:
        return self.operations[-1]

    @property
    def names(self) -> list[str]:
        """Of PyTorch's functions, those inside modules too."""
        return [name for operation in self.operations for name in _names(operation)]

    @property
    def is_named(self) -> bool:
        """Whether its author has called it an activation, or made it a module."""
        has_module = any(isinstance(each.function, nn.Module) for each in self.operations)
        return has_module or not ACTIVATIONS.isdisjoint(self.names)

    def __call__(self, x: Tensor) -> Tensor:
        values = {self.root: x}
        for operation in self.operations:
            assert operation.function is not None
            args, kwargs = tree_map_only(Operation, lambda o: values.get(o, x), operation.inputs)
            values[operation] = operation.function(*args, **kwargs)
        return values[self.result]


def regions_in(
    operations: Sequence[Operation], can_end: Callable[[Operation], bool]
) -> list[Region]:
    """The largest that there are, in order."""
    position = {operation: index for index, operation in enumerate(operations)}
    regions: list[Region] = []
    taken: set[Operation] = set()
    for last in reversed(operations):
        may_end = last not in taken and is_elementwise(last) and not _is_a_layer(last)
        if may_end and can_end(last) and (region := _grown_from(last, position)):
            regions.append(region)
            taken.update(region.operations)
    readers = Counter(region.root for region in regions)
    return [_without_leading_scale(r) if readers[r.root] > 1 else r for r in reversed(regions)]


def _grown_from(last: Operation, position: dict[Operation, int]) -> Region | None:
    members, frontier, largest = [last], set(last.sources), None
    while True:
        latest = max(frontier, key=lambda operation: position.get(operation, -1))
        if len(frontier) == 1 and latest.dtype == last.dtype and last.dtype.is_floating_point:
            largest = Region(latest, members[::-1])
            if _is_a_layer(latest):
                return largest
        is_private = not latest.is_output and set(members).issuperset(latest.consumers)
        if not (is_elementwise(latest) and is_private):
            return largest
        members.append(latest)
        frontier = (frontier - {latest}) | set(latest.sources)


def _is_a_layer(operation: Operation) -> bool:
    """A bias, a learnt scale or a frozen norm. Only within a function does it belong to a site."""
    has_own_numbers = operation.weights or any(each.numel() > 1 for each in operation.constants)
    return operation.name in ARITHMETIC and len(operation.sources) == 1 and bool(has_own_numbers)


def _without_leading_scale(region: Region) -> Region:
    """In `cat([relu(x), relu(-x)])` the sign is what tells the halves apart, so it must stay."""
    first, *others = region.operations
    only_scales = first.name in ARITHMETIC | {"neg"} and len(first.sources) == 1
    if only_scales and others and all(region.root not in each.sources for each in others):
        return _without_leading_scale(Region(first, others))
    return region


def _names(operation: Operation) -> list[str]:
    return [name for part in operation.parts for name in _names(part)] or [operation.name]
