"""A scheme is a rule and a palette of activations."""

from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import AfterValidator, Field, model_validator

from multiact.errors import InputError, unknown
from multiact.shipped import CONF
from multiact.spec.base import Spec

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


def _named_or_importable(name: str) -> str:
    if name not in ACTIVATIONS and "." not in name:
        raise InputError(f"{unknown('activation', name, ACTIVATIONS)}, or give an import path")
    return name


Activation = Annotated[str, AfterValidator(_named_or_importable)]


class Scheme(Spec):
    name: str
    rule: Rule = "plain"
    palette: Annotated[tuple[Activation, ...], Field(min_length=1, max_length=64)]
    at_eval: AtEval = "mean"
    sites: dict[str, Activation] = Field(default_factory=dict)
    fingerprint: str | None = None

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
            if promised in ACTIVATIONS and promised != chosen:  # no row is called what it is not
                values["name"] = chosen
        if values.get("at_eval") == "sample" and values.get("rule") not in _REDRAWING:
            values["at_eval"] = "mean"  # nothing is drawn, so both modes are the same run
        return values

    @model_validator(mode="after")
    def _plain_is_one_activation(self) -> Self:
        if self.rule == "plain" and len(self.palette) > 1:
            raise InputError("a palette of several activations needs a rule, such as `rule: once`")
        return self

    @classmethod
    def named(cls, name: str, **changes: Any) -> Self:
        """A shipped scheme, read without Hydra, or the plain activation at an import path."""
        files = {path.stem: path for path in (CONF / "scheme").glob("*.yaml")}
        if name not in files and "." not in name:
            raise unknown("scheme", name, files)
        values = yaml.safe_load(files[name].read_bytes()) if name in files else {"activation": name}
        if "palette" in changes:
            values.pop("activation", None)
        return cls.parse({"name": name, **values, **changes})

    @property
    def redraws(self) -> bool:
        return self.rule in _REDRAWING

    @property
    def activations(self) -> set[str]:
        return {*self.palette, *self.sites.values()}

    def at_site(self, index: int, label: str | None = None) -> "Scheme":
        """This scheme, or the plain activation that `sites` names for one site."""
        named = self.sites.get(str(index)) or self.sites.get(label or "")
        return Scheme(name=named, palette=(named,)) if named else self
