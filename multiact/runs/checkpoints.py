"""Runs in progress: their latest state, and the locks that keep two sweeps off the same one."""

import logging
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from multiact.files import write_whole, writing

log = logging.getLogger(__name__)


class Checkpoints:
    def __init__(self, output_dir: Path) -> None:
        self.root = output_dir / "checkpoints"

    def save(self, name: str, engine: str, state: bytes) -> None:
        write_whole(self.root / f"{name}.{engine}", zlib.crc32(state).to_bytes(4) + state)

    def load(self, name: str, engine: str) -> bytes | None:
        path = self.root / f"{name}.{engine}"
        if not path.exists():
            return None
        content = path.read_bytes()
        if content[4:] and zlib.crc32(content[4:]).to_bytes(4) == content[:4]:
            return content[4:]
        log.warning("%s is damaged, so its run starts again", path)
        return None

    def discard(self, name: str) -> None:
        for path in self.root.glob(f"*{name}.*"):  # with the drafts that a crash left
            with suppress(OSError):  # Windows keeps a lock file while it is held
                path.unlink()

    @contextmanager
    def claim(self, names: Iterable[str], wait: bool) -> Iterator[bool]:
        """Whether all the locks are ours. They die with their process."""
        claimed = False
        with ExitStack() as held:
            with writing(self.root), suppress(Timeout):
                self.root.mkdir(parents=True, exist_ok=True)
                for name in sorted(names):  # one order for all, so no two wait for each other
                    held.enter_context(FileLock(self.root / f"{name}.lock", blocking=wait))
                claimed = True
            yield claimed
