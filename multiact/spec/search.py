"""The settings of `sweep=search`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from multiact.errors import InputError
from multiact.spec.base import Count, Positive, Spec, Whole

MOST_CANDIDATES = 1_000_000
_DEFAULT_CANDIDATES = 500


class Search(Spec):
    candidates: Annotated[Count, Field(le=MOST_CANDIDATES)] | None = None
    minutes: Positive | None = None
    space: Literal["formulas", "sites", "mixtures"] = "formulas"
    operations: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    size: Annotated[Count, Field(le=40)] = 6
    start: tuple[str, ...] = ()
    strategy: Literal["evolution", "random"] = "evolution"
    finalists: Annotated[Count, Field(le=20)] = 3
    seed: Annotated[Whole, Field(lt=2**32)] = 0

    @classmethod
    def normalised(cls, values: dict[str, Any]) -> dict[str, Any]:
        for key in ("operations", "start"):
            if isinstance(values.get(key), str):
                values[key] = [values[key]]
        return values

    @model_validator(mode="after")
    def _start_is_for_formulas(self) -> Self:
        if self.start and self.space != "formulas":
            raise InputError(f"space={self.space} has no `start`: its activations are `operations`")
        return self

    @property
    def most_candidates(self) -> int:
        return self.candidates or (MOST_CANDIDATES if self.minutes else _DEFAULT_CANDIDATES)
