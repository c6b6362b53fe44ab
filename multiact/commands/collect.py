"""The `multiact-collect` command."""

import argparse
import logging
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from multiact.commands.console import as_command, show
from multiact.errors import InputError, unknown
from multiact.results.cells import Order, flattened
from multiact.results.selecting import matching
from multiact.runs.record import Record
from multiact.runs.store import Store
from multiact.runs.sweeps import (
    COLLECTED,
    Listing,
    Manifest,
    is_sweep,
    listings_of_records,
    output_dir_of,
)
from multiact.spec.options import tunable

log = logging.getLogger(__name__)


def main() -> None:
    parser = argparse.ArgumentParser(
        "multiact-collect", description="Write tables and a report from stored runs."
    )
    parser.add_argument(
        "folders",
        nargs="*",
        type=Path,
        default=[Path("outputs")],
        help="an output_dir (default: outputs), one sweep's folder, or an export",
    )
    parser.add_argument(
        "--out", type=Path, help="default: a sweep's own folder, else `collected` in the first"
    )
    parser.add_argument("--baseline", help="the scheme that the others are compared with")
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
        _collect(arguments, shlex.join([parser.prog, *sys.argv[1:]]))


def _collect(arguments: argparse.Namespace, command: str) -> None:
    from multiact.results.outputs import publish

    first = arguments.folders[0]
    manifests, records = zip(*map(_read, arguments.folders), strict=True)
    manifest = manifests[0] if len(manifests) == 1 else Manifest("", _merged(manifests))
    changes_the_question = arguments.where or arguments.baseline or arguments.tune
    is_the_same_sweep = len(manifests) == 1 and is_sweep(first) and not changes_the_question
    manifest = replace(
        manifest,
        command=(manifest.command if is_the_same_sweep else None) or command,
        listings=matching(manifest.listings, arguments.where),
        baseline=arguments.baseline or manifest.baseline,
        tune=list(map(tunable, arguments.tune)) or manifest.tune,
    )
    schemes = {flattened(listing.settings)["scheme"] for listing in manifest.listings}
    if arguments.baseline and arguments.baseline not in schemes:
        raise unknown("baseline", arguments.baseline, schemes)
    if manifest.baseline not in schemes:  # --where has left it out
        manifest = replace(manifest, baseline=None)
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
    return Manifest("", listings_of_records(records)), records


def _merged(manifests: Sequence[Manifest]) -> list[Listing]:
    listings: dict[tuple[str, str], Listing] = {}
    for listing in (listing for manifest in manifests for listing in manifest.listings):
        key = listing.id, listing.settings["scheme"]["name"]
        earlier = listings.get(key, listing)
        listings[key] = replace(earlier, seeds=sorted({*earlier.seeds, *listing.seeds}))
    return list(listings.values())
