"""Runs in progress: their latest state, and the locks that keep two sweeps off the same one.

A pack's checkpoint is a folder that appears whole, with a file for each member. So its members
always resume from the same step, and can still be found when a changed sweep packs them anew.
"""

import logging
import shutil
import zlib
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from multiact.disk.locks import locked
from multiact.disk.writing import writing

log = logging.getLogger(__name__)


class Key(NamedTuple):
    network: str
    run_id: str  # of the run that trains for this network
    engine: str
    generation: int

    @property
    def file_name(self) -> str:
        return ".".join(map(str, self))


class Checkpoints:
    def __init__(self, output_dir: Path) -> None:
        self.root = output_dir / "checkpoints"

    def claim(self, networks: Iterable[str], wait: bool) -> AbstractContextManager[bool]:
        return locked(self.root, networks, wait)

    def save(self, keys: Collection[Key], states: Iterable[bytes]) -> None:
        """The caller has claimed the networks, so a folder named after one of them is its own."""
        networks = {key.network for key in keys}
        earlier = [path for path in self._files() if _key_of(path).network in networks]
        draft = self.root / f".{min(networks)}"
        shutil.rmtree(draft, ignore_errors=True)
        with writing(self.root):
            draft.mkdir()
            for key, state in zip(keys, states, strict=True):
                with (draft / key.file_name).open("wb") as file:
                    file.writelines([zlib.crc32(state).to_bytes(4), state])
            number = 1 + max(map(_number_of, earlier), default=0)
            draft.rename(self.root / f"{number}-{min(networks)}")
        replaced = set(map(_state_of, keys))
        _delete(path for path in earlier if _state_of(_key_of(path)) in replaced)

    def load(self, keys: Iterable[Key]) -> Iterable[bytes | None]:
        newest = {_state_of(_key_of(path)): path for path in sorted(self._files(), key=_number_of)}
        return (_verified(path) if (path := newest.get(_state_of(key))) else None for key in keys)

    def discard(self, networks: Collection[str]) -> None:
        _delete(path for path in self._files() if _key_of(path).network in networks)
        for network in networks:
            shutil.rmtree(self.root / f".{network}", ignore_errors=True)  # a crash left this draft
        self.release(networks)

    def release(self, networks: Iterable[str]) -> None:
        """Delete the lock files of networks that nobody needs to train any more."""
        for network in networks:
            with suppress(OSError):  # Windows keeps a lock file while it is held
                (self.root / f"{network}.lock").unlink()

    def discard_runs(self, run_ids: Collection[str]) -> None:
        _delete(path for path in self._files() if _key_of(path).run_id in run_ids)

    def _files(self) -> list[Path]:
        files: list[Path] = []
        for folder in self.root.glob("[0-9]*-*"):
            with suppress(FileNotFoundError):  # another worker has just finished with it
                files += folder.glob("*.*.*.[0-9]*")
        return files


def _key_of(path: Path) -> Key:
    network, run_id, engine, generation = path.name.split(".")
    return Key(network, run_id, engine, int(generation))


def _state_of(key: Key) -> tuple[str, str, int]:
    """Twins can resume each other's state."""
    return key.network, key.engine, key.generation


def _number_of(path: Path) -> int:
    return int(path.parent.name.partition("-")[0])


def _verified(path: Path) -> bytes | None:
    content = path.read_bytes()
    if content[4:] and zlib.crc32(content[4:]).to_bytes(4) == content[:4]:
        return content[4:]
    log.warning("%s is damaged, so its run starts again", path)
    return None


def _delete(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):  # the folder goes with its last file
            path.unlink()
            path.parent.rmdir()
