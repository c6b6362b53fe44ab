"""The `multiact-collect` command."""

import argparse
import logging
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from multiact.commands.console import as_command, show
from multiact.errors import InputError
from multiact.results.cells import Order, cells_of
from multiact.results.layout import CHOICE_OF_ROWS, Layout, giving_way
from multiact.results.selecting import matching
from multiact.runs.record import Record
from multiact.runs.store import Store
from multiact.runs.sweeps import (
    COLLECTED,
    MANIFEST,
    Listing,
    Manifest,
    Question,
    derived_files,
    is_sweep,
    listings_of_records,
    output_dir_of,
    sweeps_in,
)
from multiact.spec.options import tunable

log = logging.getLogger(__name__)


def main() -> None:
    parser = argparse.ArgumentParser(
        "multiact-collect",
        description="Write tables and a report from stored runs, or from a table of your own.",
    )
    parser.add_argument(
        "folders",
        nargs="*",
        type=Path,
        default=[Path("outputs")],
        help="an output_dir (default: outputs), one sweep's folder, an export, or a table with "
        "the columns scheme, seed and test_<metric>",
    )
    parser.add_argument(
        "--out", type=Path, help="default: a sweep's own folder, else `collected` in the first"
    )
    parser.add_argument("--baseline", help="the row that the others are compared with")
    parser.add_argument("--focus", help="the row to test against each of the others")
    parser.add_argument("--compare", help="the setting whose values are the rows")
    parser.add_argument("--metric", help="default: accuracy, rmse or loss, by task")
    parser.add_argument("--margin", type=float, help="a difference that is too small to matter")
    parser.add_argument(
        "--sequential", action="store_true", help="seeds were added after a look at the results"
    )
    direction = parser.add_mutually_exclusive_group()
    for word in ("lower", "higher"):
        direction.add_argument(
            f"--{word}-is-better",
            dest="lower_is_better",
            action="store_const",
            const=word == "lower",
            help="for a metric of your own",
        )
    parser.add_argument(
        "--tune", action="append", default=[], help="a setting to choose on the validation split"
    )
    parser.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="KEY=VALUE,...",
        help="take only the runs that have one of these values",
    )
    arguments = parser.parse_args()
    with as_command():
        command = shlex.join([parser.prog, *sys.argv[1:]])
        if any(path.is_file() for path in arguments.folders):
            _collect_table(arguments, command)
        else:
            _collect(arguments, command)


def _asked(arguments: argparse.Namespace) -> dict[str, Any]:
    """The parts of a Question that the command line gives."""
    given = {
        key: getattr(arguments, key) for key in ("baseline", "focus", "compare", "metric", "margin")
    }
    given["tune"] = list(map(tunable, arguments.tune)) or None
    given["is_sequential"] = arguments.sequential or None
    return {key: value for key, value in given.items() if value is not None}


def _collect_table(arguments: argparse.Namespace, command: str) -> None:
    from multiact.results.foreign import publication_of, read_frame

    path, *others = arguments.folders
    if others or arguments.where:
        raise InputError("a table of runs is collected whole and alone: join or filter it first")
    out = arguments.out or path.with_name(f"{path.stem}-tables")
    question = Question(**_asked(arguments))
    if any(path.samefile(each) for each in derived_files(out)):
        raise InputError(f"the tables would replace {path}: choose another --out")
    publication = publication_of(read_frame(path, question), question, arguments.lower_is_better)
    publication.write(out, command, show)


def _collect(arguments: argparse.Namespace, command: str) -> None:
    from multiact.results.outputs import publish

    first = arguments.folders[0]
    manifests, records = zip(*map(_read, arguments.folders), strict=True)
    manifest, asked = manifests[0], _asked(arguments)
    if len(manifests) > 1:
        is_sequential = any(each.is_sequential for each in manifests)
        manifest = Manifest("", _merged(manifests), is_sequential=is_sequential)
    is_the_same_sweep = len(manifests) == 1 and is_sweep(first) and not (asked or arguments.where)
    manifest = replace(
        manifest,
        command=(manifest.command if is_the_same_sweep else None) or command,
        listings=matching(manifest.listings, arguments.where),
        found=None if arguments.where or asked.keys() & {"focus", "compare"} else manifest.found,
        **asked,
    )
    if manifest.baseline or manifest.focus or manifest.compare:
        cells = cells_of(manifest.listings, [])
        manifest = giving_way(manifest, cells, asked, has_other_rows=True)
        if not CHOICE_OF_ROWS.isdisjoint(asked):
            Layout(cells, manifest).check(cells)
    # A run that is found twice counts once: the first that did not fail.
    found = sorted((record for each in records for record in each), key=lambda r: r.failed)
    by_id = {record.id: record for record in reversed(found)}
    if by_id.keys().isdisjoint(manifest.run_ids):
        raise InputError("no run could be read")
    out = arguments.out or (first if is_the_same_sweep else first / COLLECTED)
    publish(manifest, list(by_id.values()), out, show)


def _read(folder: Path) -> tuple[Manifest, list[Record]]:
    if is_sweep(folder):
        manifest, store = Manifest.read(folder), Store(output_dir_of(folder))
        return manifest, [record for each in manifest.run_ids if (record := store.get(each))]
    store = Store(folder)
    ids = list(store.ids())
    if not ids:
        raise InputError(
            f"{folder} holds no runs: give an output_dir, which has a folder `runs`, or a sweep's"
        )
    records = [record for each in ids if (record := store.get(each))]
    if outdated := len(ids) - len(records) - len(store.named_as_damaged):
        log.warning("%s runs are left out until their rerun has finished", f"{outdated:,}")
    order = Order({})
    records.sort(key=lambda record: order.rank("scheme", record.settings["scheme"]["name"]))
    is_sequential = any(map(_was_sequential, sweeps_in(folder)))
    return Manifest("", listings_of_records(records), is_sequential=is_sequential), records


def _was_sequential(sweep: Path) -> bool:
    """A t-test would not hold its error rate on runs whose number `seed=auto` has chosen."""
    try:
        return (sweep / MANIFEST).exists() and Manifest.read(sweep).is_sequential
    except InputError:
        return False


def _merged(manifests: Sequence[Manifest]) -> list[Listing]:
    listings: dict[tuple[str, str], Listing] = {}
    for listing in (listing for manifest in manifests for listing in manifest.listings):
        key = listing.id, listing.settings["scheme"]["name"]
        earlier = listings.get(key, listing)
        listings[key] = replace(earlier, seeds=sorted({*earlier.seeds, *listing.seeds}))
    return list(listings.values())
