"""What `rerun=true` means.

A rerun is a list of runs and a generation, kept as a file until all of them are stored with that
generation. At first it concerns only the command that asked for it, so stopping early costs
nothing. Its first result makes it binding: from then on, the older results of its runs count as
missing for everybody, and no table can mix the two.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from multiact.disk.writing import write_whole, writing
from multiact.spec.base import digest

_ASKED, _BINDING = ".asked", ".binding"


@dataclass(frozen=True)
class Rerun:
    name: str
    generation: int
    run_ids: frozenset[str]


class Reruns:
    def __init__(self, output_dir: Path) -> None:
        self.root = output_dir / "reruns"

    def find(self, run_ids: Collection[str], latest_stored: int) -> Rerun:
        name, unfinished = digest(sorted(run_ids)), list(self._read("*"))
        for rerun in unfinished:
            if rerun.name == name:
                return rerun
        generation = 1 + max([latest_stored, *(rerun.generation for rerun in unfinished)])
        return Rerun(name, generation, frozenset(run_ids))

    def begin(self, rerun: Rerun) -> None:
        if rerun not in self.binding():
            content = json.dumps({"generation": rerun.generation, "runs": sorted(rerun.run_ids)})
            write_whole(self.root / f"{rerun.name}{_ASKED}", content.encode())

    def binding(self) -> list[Rerun]:
        return list(self._read(f"*{_BINDING}"))

    def bind(self, rerun: Rerun) -> None:
        with writing(self.root), suppress(FileNotFoundError):  # it is binding already
            (self.root / f"{rerun.name}{_ASKED}").replace(self.root / f"{rerun.name}{_BINDING}")

    def end(self, rerun: Rerun) -> None:
        with writing(self.root):
            for path in self.root.glob(f"{rerun.name}.*"):
                path.unlink(missing_ok=True)

    def forget(self, run_ids: Collection[str]) -> None:
        """End the reruns of runs that have all been removed."""
        for rerun in list(self._read("*")):
            if rerun.run_ids.issubset(run_ids):
                self.end(rerun)

    def _read(self, pattern: str) -> Iterator[Rerun]:
        for path in self.root.glob(pattern):
            if path.suffix in (_ASKED, _BINDING):
                with suppress(FileNotFoundError):  # another process has just moved it on
                    content = json.loads(path.read_bytes())
                    yield Rerun(path.stem, content["generation"], frozenset(content["runs"]))
