"""An activation as users name it: by the catalogue, by an import path or by a formula."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import yaml

from multiact.errors import InputError, unknown
from multiact.spec import formula
from multiact.spec.shipped import CONF


class Published(NamedTuple):
    definition: str  # a formula or an import path
    source: str
    args: Mapping[str, float] = {}
    learn: Sequence[str] = ()


CATALOGUE = {
    name: Published(*line)
    for name, line in yaml.safe_load((CONF / "activations.yaml").read_bytes()).items()
}


def is_import_path(entry: str) -> bool:
    return entry not in CATALOGUE and not formula.is_formula(entry)


def checked_entry(text: str) -> str:
    if formula.is_formula(text):
        formula.parsed(text)
    elif text not in CATALOGUE and "." not in text:
        choices = unknown("activation", text, CATALOGUE)
        raise InputError(f"{choices}, or give an import path or a formula in x")
    return text


@dataclass(frozen=True)
class Activation:
    """A palette entry with the settings of its scheme: all that it takes to build it."""

    entry: str
    definition: str  # the entry itself, unless that is a name
    args_as_json: str
    learn: tuple[str, ...]
    per_unit: bool
    given: Any = None  # the function, class or module itself, where a Python program has passed it

    @classmethod
    def of(
        cls,
        entry: str,
        args: Mapping[str, Any] = {},
        learn: Sequence[str] = (),
        per_unit: bool = False,
    ) -> Self:
        known = CATALOGUE.get(entry, Published(entry, source=""))
        all_args = json.dumps({**known.args, **args}, sort_keys=True)
        return cls(entry, known.definition, all_args, (*known.learn, *learn), per_unit)

    @property
    def args(self) -> dict[str, Any]:
        return dict(json.loads(self.args_as_json))

    @property
    def is_imported(self) -> bool:
        """Whether it is the user's own code."""
        return is_import_path(self.entry)

    @property
    def is_formula(self) -> bool:
        return formula.is_formula(self.definition)

    @property
    def free_names(self) -> list[str]:
        """Those of a formula."""
        names = formula.names_in(formula.parsed(self.definition)) if self.is_formula else set()
        return sorted(names - {"x"})

    @property
    def may_learn(self) -> bool:
        """Only building the user's own code shows whether it has parameters."""
        if self.is_formula:
            return any(name in self.learn for name in self.free_names)
        return self.is_imported or bool(CATALOGUE[self.entry].learn)

    def check_formula(self) -> None:
        for name in self.free_names:
            value = self.args.get(name)
            if value is None:
                raise InputError(f"{name} in {self.entry!r} has no value: set scheme.args.{name}")
            if type(value) not in (int, float):
                raise InputError(f"args.{name} should be a number, not {value!r}")
        if fixed := formula.names_in_options(formula.parsed(self.definition)) & set(self.learn):
            raise InputError(
                f"{min(fixed)} in {self.entry!r} cannot be learnt, since PyTorch takes only a "
                "plain number there: spell that function out, as in where(x > 0, x, a * x)"
            )
