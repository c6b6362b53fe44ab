"""Numbers and lists, as the tables and sentences write them."""

import math
from collections.abc import Callable, Sequence

from multiact.tasks.metrics import Metric

Show = Callable[[str], None]  # takes what is to be read on the terminal
_DIGITS = 4


def number(value: float, metric: Metric, like: float | None = None, signed: bool = False) -> str:
    """Percentages get two decimals. Other metrics get those that show four digits of `like`."""
    if math.isnan(value):
        return ""
    sign, size = "+" * signed, abs(value if like is None else like)
    if metric.unit == "%" and abs(value) < 1e6:
        return f"{value:{sign}.2f}"
    if size and not 1e-4 <= size < 1e7:
        return f"{value:{sign}.2e}"
    decimals = _DIGITS - 1 - math.floor(math.log10(size)) if size else _DIGITS - 1
    return f"{value:{sign}.{max(0, decimals)}f}"


def joined(items: Sequence[str], most: int | None = None) -> str:
    """As in "a, b and c", or beyond `most`, "a, b and 5 others"."""
    if most and len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} others"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def span(counts: Sequence[float]) -> str:
    low, high = (f"{round(each):,}" for each in (min(counts), max(counts)))
    return low if low == high else f"{low} to {high}"
