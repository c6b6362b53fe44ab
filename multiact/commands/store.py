"""The `multiact-store` command: list, export and remove sweeps."""

import argparse
import logging
import shutil
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from multiact.commands.console import as_command, show
from multiact.disk.writing import writing
from multiact.errors import InputError, unknown
from multiact.runs.checkpoints import Checkpoints
from multiact.runs.searches import Ledger
from multiact.runs.store import Store
from multiact.runs.sweeps import MANIFEST, Manifest, derived_files, sweeps_in

log = logging.getLogger(__name__)


def main() -> None:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument(
        "--output-dir", type=Path, default=argparse.SUPPRESS, help="default: outputs"
    )
    parser = argparse.ArgumentParser(
        "multiact-store", description="Manage stored sweeps.", parents=[shared]
    )
    verbs = parser.add_subparsers(dest="verb", required=True)
    verbs.add_parser("list", parents=[shared], help="show each sweep, its runs and its command")
    export = verbs.add_parser("export", parents=[shared], help="copy a sweep with its runs")
    remove = verbs.add_parser("remove", parents=[shared], help="delete a sweep and its own runs")
    for verb in (export, remove):
        verb.add_argument("name", help="the sweep's folder, as `list` shows it")
    export.add_argument("folder", type=Path, help="which must be new or empty")
    remove.add_argument("--yes", action="store_true", help="do not ask")
    arguments = parser.parse_args()
    output_dir = getattr(arguments, "output_dir", Path("outputs"))
    with as_command():
        if not output_dir.is_dir():
            raise InputError(f"there is no folder {output_dir}: name the store with --output-dir")
        if arguments.verb == "list":
            _list(output_dir)
        elif arguments.verb == "export":
            _export(_folder_named(arguments.name, output_dir), arguments.folder)
        else:
            _remove(_folder_named(arguments.name, output_dir), asks=not arguments.yes)


def _list(output_dir: Path) -> None:
    store, unlisted = Store(output_dir), set(Store(output_dir).ids())
    rows = [("sweep", "runs", "done", "failed", "left", "size", "command")]
    for folder in sweeps_in(output_dir):
        try:
            manifest = Manifest.read(folder)
        except InputError as error:
            log.warning("%s", error)
            continue
        ids = manifest.run_ids
        states = Counter(store.state_of(each) for each in ids)
        counts = (f"{n:,}" for n in (len(ids), states["done"], states["failed"], states["left"]))
        size = _size([folder, *(store.root / each for each in ids)])
        rows.append((folder.name, *counts, size, manifest.command))  # type: ignore[arg-type]
        unlisted.difference_update(ids)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *numbers, command in rows:
        aligned = (text.rjust(width) for text, width in zip(numbers, widths[1:], strict=False))
        show(_printable("  ".join([name.ljust(widths[0]), *aligned, command]).rstrip()))
    if unlisted:
        size = _size(store.root / each for each in unlisted)
        show(f"{len(unlisted):,} stored runs ({size}) belong to no sweep.")


def _export(folder: Path, target: Path) -> None:
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise InputError(f"{target} is in use: export to a new or empty folder")
    manifest, store = Manifest.read(folder), Store(folder.parent)
    records = [record for each in manifest.run_ids if (record := store.get(each))]
    files = derived_files(folder)
    with writing(target):
        (target / "runs").mkdir(parents=True)
        for record in records:
            shutil.copytree(record.folder, target / "runs" / record.id)
        for file in files:
            (target / file.relative_to(folder)).parent.mkdir(exist_ok=True)
            shutil.copy2(file, target / file.relative_to(folder))
    manifest.write(target)
    show(f"Exported {len(records):,} of {len(manifest.run_ids):,} runs to {target}")


def _remove(folder: Path, asks: bool) -> None:
    doomed, users = _runs_of_only(folder)
    store = Store(folder.parent)
    stored = [store.root / each for each in doomed if (store.root / each).is_dir()]
    files = [*derived_files(folder), folder / MANIFEST]
    show(f"This deletes the tables in {folder} and {len(stored):,} runs ({_size(stored + files)}).")
    if users:
        show(f"It spares the runs that are also in: {_printable(', '.join(users))}.")
    if asks:
        show("Go on? [y/N]", end=" ")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            show("Nothing was deleted.")
            sys.exit(1)
        doomed &= _runs_of_only(folder)[0]  # a sweep may have started while we waited
    for run_id in doomed:
        store.remove(run_id)
    Checkpoints(folder.parent).discard_runs(doomed)
    store.reruns.forget(doomed)
    if (found := Manifest.read(folder).found) and found.id.isalnum():
        Ledger(folder.parent, found.id).delete()
    with writing(folder):
        for file in files:  # the manifest goes last, so that an interrupted removal can go on
            file.unlink(missing_ok=True)
    for each in (folder / "figures", folder):
        with suppress(OSError):  # the user's own files stay
            each.rmdir()
    show(f"Removed {folder.name}.")


def _runs_of_only(folder: Path) -> tuple[set[str], list[str]]:
    """The runs that no other sweep has, and the names of the sweeps that have the others."""
    own = set(Manifest.read(folder).run_ids)
    others = {
        f.name: set(Manifest.read(f).run_ids) for f in sweeps_in(folder.parent) if f != folder
    }
    return own.difference(*others.values()), [name for name in others if others[name] & own]


def _folder_named(name: str, output_dir: Path) -> Path:
    folders = {folder.name: folder for folder in sweeps_in(output_dir)}
    for folder in folders.values():
        if name == folder.name or Path(name).resolve() == folder.resolve():
            return folder
    raise unknown("sweep", name, folders)


def _size(paths: Iterable[Path]) -> str:
    files = (file for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    return f"{sum(file.stat().st_size for file in files) / 1e6:,.1f} MB"


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
