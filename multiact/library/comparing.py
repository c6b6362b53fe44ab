"""`compare`: our statistics and report, for runs that were trained elsewhere."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from multiact.library.results import Results
from multiact.runs.sweeps import Question
from multiact.spec.base import digest

if TYPE_CHECKING:
    import pandas as pd

    from multiact.results.outputs import Publication


def compare(
    frame: "pd.DataFrame",
    baseline: object = None,
    *,
    focus: object = None,
    compare: str | None = None,
    metric: str | None = None,
    lower_is_better: bool | None = None,
    margin: float | None = None,
    tune: Sequence[str] = (),
    sequential: bool = False,
    out: str | os.PathLike[str] | None = None,
) -> Results:
    """Test runs that have the columns `scheme`, `seed`, `test_<metric>` and any settings.

        results = multiact.compare(pandas.read_csv("runs.csv"), baseline="relu", margin=0.2)
        print(results.answer)

    The keywords are the command's keys of those names. Say `sequential=True` if you have added
    seeds after a look at the results. The files and the report are written to `out`, or else to a
    folder in `outputs` when `results.folder` is first asked for. PyTorch is not imported.
    """
    from multiact.results.foreign import publication_of

    question = Question(
        baseline=None if baseline is None else str(baseline),
        focus=None if focus is None else str(focus),
        compare=compare,
        metric=metric,
        margin=margin,
        tune=[tune] if isinstance(tune, str) else list(tune),
        is_sequential=sequential,
    )
    publication = publication_of(frame, question, lower_is_better)
    folder = Path(out or f"outputs/compared-{digest(publication.texts)[:6]}").absolute()
    if out is None:
        return Results(publication.texts, partial(_written, publication, folder))
    _written(publication, folder)
    return Results(publication.texts, partial(Path, folder))


def _written(publication: "Publication", folder: Path) -> Path:
    publication.write(folder, "multiact.compare(frame)", show=lambda text: None)
    return folder
