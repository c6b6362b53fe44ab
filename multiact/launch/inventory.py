"""What the store already holds of a sweep."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from multiact.runs.store import DamagedRun, Store, StoredRun
from multiact.spec.options import Options
from multiact.spec.run import Run

log = logging.getLogger(__name__)


@dataclass
class Inventory:
    stored: dict[str, StoredRun]  # failed runs too
    pending: set[str]

    @classmethod
    def take(cls, runs: Sequence[Run], options: Options) -> "Inventory":
        store, inventory = Store(options.output_dir), cls({}, set())
        for run in runs:
            usable = False
            try:
                if stored := store.get(run):
                    inventory.stored[run.id] = stored
                    usable = stored.suffices(options.save_weights)
            except DamagedRun as damage:
                log.warning("%s, so that run counts as not trained", damage)
            if options.rerun or not usable:
                inventory.pending.add(run.id)
        return inventory

    def refresh(self, runs: Sequence[Run], options: Options) -> None:
        """Read again the runs that were pending."""
        again = self.take([run for run in runs if run.id in self.pending], options)
        self.stored |= again.stored

    def state_of(self, run: Run) -> str:
        if run.id not in self.pending:
            return "done"
        return "failed" if run.id in self.stored and self.stored[run.id].failed else "left"
