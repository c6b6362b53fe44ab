"""From a sweep of rivals to that sweep with a search's finalists in it."""

import logging
import shlex
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from multiact.disk.locks import locked
from multiact.errors import InputError
from multiact.runner.runner import Runner
from multiact.runs.searches import PROMOTED, Finalist, Found, Ledger
from multiact.search.arrangements import Mixtures, Sites
from multiact.search.candidates import Candidate, Space
from multiact.search.evolution import Evolution
from multiact.search.formulas import Formulas
from multiact.search.rates import Rates, at_rate
from multiact.search.trials import SHARED_BY_CANDIDATES, Trial, Trials, with_candidate
from multiact.spec.base import digest
from multiact.spec.run import Experiment, Run
from multiact.spec.search import Search
from multiact.worker.messages import MarksRequest

log = logging.getLogger(__name__)
_LEADERS_SHOWN = 3


class Confirmation(NamedTuple):
    runs: list[Run]
    rates: Rates
    best_named: str | None
    found: Found


def searched(rivals: Sequence[Run], search: Search, runner: Runner) -> Confirmation:
    """`rivals` are identified. Each row of the confirmation starts with the first rates."""
    base, rates = _base_and_rates(rivals)
    options = runner.terms.options
    # Without the budget, so that a larger one can make use of the rounds of a smaller.
    settings = search.model_dump(exclude={"candidates", "minutes"})
    shared = base.digest_without("scheme"), base.scheme.model_dump(include=SHARED_BY_CANDIDATES)
    search_id = digest([shared, rates.first, settings, options.metric])
    ledger = Ledger(options.output_dir, search_id)
    with locked(ledger.folder.parent, [search_id]):
        if options.rerun:
            ledger.delete()
        trials = Trials(base, runner.for_trials(ledger.folder), ledger, search.seed)
        evolution, space = Evolution(search, trials, rates.first), _space(search, trials)
        best_named = evolution.best_of_the_catalogue()
        if best_named:
            log.info("The best of the catalogue is %s", best_named.name)
        finalists = evolution.finalists(space, partial(_show_leaders, evolution))

    described = [
        Finalist(
            each.name, shlex.join(space.overrides(each)), space.code(each, f"finalist_{number}")
        )
        for number, each in enumerate(finalists, 1)
    ]
    found = Found(search_id, trials.metric.name, evolution.tried(finalists), described)
    log.info("Testing the finalists against their rivals, on fresh seeds")
    added = [*filter(None, [best_named]), *finalists]
    return Confirmation(
        _with_rows(rivals, added, rates.first),
        rates,
        best_named.name if best_named else None,
        found,
    )


def _base_and_rates(rivals: Sequence[Run]) -> tuple[Experiment, Rates]:
    """The experiment that candidates are put into."""
    experiments = list({id(run.experiment): run.experiment for run in rivals}.values())
    first = experiments[0]
    recipes = {each.training.model_copy(update={"lr": 1.0}) for each in experiments}
    if (
        len(recipes) > 1
        or len({each.digest_without("scheme", "training") for each in experiments}) > 1
    ):
        raise InputError(
            "a search has one data set, architecture and recipe: only training.lr may vary"
        )
    if not first.training.validation:
        raise InputError("a search needs a validation split, but training.validation is 0")
    rates = Rates.around(list({each.training.lr for each in experiments}))
    return at_rate(first, rates.middle), rates


def _space(search: Search, trials: Trials) -> Space:
    if search.space == "formulas":
        return Formulas(search, lambda texts: trials.runner.pool.ask(MarksRequest(texts)))
    if search.space == "mixtures":
        return Mixtures(search)
    trials.scores(
        [Trial(Candidate("relu", 0, None, {"palette": ["relu"]}), range(1), is_brief=True)]
    )
    return Sites(search, trials.sites)


def _show_leaders(evolution: Evolution) -> None:
    scores, title = evolution.stages[PROMOTED].means, evolution.trials.metric.title
    leaders = evolution.leaders(_LEADERS_SHOWN, of_a_shape=1)
    lines = [f"  {scores[each]:#8.4g}  {each.name}" for each in leaders]
    heading = f"After {len(evolution.proposed):,} candidates, by validation {title}:"
    log.info("%s", "\n".join([heading, *lines]))


def _with_rows(rivals: Sequence[Run], added: Sequence[Candidate], rates: list[float]) -> list[Run]:
    first = rivals[0].experiment
    rows = {each.name: with_candidate(first, each, first.training) for each in added}
    own = {run.experiment.scheme: run.experiment for run in rivals}
    names = {scheme.name for scheme in own}
    experiments = [*own.values(), *(row for name, row in rows.items() if name not in names)]
    seeds = list(dict.fromkeys(run.seed for run in rivals))
    tuned = [at_rate(experiment, rate) for experiment in experiments for rate in rates]
    return [Run(experiment, seed) for experiment in tuned for seed in seeds]
