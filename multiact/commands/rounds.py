"""What a sweep adds once it has seen its results so far: further rates, or more seeds."""

import logging
from collections.abc import Sequence

from multiact.results.cells import cells_of
from multiact.results.seeding import next_round
from multiact.results.summary import summarise
from multiact.runner.progress import counted
from multiact.runs.record import Record
from multiact.runs.sweeps import Manifest, runs_by_listing
from multiact.search.rates import Rates
from multiact.spec.options import Options
from multiact.spec.run import Run

log = logging.getLogger(__name__)


def further_rates(
    manifest: Manifest, runs: Sequence[Run], records: Sequence[Record], rates: Rates
) -> list[Run]:
    cells = cells_of(manifest.listings, records)
    runs_of = {id(cell): own for cell, own in zip(cells, runs_by_listing(runs), strict=True)}
    at_an_edge = [row.cell for row in summarise(cells, manifest).rows if row.at_edge]
    return [run for cell in at_an_edge for run in rates.beyond(runs_of[id(cell)], runs)]


def more_seeds(
    manifest: Manifest, runs: Sequence[Run], records: Sequence[Record], options: Options
) -> list[Run]:
    cells, first = cells_of(manifest.listings, records), options.first_seed or 0
    still_open, counts = next_round(cells, manifest, options.most_seeds)
    if still_open:
        log.info("%s still open", counted(still_open, "comparison"))
    return [
        Run(so_far[0].experiment, first + number)
        for so_far, count in zip(runs_by_listing(runs), counts, strict=True)
        for number in range(len(so_far), count)
    ]
