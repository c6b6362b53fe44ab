"""What the log says of the data that was read."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from multiact.data.samples import Array, Labelled, Samples

if TYPE_CHECKING:
    from multiact.data.tables.encoding import Encoding

_MOST_LISTED = 20


def what_was_read(
    origin: str, samples: Samples, splits: Sequence[Labelled], encoding: "Encoding | None"
) -> str:
    (inputs, targets), *_ = splits
    training, validation, test = (len(targets) for _, targets in splits)
    shape = "×".join(map(str, inputs.shape[1:]))
    lines = [
        f"Read {origin}: {training:,} training, {validation:,} validation and {test:,} test "
        f"samples of {shape}" + (f", and skipped {samples.skipped}" if samples.skipped else ""),
        _targets(samples, targets),
        *(_columns(encoding) if encoding else ()),
    ]
    return "\n".join(filter(None, [samples.note, "\n  ".join(lines)]))


def _targets(samples: Samples, targets: Array) -> str:
    names = samples.classes
    if samples.task == "text":
        return f"{len(names):,} different characters"
    if samples.task == "regression":
        ranges = zip(names, targets.min(axis=0), targets.max(axis=0), strict=True)
        return "regression: " + _listed(
            [f"{n!r} from {low:g} to {high:g}" for n, low, high in ranges]
        )
    counts = zip(names, np.bincount(targets, minlength=len(names)), strict=True)
    return f"{len(names):,} classes: " + _listed([f"{name!r} {count:,}" for name, count in counts])


def _columns(encoding: "Encoding") -> list[str]:
    columns = encoding.columns
    kinds = {
        "numbers": [repr(each.name) for each in columns if each.categories is None],
        "categories": [f"{c.name!r} {len(c.categories)}" for c in columns if c.categories],
        "values are missing in": [repr(each.name) for each in columns if each.has_gaps],
    }
    lines = [f"{kind}: {_listed(names)}" for kind, names in kinds.items() if names]
    if encoding.constant:
        lines.append(f"constant, and left out: {_listed(list(map(repr, encoding.constant)))}")
    for name, why in encoding.suspects.items():
        lines.append(f"{name!r} {why}, and is left out. To use it, list it in dataset.keep")
    return lines


def _listed(items: list[str]) -> str:
    return ", ".join(items[:_MOST_LISTED] + ["…"] * (len(items) > _MOST_LISTED))
