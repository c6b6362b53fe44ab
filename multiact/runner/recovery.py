"""What becomes of a pack that has gone wrong. Only plain PyTorch can fail a run."""

import logging
import math
from dataclasses import replace

from multiact.runs.checkpoints import Checkpoints
from multiact.runs.provenance import provenance
from multiact.runs.record import Result
from multiact.spec.methods import Method
from multiact.worker.messages import Fault, Pack, Terms, Twins

log = logging.getLogger(__name__)


def store_failure(terms: Terms, twins: Twins, traceback: str) -> None:
    store, checkpoints = terms.store(), Checkpoints(terms.options.output_dir)
    with checkpoints.claim([twins.network], wait=False) as ours:
        if ours:  # or else another sweep is trying it now
            for run in twins.runs:
                store.put(run, Result("failed", traceback, **provenance()), {})
            checkpoints.release([twins.network])


class Recovery:
    def __init__(self) -> None:
        self.successors: dict[tuple[str, Method], Method] = {}  # by kind of pack and failed method
        self.have_crashed: set[str] = set()
        self.said: set[str] = set()

    def adapted(self, pack: Pack) -> list[Pack]:
        """The pack, without the methods that have already failed on its kind."""
        while (pack.kind, pack.method) in self.successors:
            pack = replace(pack, method=self.successors[pack.kind, pack.method])
        return pack.parts(1) if pack.method.engine == "single" else [pack]

    def next_tries(self, pack: Pack, fault: Fault) -> list[Pack]:
        """None are left if its runs have failed."""
        if fault.cause == "input":
            return []
        if fault.cause == "memory" and len(pack.members) > 1:
            self._say("A pack did not fit in memory, so it is trained in parts")
            return pack.parts(math.ceil(len(pack.members) / 2))
        if pack.method.engine == "pack":
            successor = pack.method.stepped_down(capture_failed=fault.cause == "capture")
            self.successors[pack.kind, pack.method] = successor
            self._say(f"Stepping down from {pack.method} to {successor}: {fault.summary}")
            return [pack]
        # A run whose worker has died gets a second chance, since it may not have been to blame.
        network = pack.members[0].network
        if fault.cause in ("died", "memory") and network not in self.have_crashed:
            self.have_crashed.add(network)
            self._say(f"{fault.summary}, so its run is tried again")
            return [pack]
        return []

    def _say(self, note: str) -> None:
        if note not in self.said:
            self.said.add(note)
            log.warning(note)
