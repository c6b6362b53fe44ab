"""One module or method that is called several times in a pass, with other sites each time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, TypeVar

from torch import Tensor, nn

from multiact.nn.recomputing import rewind_when_recomputed

Item = TypeVar("Item")
OTHER_PATH = "the model called other activations than it did for example_input"


class Turns(Generic[Item]):
    def __init__(self, items: dict[bool, list[Item]], owner: nn.Module) -> None:
        """`items` are by whether the model is training. One call of `owner` takes all of them."""
        self.items = {
            training: items.get(training) or items[not training] for training in (False, True)
        }
        self.next = 0
        if any(len(each) > 1 for each in self.items.values()):
            owner.register_forward_pre_hook(self._start)
            owner.register_forward_hook(self._check)

    def take(self, training: bool) -> Item:
        items = self.items[training]
        if len(items) == 1:
            return items[0]
        rewind_when_recomputed(self, lambda: partial(self._at, self.next))
        item, self.next = items[self.next], (self.next + 1) % len(items)
        return item

    def _start(self, *_: Any) -> None:
        self.next = 0  # an exception may have ended the last pass halfway

    def _check(self, *_: Any) -> None:
        if self.next:
            raise RuntimeError(OTHER_PATH)

    @contextmanager
    def _at(self, turn: int) -> Iterator[None]:
        later, self.next = self.next, turn
        try:
            yield
        finally:
            self.next = later


class InTurn(nn.Module):
    """Stands for a module that is called at several places: each call has a site of its own."""

    def __init__(self, uses: dict[bool, Sequence[nn.Module]], owner: nn.Module) -> None:
        super().__init__()
        distinct = list(dict.fromkeys(module for each in uses.values() for module in each))
        self.turns = nn.ModuleList(distinct)
        positions = {mode: list(map(distinct.index, each)) for mode, each in uses.items()}
        self.order = Turns(positions, owner)

    def forward(self, x: Tensor) -> Any:
        return self.turns[self.order.take(self.training)](x)
