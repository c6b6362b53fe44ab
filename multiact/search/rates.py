"""The learning rates of a confirmation. A row that prefers the end of its grid gets the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from multiact.spec.run import Experiment, Run

_FIRST_FACTORS, _FURTHER_FACTORS = (0.3, 1, 3), (0.03, 0.1, 10, 30)


@dataclass(frozen=True)
class Rates:
    first: list[float]  # that every row is tried at
    every: list[float]

    @classmethod
    def around(cls, given: Sequence[float]) -> Self:
        """Several are the user's own grid, which stays as it is."""
        if len(given) > 1:
            return cls(sorted(given), sorted(given))
        first, further = (
            [float(f"{given[0] * factor:.6g}") for factor in factors]
            for factors in (_FIRST_FACTORS, _FURTHER_FACTORS)
        )
        return cls(first, sorted(first + further))

    @property
    def middle(self) -> float:
        return self.first[len(self.first) // 2]

    def beyond(self, chosen: Sequence[Run], runs: Sequence[Run]) -> list[Run]:
        """The `chosen` runs of one row, at each neighbouring rate that is not yet among `runs`."""
        experiment = chosen[0].experiment
        place, known = self.every.index(experiment.training.lr), {r.experiment.id for r in runs}
        neighbours = [at_rate(experiment, lr) for lr in self.every[max(0, place - 1) : place + 2]]
        return [
            Run(each, run.seed) for each in neighbours if each.id not in known for run in chosen
        ]


def at_rate(experiment: Experiment, rate: float) -> Experiment:
    training = experiment.training.model_copy(update={"lr": rate})
    return experiment.model_copy(update={"training": training})
