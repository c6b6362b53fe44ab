"""The search itself: generations of brief trials, longer ones for the best, and a shortlist."""

import logging
import math
from collections.abc import Callable, Sequence
from statistics import fmean

from multiact.runs.searches import FINALIST, PROMOTED, SCREENED, SHORTLISTED, Tried
from multiact.search.candidates import Candidate, Space, picked
from multiact.search.standings import MOST_OF_A_SHAPE, Standings
from multiact.search.trials import Scores, Trial, Trials
from multiact.spec.activation import CATALOGUE
from multiact.spec.search import Search
from multiact.spec.streams import generator

log = logging.getLogger(__name__)
# Each stage has seeds of its own, so that luck at one is not counted again at the next.
_SEEDS = {SCREENED: range(1), PROMOTED: range(1, 3), SHORTLISTED: range(3, 6)}
_GENERATIONS, _SMALLEST_GENERATION, _LARGEST_GENERATION = 20, 20, 100
_GENERATION_BY_THE_CLOCK = 50
_ONE_PROMOTED_IN = 8
_PARENTS, _SHARE_OF_NEWCOMERS = 16, 0.15
_FRUITLESS_DRAWS_UNTIL_EXHAUSTED = 10


class Evolution:
    def __init__(self, search: Search, trials: Trials, rates: Sequence[float]) -> None:
        self.search, self.trials, self.rates = search, trials, rates
        self.stages = {stage: Standings() for stage in _SEEDS}
        self.proposed: list[Candidate] = []
        self.random = generator(search.seed, "search")

    def best_of_the_catalogue(self) -> Candidate | None:
        """It goes through the same stages as the candidates, and is no parent of theirs."""
        named = [Candidate(name, 0, None, {"palette": [name]}) for name in CATALOGUE]
        self._screen_and_promote(named)
        return next(iter(self._finalists(named, 1)), None)

    def finalists(self, space: Space, on_generation: Callable[[], None]) -> list[Candidate]:
        search, size, seconds_before = self.search, self._generation_size(), self.trials.seconds
        generation = space.starts[: search.most_candidates]
        while True:
            room = min(size, search.most_candidates - len(self.proposed)) - len(generation)
            generation += self._new_candidates(space, room)
            if not generation:
                break
            self.proposed += generation
            self._screen_and_promote(generation)
            on_generation()
            if self.trials.seconds - seconds_before >= 60 * (search.minutes or math.inf):
                break
            generation = []
        return self._finalists(self.proposed, search.finalists)

    def leaders(self, count: int, of_a_shape: int = MOST_OF_A_SHAPE) -> list[Candidate]:
        promoted = [each for each in self.stages[PROMOTED].means if each.genes is not None]
        return self.stages[PROMOTED].leaders(count, self.trials.metric, promoted, of_a_shape)

    def tried(self, finalists: Sequence[Candidate]) -> list[Tried]:
        rows = []
        for each in self.proposed:
            stage = [stage for stage in self.stages if each in self.stages[stage].means][-1]
            scores = self.stages[stage].means[each], self.stages[SCREENED].means[each]
            rows.append(
                Tried(each.name, FINALIST if each in finalists else stage, *scores, each.size)
            )
        return rows

    def _generation_size(self) -> int:
        if self.search.minutes and not self.search.candidates:
            return _GENERATION_BY_THE_CLOCK
        even = self.search.most_candidates // _GENERATIONS
        return min(_LARGEST_GENERATION, max(_SMALLEST_GENERATION, even))

    def _new_candidates(self, space: Space, count: int) -> list[Candidate]:
        """Fewer, if the space has no more."""
        parents = self.leaders(_PARENTS) if self.search.strategy == "evolution" else []
        new: list[Candidate] = []
        fruitless = 0
        while len(new) < count and fruitless < _FRUITLESS_DRAWS_UNTIL_EXHAUSTED:
            # The space never offers a candidate twice, so draw only as many as there is room
            # for, unless the last draws were all in vain.
            draws = 50 if fruitless else count - len(new)
            proposals = [
                self._proposal(space, [] if fruitless > 3 else parents) for _ in range(draws)
            ]
            found = space.new_among([each for each in proposals if each])
            fruitless = 0 if found else fruitless + 1
            new += found
        return new[: max(0, count)]

    def _proposal(self, space: Space, parents: Sequence[Candidate]) -> Candidate | None:
        if not parents or self.random.random() < _SHARE_OF_NEWCOMERS:
            return space.drawn(self.random)
        better_of_two = parents[self.random.integers(len(parents), size=2).min()]
        return space.bred(self.random, better_of_two, picked(self.random, parents))

    def _screen_and_promote(self, candidates: Sequence[Candidate]) -> None:
        self._try(SCREENED, [Trial(each, _SEEDS[SCREENED], is_brief=True) for each in candidates])
        count = max(math.ceil(len(candidates) / _ONE_PROMOTED_IN), self.search.finalists)
        best = self.stages[SCREENED].leaders(count, self.trials.metric, candidates)
        self._try(PROMOTED, [Trial(each, _SEEDS[PROMOTED]) for each in best])

    def _try(self, stage: str, trials: Sequence[Trial]) -> None:
        for trial, scores in zip(trials, self.trials.scores(trials), strict=True):
            self.stages[stage].add(trial.candidate, scores)

    def _finalists(self, candidates: Sequence[Candidate], count: int) -> list[Candidate]:
        """The leaders are tried at each rate, and count at their best."""
        metric, shortlist = self.trials.metric, self.stages[SHORTLISTED]
        best = self.stages[PROMOTED].leaders(MOST_OF_A_SHAPE * count, metric, candidates)
        trials = [Trial(each, _SEEDS[SHORTLISTED], rate) for each in best for rate in self.rates]
        results = iter(self.trials.scores(trials))

        def merit(scores: Scores) -> float:
            return fmean(-math.inf if each is None else metric.merit(each) for each in scores)

        for candidate in best:
            shortlist.add(candidate, max((next(results) for _ in self.rates), key=merit))
        return shortlist.leaders(count, metric, best, of_a_shape=1)
