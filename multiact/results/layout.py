"""Which settings make the rows of a table, which its columns, and which are tuned away."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TypeVar

from multiact.errors import InputError, unknown
from multiact.results.cells import Cell, Order, identifying_keys
from multiact.results.selecting import is_value
from multiact.runs.sweeps import Question

AnyQuestion = TypeVar("AnyQuestion", bound=Question)
CHOICE_OF_ROWS = frozenset(["baseline", "focus", "compare"])


class Layout:
    def __init__(self, cells: Sequence[Cell], question: Question) -> None:
        self.question, self.order = question, Order(question.order)
        self.keys = identifying_keys(cells)
        self.compared = question.compare or "scheme"
        if self.compared not in self.keys:
            if not any(self.compared in cell.settings for cell in cells):
                raise unknown("setting to compare", self.compared, self.keys)
            self.keys.append(self.compared)
        if self.is_tuned(self.compared):
            raise InputError(f"{self.compared} cannot be both tuned and compared")
        untuned = [key for key in self.keys if not self.is_tuned(key)]
        others = [key for key in untuned if key != self.compared]
        # The first is the compared setting itself. The rest come with it, as a scheme's palette.
        self.row_keys = [self.compared, *(key for key in others if _follows(key, [self.compared]))]
        self.column_keys = [key for key in others if key not in self.row_keys]

    def is_tuned(self, key: str) -> bool:
        return _follows(key, self.question.tune)

    def sorted(self, cells: Sequence[Cell]) -> list[Cell]:
        keys = [*self.column_keys, *self.row_keys, *filter(self.is_tuned, self.keys)]
        return sorted(cells, key=lambda cell: self.order.ranks(cell, keys))

    def baselines(self, cells: Sequence[Cell]) -> list[object]:
        """Values of the compared setting. Each column takes the first that it has."""
        values = list(dict.fromkeys(cell.settings.get(self.compared) for cell in cells))
        if named := self.question.focus or self.question.baseline:
            spelt_so = [each for each in values if str(each) == named]
            return spelt_so or [each for each in values if is_value(self.compared, each, [named])]
        usual = [
            each for name in ("vanilla", "relu") for each in values if str(each).lower() == name
        ]
        return [*usual, *values]

    def check(self, cells: Sequence[Cell]) -> None:
        """That the user's names name something."""
        question, values = self.question, {cell.settings.get(self.compared) for cell in cells}
        if question.focus and question.baseline and question.focus != question.baseline:
            raise InputError("with a focus, every other row is its rival: leave out the baseline")
        if question.compare and len(values) < 2:
            raise InputError(f"compare={self.compared}: that setting has only one value here")
        if not self.baselines(cells):
            what = "focus" if question.focus else "baseline"
            raise unknown(what, question.focus or question.baseline, map(str, values))


def giving_way(
    question: AnyQuestion, cells: Sequence[Cell], typed: Collection[str], has_other_rows: bool
) -> AnyQuestion:
    """A sweep's own baseline or focus goes if the user has `typed` another, or left out its row."""
    is_left_out = has_other_rows and not Layout(cells, question).baselines(cells)
    if not is_left_out and CHOICE_OF_ROWS.isdisjoint(typed):
        return question
    return replace(
        question,
        baseline=question.baseline if "baseline" in typed else None,
        focus=question.focus if "focus" in typed else None,
    )


def _follows(key: str, chosen: Sequence[str]) -> bool:
    """A group, such as `training`, brings along all that its options differ in."""
    is_from_a_knob = key == "architecture.layers" and any(
        knob in chosen for knob in ("architecture.width", "architecture.depth")
    )
    is_from_a_file = key == "dataset.fingerprint" and "dataset.path" in chosen
    is_within = any(f"{key}.".startswith(f"{each}.") for each in chosen)
    return is_from_a_knob or is_from_a_file or is_within
