"""One progress bar on a terminal, and plain log lines elsewhere."""

import logging
import time
from collections import Counter
from typing import Self

from tqdm import tqdm

from multiact.launch.packs import Ended, Plan, Progressed

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LINES = 15


class Progress:
    def __init__(self, plan: Plan) -> None:
        self.twins = {twins.network: twins for pack in plan.packs for twins in pack.members}
        self.costs = {twins.network: pack.cost for pack in plan.packs for twins in pack.members}
        self.open_runs = {run.id for pack in plan.packs for run in pack.runs}
        self.failures: dict[str, str] = {}
        self.fractions: dict[str, float] = {}
        self.run_count, self.total, self.done = len(self.open_runs), sum(self.costs.values()), 0.0
        self.started = self.logged = time.monotonic()
        self.share_at_start = 0.0
        devices = Counter(plan.devices[: len(plan.packs)])
        where = ", ".join(f"{count} × {device}" for device, count in devices.items())
        runs = _counted(self.run_count, "run")
        if len(self.twins) < self.run_count:
            runs += f" ({_counted(len(self.twins), 'distinct network')})"
        log.info("Training %s in %s on %s", runs, _counted(len(plan.packs), "pack"), where)
        self.bar = tqdm(total=1, disable=None, leave=False, bar_format="{bar} {desc}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.close()

    def note(self, event: Progressed | Ended) -> None:
        if isinstance(event, Progressed):
            for network, fraction in event.fractions.items():
                self._advance(network, min(fraction, 0.95))
            return
        self._advance(event.network, 1)
        for run in self.twins[event.network].runs:
            self.open_runs.discard(run.id)
            if event.error:
                self.failures[run.id] = event.error
                self.bar.clear()
                log.warning("Failed: %s: %s", run, event.error.strip().splitlines()[-1])

    def show(self) -> None:
        now, share = time.monotonic(), min(1, self.done / self.total)
        line = f"{share:4.0%}, {self.run_count - len(self.open_runs):,} of {self.run_count:,} runs"
        # The pace counts from the first progress, since starting up would distort it.
        if not self.share_at_start:
            self.started, self.share_at_start = now, share
        elif now - self.started > 1 and share > self.share_at_start:
            left = (now - self.started) * (1 - share) / (share - self.share_at_start)
            line += f", {tqdm.format_interval(left)} left"
        if not self.bar.disable:
            self.bar.n = share
            self.bar.set_description_str(line)
        elif now - self.logged > _SECONDS_BETWEEN_LINES:
            self.logged = now
            log.info(line)

    def _advance(self, network: str, fraction: float) -> None:
        self.done += self.costs[network] * (fraction - self.fractions.get(network, 0))
        self.fractions[network] = fraction


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
