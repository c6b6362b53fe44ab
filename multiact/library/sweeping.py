"""`sweep`: the `multiact` command, for Python programs and notebooks."""

import os
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from multiact.errors import InputError
from multiact.library.results import FILES, Results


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
    files = [outcome / name for name in FILES]
    texts = {file.name: file.read_text(encoding="utf-8") for file in files if file.exists()}
    return Results(texts, partial(Path, outcome))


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
