"""The run store: a folder per run, which appears whole. It alone says whether a run is done."""

import json
import logging
import shutil
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from multiact.disk.writing import writing
from multiact.errors import InputError
from multiact.runs.record import CONFIG, FORMAT, RESULT, WEIGHTS, DamagedRun, Record, Result
from multiact.runs.reruns import Rerun, Reruns
from multiact.spec.base import digest
from multiact.spec.run import Run

log = logging.getLogger(__name__)
State = Literal["done", "failed", "left"]


class Store:
    def __init__(
        self, output_dir: Path, with_weights: bool = False, rerun: Rerun | None = None
    ) -> None:
        """The store as one sweep sees it, which may want weights, and may have asked to rerun."""
        self.root, self.with_weights, self.rerun = output_dir / "runs", with_weights, rerun
        self.reruns = Reruns(output_dir)
        self.in_force = [*self.reruns.binding(), *([rerun] if rerun else [])]
        self.named_as_damaged: set[str] = set()

    def ids(self) -> Iterator[str]:
        return (path.name for path in sorted(self.root.glob("[!.]*")) if path.is_dir())

    def get(self, run_id: str) -> Record | None:
        """None if there is none, if it is damaged, or if a rerun has outdated it."""
        record = self._read(run_id)
        is_current = record and record.result.generation >= self.generation_due(run_id)
        return record if is_current else None

    def is_done(self, record: Record | None) -> bool:
        """Whether what `get` gave need not be trained again."""
        if record is None or record.failed:
            return False
        if not self.with_weights:
            return True
        try:
            return record.has(WEIGHTS) and bool(record.read(WEIGHTS))
        except DamagedRun as damage:
            self._name_once(record.id, damage)
            return False

    def state_of(self, run_id: str) -> State:
        record = self.get(run_id)
        if self.is_done(record):
            return "done"
        return "failed" if record and record.failed else "left"

    def wants_weights(self, run_id: str) -> bool:
        """Weights that were saved once are saved again with every later result."""
        return self.with_weights or (self.root / run_id / WEIGHTS).exists()

    def generation_due(self, run_id: str) -> int:
        return max((each.generation for each in self.in_force if run_id in each.run_ids), default=0)

    def rerun_of(self, runs: Sequence[Run]) -> Rerun:
        """The unfinished rerun of these very runs, or else a new one."""
        records = filter(None, (self._read(run.id) for run in runs))
        latest = max((record.result.generation for record in records), default=0)
        return self.reruns.find({run.id for run in runs}, latest)

    def end_finished_reruns(self) -> None:
        for rerun in self.reruns.binding():
            records = map(self._read, rerun.run_ids)
            generations = (r.result.generation if r and not r.failed else -1 for r in records)
            if min(generations) >= rerun.generation:
                self.reruns.end(rerun)

    def put(self, run: Run, result: Result, files: Mapping[str, bytes]) -> None:
        """The caller holds the run's lock."""
        earlier = self._read(run.id)
        generation = max(self.generation_due(run.id), earlier.result.generation if earlier else 0)
        if result.status == "failed":
            if earlier and not earlier.failed:
                return  # a failure must not cost the earlier result
        elif self.rerun:
            self.reruns.bind(self.rerun)
        files = {CONFIG: _json(run.experiment.settings | {"seed": run.seed}), **files}
        stored = {
            "format": FORMAT,
            "run_id": run.id,
            "experiment_id": run.experiment.id,
            **replace(result, generation=generation).as_stored(),
            "files": {name: zlib.crc32(content) for name, content in files.items()},
        }
        self._write_folder(run.id, files | {RESULT: _json(stored | {"checksum": digest(stored)})})

    def remove(self, run_id: str) -> None:
        doomed = self.root / f".{run_id}.old"
        shutil.rmtree(doomed, ignore_errors=True)
        with writing(self.root), suppress(FileNotFoundError):
            (self.root / run_id).rename(doomed)  # so that a crash leaves no half of a run
            shutil.rmtree(doomed)

    def _read(self, run_id: str) -> Record | None:
        folder = self.root / run_id
        if not folder.exists():
            return None
        try:
            return Record.open(folder)
        except NotADirectoryError:
            raise InputError(
                f"{folder} is a file, but a run's folder goes there: move it"
            ) from None
        except DamagedRun as damage:
            self._name_once(run_id, damage)
            return None

    def _name_once(self, run_id: str, damage: DamagedRun) -> None:
        if run_id not in self.named_as_damaged:
            self.named_as_damaged.add(run_id)
            log.warning("%s, so that run counts as not trained", damage)

    def _write_folder(self, run_id: str, files: Mapping[str, bytes]) -> None:
        # Under the run's lock these names are our own, so a crash leaves no pile of drafts.
        folder = self.root / run_id
        draft, replaced = (self.root / f".{run_id}.{role}" for role in ("new", "old"))
        for leftover in (draft, replaced):
            shutil.rmtree(leftover, ignore_errors=True)
        try:
            with writing(folder):
                draft.mkdir(parents=True)
                for name, content in files.items():
                    (draft / name).write_bytes(content)
                with suppress(FileNotFoundError):
                    folder.rename(replaced)
                draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
            shutil.rmtree(replaced, ignore_errors=True)


def _json(value: object) -> bytes:
    return json.dumps(value, indent=1).encode() + b"\n"
