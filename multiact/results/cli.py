"""The `multiact-collect` command."""

import argparse
import logging
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from multiact.console import as_command
from multiact.errors import InputError, unknown
from multiact.results.cells import rank
from multiact.runs.store import DamagedRun, Store, StoredRun

log = logging.getLogger(__name__)


def main() -> None:
    parser = argparse.ArgumentParser(
        "multiact-collect", description="Write tables and a report from stored runs."
    )
    parser.add_argument(
        "folders", nargs="*", type=Path, default=[Path("outputs")], help="default: outputs"
    )
    parser.add_argument("--out", type=Path, help="default: collected, in the first folder")
    parser.add_argument("--baseline", help="the scheme that the others are compared with")
    parser.add_argument(
        "--tune", action="append", default=[], help="a setting to choose on validation accuracy"
    )
    arguments = parser.parse_args()
    with as_command():
        from multiact.results.outputs import Request, publish

        stored = _merged(arguments.folders)
        schemes = {run.config["scheme"]["name"] for run in stored}
        if arguments.baseline and arguments.baseline not in schemes:
            raise unknown("baseline", arguments.baseline, schemes)
        command = shlex.join([parser.prog, *sys.argv[1:]])
        request = Request(stored, (), arguments.baseline, arguments.tune, command)
        publish(request, arguments.out or arguments.folders[0] / "collected")


def _merged(folders: Sequence[Path]) -> list[StoredRun]:
    """A run that is found twice counts once: the first that did not fail."""
    runs: dict[str, StoredRun] = {}
    for folder in folders:
        paths = list(Store(folder).folders())
        if not paths:
            raise InputError(
                f"{folder} holds no runs: give an output_dir, which has a folder `runs`"
            )
        for path in paths:
            try:
                run = StoredRun.open(path)
            except DamagedRun as damage:
                log.warning("%s, so that run is left out", damage)
                continue
            if run.id not in runs or runs[run.id].failed:
                runs[run.id] = run
    if not runs:
        raise InputError("no run could be read")
    return sorted(runs.values(), key=lambda run: rank("scheme", run.config["scheme"]["name"]))
