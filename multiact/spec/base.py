"""What every part of the schema shares: immutability, a digest and short error messages."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from multiact.errors import InputError, Unfit, unknown


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):  # YAML reads `yes` and `on` as true, which would pass as 1
        raise InputError(f"should be a number, not {value}")
    return value


Whole = Annotated[int, BeforeValidator(_not_a_flag), Field(ge=0, lt=2**63)]
Count = Annotated[Whole, Field(ge=1)]
Amount = Annotated[float, BeforeValidator(_not_a_flag), Field(ge=0)]
Positive = Annotated[Amount, Field(gt=0)]
Fraction = Annotated[Amount, Field(lt=1)]


class Spec(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        populate_by_name=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            # Pydantic also lists the branch of a union that it tried, in brackets.
            where = ".".join(str(step) for step in problem["loc"] if "[" not in str(step))
            if problem["type"] == "value_error":
                cause = str(problem["ctx"]["error"])
            elif problem["type"] == "missing":
                cause = "is required"
            elif problem["type"] == "too_short":
                cause = "should not be empty"
            else:
                cause = f"{problem['msg'].removeprefix('Input ')}, not {problem['input']!r}"
            message = f"{where}: {cause}" if where else cause
            if isinstance(unfit := problem.get("ctx", {}).get("error"), Unfit):
                raise Unfit(message, f"{where}.{unfit.key}") from None
            raise InputError(message) from None

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Pydantic would also copy what was worked out from the old values, such as an id."""
        copied = super().model_copy(update=update, deep=deep)
        for name in vars(copied).keys() - type(self).model_fields.keys():
            del vars(copied)[name]
        return copied

    @classmethod
    def normalised(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Turn the ways in which people write this part into its one stored form."""
        return values

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        values = cls.normalised(dict(values))
        fields = cls.model_fields
        written = [field.alias or name for name, field in fields.items()]
        for key in values:
            if key not in fields and key not in written:
                typed_by_users = set(written) - {"fingerprint", "functions", "kind"}
                raise Unfit(str(unknown("key", key, typed_by_users)), key)
        return values

    def __hash__(self) -> int:
        return hash(self.model_dump_json())
