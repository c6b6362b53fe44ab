"""`sweep`: the `multiact` command, for Python programs and notebooks."""

import os
import pickle
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from multiact.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Results:
    """The tables of a sweep, as they stand in the CSV files of its `folder`."""

    runs: "pd.DataFrame"
    summary: "pd.DataFrame"
    table: "pd.DataFrame"
    folder: Path

    def __repr__(self) -> str:
        return f"{self.table.to_string(index=False)}\n\nResults are in {self.folder}"


def sweep(*arguments: str | os.PathLike[str]) -> Results:
    """Run the sweep that these command-line arguments stand for, and return its tables.

        results = multiact.sweep("dataset=digits", "scheme=relu,gelu", "seed=range(5)")
        print(results.summary[["scheme", "mean", "verdict"]])

    It runs in a process of its own, so it sees the user's files as they are now, and changes
    nothing in this one. Its log goes to `sys.stderr`. Bad input raises `multiact.InputError`.
    If runs fail, the tables are written, and `multiact.RunFailed` is raised.
    """
    for argument in arguments:
        if not isinstance(argument, str | os.PathLike):
            raise InputError(f"each argument is text, such as 'seed=range(5)', not {argument!r}")
    with tempfile.TemporaryDirectory() as scratch:
        reply = Path(scratch, "reply")
        _run_to_the_end([str(reply), *(os.fspath(argument) for argument in arguments)])
        if not reply.exists():
            raise ChildProcessError("the sweep's process ended early: see its log")
        outcome: Path | BaseException = pickle.loads(reply.read_bytes())
    if isinstance(outcome, BaseException):
        raise outcome
    import pandas as pd  # only now, so that `from multiact import *` does without it

    # An id can consist of digits alone.
    runs = pd.read_csv(outcome / "runs.csv", dtype={"run_id": str})
    summary, table = (pd.read_csv(outcome / f"{name}.csv") for name in ("summary", "table"))
    return Results(runs, summary, table, outcome)


def _run_to_the_end(arguments: list[str]) -> None:
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "PYTHONIOENCODING": "utf-8",
    }
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "multiact.commands.for_python", *arguments],
        env=environment,
        stdin=subprocess.PIPE,  # closing it stops the sweep, as Ctrl-C would
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as process:
        assert process.stdout is not None
        try:
            for line in process.stdout:
                sys.stderr.write(line)
        except KeyboardInterrupt:
            process.communicate()  # which closes its input, and lets it save its checkpoints
            raise
