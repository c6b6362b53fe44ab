"""A scheme is a rule and a palette of activations."""

from functools import cache
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import AfterValidator, Field, model_validator

from multiact.errors import InputError, unknown
from multiact.spec import formula
from multiact.spec.activation import CATALOGUE, Activation, checked_entry
from multiact.spec.base import Amount, Spec
from multiact.spec.shipped import CONF

Rule = Literal[
    "plain",
    "deterministic",
    "alternate",
    "once",
    "everytime",
    "once_layerwise",
    "everytime_layerwise",
]
AtEval = Literal["mean", "sample"]
_REDRAWING = ("everytime", "everytime_layerwise")


Entry = Annotated[str, AfterValidator(checked_entry)]  # a name, an import path or a formula


class Scheme(Spec):
    name: str
    rule: Rule = "plain"
    palette: Annotated[tuple[Entry, ...], Field(min_length=1, max_length=64)]
    at_eval: AtEval = "mean"
    sites: dict[str, Entry] = Field(default_factory=dict)
    args: dict[str, Any] = Field(default_factory=dict)
    learn: tuple[str, ...] = ()
    learn_per: Literal["site", "unit"] = "site"
    lr_factor: Amount = 1.0
    gated: bool = False
    label: str | None = None
    fingerprint: str | None = None  # of the files of the activations that have no graph
    functions: dict[str, str] = Field(default_factory=dict)  # what the others compute, by entry

    @classmethod
    def normalised(cls, values: dict[str, Any]) -> dict[str, Any]:
        activation, palette = values.pop("activation", None), values.get("palette")
        if isinstance(palette, str):
            raise InputError(
                f"palette should be a list: write [{palette}, ...], or in a sweep file "
                f"[[{palette}, ...]]"
            )
        if activation is not None and values.get("rule", "plain") == "plain":
            # A longer palette is meant for the mixtures of the sweep: baselines keep theirs.
            chosen = palette[0] if isinstance(palette, list) and len(palette) == 1 else activation
            values["palette"] = [chosen]
            promised = "relu" if values.get("name") == "vanilla" else values.get("name")
            # A row called `relu` that holds another activation would mislead.
            if promised in CATALOGUE and promised != chosen:
                values["name"] = chosen
        if values.get("at_eval") == "sample" and values.get("rule") not in _REDRAWING:
            values["at_eval"] = "mean"  # nothing is drawn, so both modes are the same run
        return values

    @model_validator(mode="after")
    def _plain_is_one_activation(self) -> Self:
        if self.rule == "plain" and len(self.palette) > 1:
            raise InputError("a palette of several activations needs a rule, such as `rule: once`")
        return self

    @model_validator(mode="after")
    def _free_names_have_values(self) -> Self:
        for activation in self.activations:
            if activation.is_formula:
                activation.check_formula()
        return self

    @staticmethod
    @cache
    def shipped_names() -> frozenset[str]:
        return frozenset([*CATALOGUE, *(path.stem for path in (CONF / "scheme").glob("*.yaml"))])

    @classmethod
    def named(cls, name: str, **changes: Any) -> Self:
        """A shipped scheme, read without Hydra, or a plain one from a path or a formula."""
        if name in cls.shipped_names() - CATALOGUE.keys():
            values = yaml.safe_load((CONF / "scheme" / f"{name}.yaml").read_bytes())
        elif name in CATALOGUE or "." in name or formula.is_formula(name):
            values = {"activation": name}
        else:
            raise unknown("scheme", name, cls.shipped_names())
        if "palette" in changes:
            values.pop("activation", None)
        return cls.parse({"name": name, **values, **changes})

    @property
    def redraws(self) -> bool:
        return self.rule in _REDRAWING

    @property
    def entries(self) -> set[str]:
        return {*self.palette, *self.sites.values()}

    @property
    def activations(self) -> list[Activation]:
        return [self.activation(entry) for entry in sorted(self.entries)]

    def identity(self, settings: dict[str, Any]) -> dict[str, Any]:
        """What a run's id covers of these `settings`: functions, and not what they are called."""
        covered = {
            key: value for key, value in settings.items() if key not in ("label", "functions")
        }
        if self.functions:
            covered["name"] = None
            covered["palette"] = [self.functions.get(entry, entry) for entry in self.palette]
            covered["sites"] = {at: self.functions.get(e, e) for at, e in self.sites.items()}
            if not self.fingerprint:  # every argument has gone into one of the functions
                covered |= dict.fromkeys(("args", "learn", "learn_per"))
        return covered

    def activation(self, entry: str) -> Activation:
        return Activation.of(entry, self.args, self.learn, self.learn_per == "unit")

    def at_site(self, index: int, label: str | None = None) -> "Scheme":
        """This scheme, or the plain activation that `sites` names for one site."""
        named = self.sites.get(str(index)) or self.sites.get(label or "")
        plain = {"name": named, "rule": "plain", "palette": (named,)}
        return self.model_copy(update=plain) if named else self
