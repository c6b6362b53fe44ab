"""What `sweep` and `compare` return."""

import io
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

FILES = ("answer.txt", "runs.csv", "summary.csv", "table.csv", "overall.csv")
# An id can consist of digits alone, and a scheme can be called None.
_ALWAYS_TEXT = dict.fromkeys(("run_id", "dataset", "architecture", "scheme"), "str")


class Results:
    """The answer and the tables, as they stand in the files of `folder`."""

    def __init__(self, texts: Mapping[str, str], write: Callable[[], Path]) -> None:
        self._texts, self._write = texts, write
        self.answer = texts["answer.txt"].strip()

    @cached_property
    def folder(self) -> Path:
        return self._write()

    @cached_property
    def runs(self) -> "pd.DataFrame":
        return self._frame("runs.csv")

    @cached_property
    def summary(self) -> "pd.DataFrame":
        return self._frame("summary.csv")

    @cached_property
    def table(self) -> "pd.DataFrame":
        return self._frame("table.csv")

    @cached_property
    def overall(self) -> "pd.DataFrame | None":
        """If the table has several columns."""
        return self._frame("overall.csv") if "overall.csv" in self._texts else None

    def __repr__(self) -> str:
        return f"{self.answer}\n\n{self.table.to_string(index=False)}"

    def _frame(self, name: str) -> "pd.DataFrame":
        import pandas as pd  # only now, so that `from multiact import *` does without it

        text = io.StringIO(self._texts[name])
        return pd.read_csv(text, dtype=_ALWAYS_TEXT, keep_default_na=False, na_values=[""])
