"""How a plan is getting on: one line on a terminal, and plain log lines elsewhere."""

import logging
import math
import shutil
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from multiact.worker.messages import News, Plan, last_line

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LINES = 15
_ALMOST = 0.95  # a guess at a run's length may be too short


class Progress:
    def __init__(self, plan: Plan, announces: bool = True) -> None:
        self.twins = {twins.network: twins for pack in plan.packs for twins in pack.members}
        self.costs = {twins.network: pack.cost for pack in plan.packs for twins in pack.members}
        self.open_runs = {run.id for pack in plan.packs for run in pack.runs}
        self.failures: dict[str, str] = {}  # the traceback of each run that failed
        self.fractions: dict[str, float] = {}
        self.latest: dict[str, News] = {}  # of the networks in training
        self.scores = ""
        self.run_count, self.total, self.done = len(self.open_runs), sum(self.costs.values()), 0.0
        self.started = self.logged = time.monotonic()
        self.share_at_start = 0.0
        if announces:
            self.announce(plan)

    def announce(self, plan: Plan) -> None:
        devices = Counter(plan.devices[: len(plan.packs)])
        where = ", ".join(f"{count} × {device}" for device, count in devices.items())
        runs = counted(self.run_count, "run")
        if len(self.twins) < self.run_count:
            runs += f" ({counted(len(self.twins), 'distinct network')})"
        log.info("Training %s in %s on %s", runs, counted(len(plan.packs), "pack"), where)

    def __enter__(self) -> Self:
        self.on_exit = ExitStack()
        # tqdm would show nothing on a terminal that does not know its size, as in some containers.
        columns, rows = shutil.get_terminal_size()
        is_hidden = not sys.stderr.isatty()
        line = tqdm(disable=is_hidden, leave=False, bar_format="{desc}", ncols=columns, nrows=rows)
        self.line = self.on_exit.enter_context(line)
        if not line.disable:  # so that a warning does not land in the middle of the line
            self.on_exit.enter_context(logging_redirect_tqdm([logging.getLogger("multiact")]))
        return self

    def __exit__(self, *_: object) -> None:
        self.on_exit.close()

    def note_news(self, news: Sequence[News]) -> None:
        for each in news:
            self._advance(each.network, min(each.fraction, _ALMOST))
            self.latest[each.network] = each
        self.scores = f", loss {_span([each.loss for each in self.latest.values()])}"
        validations = [n.validation for n in self.latest.values() if not math.isnan(n.validation)]
        if validations:
            self.scores += f", validation {_span(validations)}{news[-1].unit}"

    def note_stored(self, network: str) -> None:
        self._advance(network, 1)
        self.latest.pop(network, None)
        self.open_runs.difference_update(run.id for run in self.twins[network].runs)

    def note_failed(self, network: str, traceback: str) -> None:
        self.note_stored(network)
        for run in self.twins[network].runs:
            self.failures[run.id] = traceback
            log.warning("Failed: %s: %s", run, last_line(traceback))

    def show(self) -> None:
        now, share = time.monotonic(), min(1, self.done / self.total)
        text = f"{share:4.0%}, {self.run_count - len(self.open_runs):,} of {self.run_count:,} runs"
        # The pace counts from the first progress, since starting up would distort it.
        if not self.share_at_start:
            self.started, self.share_at_start = now, share
        elif now - self.started > 1 and share > self.share_at_start:
            left = (now - self.started) * (1 - share) / (share - self.share_at_start)
            text += f", {tqdm.format_interval(left)} left"
        if not self.line.disable:
            self.line.set_description_str(text + self.scores)
        elif now - self.logged > _SECONDS_BETWEEN_LINES:
            self.logged = now
            log.info(text + self.scores)

    def _advance(self, network: str, fraction: float) -> None:
        self.done += self.costs[network] * (fraction - self.fractions.get(network, 0))
        self.fractions[network] = fraction


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _span(values: Sequence[float]) -> str:
    """From the least to the greatest, where NaN counts as infinite."""
    numbers = [math.inf if math.isnan(value) else value for value in values]
    low, high = f"{min(numbers):.3g}", f"{max(numbers):.3g}"
    return low if low == high else f"{low}–{high}"
