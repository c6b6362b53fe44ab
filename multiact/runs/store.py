"""The run store: a folder per run, which appears whole and is verified whenever it is read."""

import io
import json
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from multiact.errors import InputError
from multiact.files import writing
from multiact.spec.base import digest
from multiact.spec.run import Run

FORMAT = 1
CONFIG, RESULT, HISTORY = "config.json", "result.json", "history.csv"
PREDICTIONS, PLANE, WEIGHTS = "predictions.npy", "plane.npy", "weights.pt"


class DamagedRun(InputError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged or missing")


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    config: dict[str, Any]
    result: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> "StoredRun":
        try:
            result = json.loads((folder / RESULT).read_bytes())
            version, checksum = result["format"], result.pop("checksum")
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise DamagedRun(folder / RESULT) from None
        if checksum != digest(result):
            raise DamagedRun(folder / RESULT)
        if version > FORMAT:
            raise InputError(f"{folder} has store format {version}: upgrade multiact to read it")
        # Weights can be large, and are verified when they are asked for.
        files = {
            name: _verified(folder, result, name) for name in result["files"] if name != WEIGHTS
        }
        return cls(folder, json.loads(files[CONFIG]), result)

    @property
    def id(self) -> str:
        return str(self.result["run_id"])

    @property
    def failed(self) -> bool:
        return bool(self.result["status"] == "failed")

    def suffices(self, with_weights: bool) -> bool:
        """Whether it need not be trained again. Raises DamagedRun if wanted weights are so."""
        if self.failed or not with_weights:
            return not self.failed
        return self.has(WEIGHTS) and bool(self.read(WEIGHTS))

    def has(self, name: str) -> bool:
        return name in self.result["files"]

    def read(self, name: str) -> io.BytesIO:
        return io.BytesIO(_verified(self.folder, self.result, name))

    def array(self, name: str) -> NDArray[Any]:
        return np.asarray(np.load(self.read(name)))


def _verified(folder: Path, result: Mapping[str, Any], name: str) -> bytes:
    with suppress(FileNotFoundError):
        content = (folder / name).read_bytes()
        if zlib.crc32(content) == result["files"][name]:
            return content
    raise DamagedRun(folder / name)


class Store:
    def __init__(self, output_dir: Path) -> None:
        self.root = output_dir / "runs"

    def folders(self) -> Iterator[Path]:
        return (path for path in sorted(self.root.glob("[!.]*")) if path.is_dir())

    def get(self, run: Run) -> StoredRun | None:
        folder = self.root / run.id
        return StoredRun.open(folder) if folder.exists() else None

    def finished(self, run: Run, with_weights: bool = False) -> StoredRun | None:
        """The run's result, if there is one that need not be trained again."""
        with suppress(DamagedRun):
            stored = self.get(run)
            if stored and stored.suffices(with_weights):
                return stored
        return None

    def put(self, run: Run, result: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
        files = {CONFIG: _json(run.experiment.settings | {"seed": run.seed}), **files}
        record = {
            "format": FORMAT,
            "run_id": run.id,
            "experiment_id": run.experiment.id,
            **result,
            "files": {name: zlib.crc32(content) for name, content in files.items()},
        }
        files[RESULT] = _json(record | {"checksum": digest(record)})
        # The writer holds the run's lock, so these names are its own, and a crash leaves no pile.
        folder = self.root / run.id
        draft, replaced = (self.root / f".{run.id}.{role}" for role in ("new", "old"))
        shutil.rmtree(replaced, ignore_errors=True)
        try:
            with writing(folder):
                draft.mkdir(parents=True, exist_ok=True)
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
