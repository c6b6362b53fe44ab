"""A scheme is a rule and a palette of activations."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import AfterValidator, Field, model_validator

from multiact.errors import InputError, unknown
from multiact.spec import formula
from multiact.spec.base import Amount, Spec
from multiact.spec.shipped import CONF

ACTIVATIONS = {
    "abs": "torch:abs",
    "elu": "torch.nn.functional:elu",
    "gelu": "torch.nn.functional:gelu",
    "hardswish": "torch.nn.functional:hardswish",
    "identity": "torch:clone",
    "leaky_relu": "torch.nn.functional:leaky_relu",
    "mish": "torch.nn.functional:mish",
    "prelu": "torch.nn:PReLU",
    "relu": "torch:relu",
    "relu6": "torch.nn.functional:relu6",
    "selu": "torch:selu",
    "sigmoid": "torch:sigmoid",
    "silu": "torch.nn.functional:silu",
    "sine": "torch:sin",
    "softplus": "torch.nn.functional:softplus",
    "tanh": "torch:tanh",
}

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


def is_import_path(entry: str) -> bool:
    return entry not in ACTIVATIONS and not formula.is_formula(entry)


def _checked_entry(text: str) -> str:
    if formula.is_formula(text):
        formula.parsed(text)
    elif text not in ACTIVATIONS and "." not in text:
        choices = unknown("activation", text, ACTIVATIONS)
        raise InputError(f"{choices}, or give an import path or a formula in x")
    return text


Entry = Annotated[str, AfterValidator(_checked_entry)]  # a name, an import path or a formula


@dataclass(frozen=True)
class Activation:
    """A palette entry with the settings of its scheme: all that it takes to build it."""

    entry: str
    args_as_json: str = "{}"
    learn: tuple[str, ...] = ()
    per_unit: bool = False

    @property
    def args(self) -> dict[str, Any]:
        return dict(json.loads(self.args_as_json))

    @property
    def is_imported(self) -> bool:
        return is_import_path(self.entry)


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
            if promised in ACTIVATIONS and promised != chosen:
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
        for text in filter(formula.is_formula, sorted(self.entries)):
            term = formula.parsed(text)
            for name in sorted(formula.names_in(term) - {"x"}):
                value = self.args.get(name)
                if value is None:
                    raise InputError(f"{name} in {text!r} has no value: set scheme.args.{name}")
                if type(value) not in (int, float):
                    raise InputError(f"args.{name} should be a number, not {value!r}")
            if fixed := formula.names_in_options(term) & set(self.learn):
                raise InputError(
                    f"{min(fixed)} in {text!r} cannot be learnt, since PyTorch takes only a plain "
                    "number there: spell that function out, as in where(x > 0, x, a * x)"
                )
        return self

    @staticmethod
    @cache
    def shipped_names() -> frozenset[str]:
        return frozenset(path.stem for path in (CONF / "scheme").glob("*.yaml"))

    @classmethod
    def named(cls, name: str, **changes: Any) -> Self:
        """A shipped scheme, read without Hydra, or a plain one from a path or a formula."""
        files = {each: CONF / "scheme" / f"{each}.yaml" for each in cls.shipped_names()}
        if name not in files and "." not in name and not formula.is_formula(name):
            raise unknown("scheme", name, files)
        values = yaml.safe_load(files[name].read_bytes()) if name in files else {"activation": name}
        if "palette" in changes:
            values.pop("activation", None)
        return cls.parse({"name": name, **values, **changes})

    @property
    def redraws(self) -> bool:
        return self.rule in _REDRAWING

    @property
    def entries(self) -> set[str]:
        return {*self.palette, *self.sites.values()}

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
        args = json.dumps(self.args, sort_keys=True)
        return Activation(entry, args, self.learn, self.learn_per == "unit")

    def at_site(self, index: int, label: str | None = None) -> "Scheme":
        """This scheme, or the plain activation that `sites` names for one site."""
        named = self.sites.get(str(index)) or self.sites.get(label or "")
        plain = {"name": named, "rule": "plain", "palette": (named,)}
        return self.model_copy(update=plain) if named else self
