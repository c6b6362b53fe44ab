"""A run: an experiment and a seed, with an id that changes whenever the result could."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from multiact.errors import InputError, Unfit
from multiact.spec.base import Amount, Count, Fraction, Positive, Spec, Whole, digest
from multiact.spec.layers import Layer, at_most_so_many, spelt_out
from multiact.spec.scheme import Scheme

# Raise this when the same settings come to train differently, so that stored runs are not reused.
SEMANTICS = 1
LONGEST_SIDE = 4096  # of an image, in pixels

_TABLES, _TEXTS = ("table",), ("text", "shakespeare")
_WITH_A_PATH = ("npz", "folder", "table", "text")
KEYS_OF_SOME_SOURCES = {
    **dict.fromkeys(("label", "test_path", "drop", "keep", "categorical"), _TABLES),
    **dict.fromkeys(("missing", "decimal", "sheet"), _TABLES),
    "encoding": ("table", "text"),
    "context": _TEXTS,
}

# Settings that are newer than store format 1. At these values they are left out of a run's
# settings, so that the runs stored before them keep their ids.
NEUTRAL: dict[str, dict[str, Any]] = {
    "dataset": dict.fromkeys(["task", "limit", *KEYS_OF_SOME_SOURCES]),
    "scheme": {
        "args": {},
        "learn": [],
        "learn_per": "site",
        "lr_factor": 1.0,
        "gated": False,
        "label": None,
        "functions": {},
    },
    "training": {"steps": None, "warmup": 0, "clip": None, "beta2": 0.999, "decay_on": "all"},
}

Precision = Literal["float32", "bfloat16", "float64"]
Scaling = Literal["auto", "raw", "symmetric", "standard"]
Score = Literal["min_halves", "bootstrap", "min_halves_bootstrap"]
Source = Literal[
    "digits",
    "mnist",
    "fashion_mnist",
    "cifar10",
    "cifar100",
    "svhn",
    "mnist1d",
    "shakespeare",
    "monaco",
    "cross",
    "japan",
    "npz",
    "folder",
    "table",
    "text",
]


def _as_names(value: object) -> object:
    """One name stands for a list of it. YAML may have read a name as a number or a flag."""
    return [str(name) for name in (value if isinstance(value, list | tuple) else [value])]


def _as_mark(value: object) -> object:
    return {"point": ".", "comma": ","}.get(str(value), value)


Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]


class Importable(Spec):
    """A part that may be the user's own code. As in Hydra, keys beside `_target_` are arguments."""

    name: str
    target: str | None = Field(None, alias="_target_")
    args: dict[str, Any] = Field(default_factory=dict)
    fingerprint: str | None = None

    @classmethod
    def normalised(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("_target_"):
            extra = [key for key in values if key not in cls.model_fields and key != "_target_"]
            values["args"] = values.get("args", {}) | {key: values.pop(key) for key in extra}
        return values


class Dataset(Importable):
    source: Source | None = None
    path: str | None = None
    seed: Whole = 0
    test_share: Fraction = 0.2
    image_size: Annotated[Count, Field(le=LONGEST_SIDE)] | None = None
    test_args: dict[str, Any] | None = None
    task: Literal["classification", "regression"] | None = None
    limit: Annotated[Count, Field(ge=2)] | None = None
    label: Names | None = None
    test_path: str | None = None
    drop: Names | None = None
    keep: Names | None = None
    categorical: Names | None = None
    missing: Names | None = None
    decimal: Annotated[Literal[".", ","], BeforeValidator(_as_mark)] | None = None
    sheet: str | None = None
    encoding: str | None = None
    context: Count | None = None

    @classmethod
    def normalised(cls, values: dict[str, Any]) -> dict[str, Any]:
        values = super().normalised(values)
        if values.get("_target_"):
            its_own = [k for k in ("path", *KEYS_OF_SOME_SOURCES) if values.get(k) is not None]
            values["args"] |= {key: values.pop(key) for key in its_own}
        return values

    @property
    def origin(self) -> str:
        return self.path or self.target or self.name

    @property
    def is_text(self) -> bool:
        return self.source in _TEXTS

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.source is None) == (self.target is None):
            message = "give either `source` or `_target_`: dataset=custom has neither"
            raise Unfit(message, "_target_") if self.source else InputError(message)
        if self.source in _WITH_A_PATH and self.path is None:
            raise InputError(f"dataset={self.source} needs dataset.path")
        if self.source == "table" and not self.label:
            raise InputError("dataset=table needs dataset.label, the column to predict")
        return self

    @model_validator(mode="after")
    def _keys_fit_the_source(self) -> Self:
        for key, sources in ({"path": _WITH_A_PATH} | KEYS_OF_SOME_SOURCES).items():
            if self.source not in sources and getattr(self, key) is not None:
                hint = "; see data_dir" if key == "path" else ""
                raise Unfit(f"dataset.{key} goes with dataset={' or '.join(sources)}{hint}", key)
        if self.is_text and self.task:
            raise Unfit("the task of a text is its next character", "task")
        return self


class Architecture(Importable):
    layers: tuple[Layer, ...] = ()
    width: Count | None = None
    depth: Whole | None = None
    init: Literal["pytorch", "glorot", "he", "matched"] = "pytorch"
    scaling: Scaling = "auto"
    pad_to: Annotated[Count, Field(le=LONGEST_SIDE)] | None = None

    @classmethod
    def normalised(cls, values: dict[str, Any]) -> dict[str, Any]:
        values = super().normalised(values)
        knobs = {key: values[key] for key in ("width", "depth") if values.get(key) is not None}
        if bool(values.get("layers")) == bool(values.get("_target_") or values.get("target")):
            message = "give either `layers` or `_target_`: architecture=custom has neither"
            raise Unfit(message, "_target_") if values.get("layers") else InputError(message)
        if values.get("_target_"):
            values["args"] |= knobs
        elif values.get("layers"):
            used: set[str] = set()
            layers = at_most_so_many(spelt_out(values["layers"], knobs, used))
            if idle := knobs.keys() - used:
                raise Unfit(f"no layer of {values.get('name')} uses `{min(idle)}`", min(idle))
            values["layers"] = layers
        return values


class Training(Spec):
    name: str
    optimizer: Literal["sgd", "adam", "adamw"] = "adam"
    lr: Positive = 1e-3
    momentum: Fraction = 0.0
    weight_decay: Amount = 0.0
    decay_on: Literal["all", "matrices"] = "all"
    eps: Positive = 1e-8
    beta2: Fraction = 0.999
    clip: Positive | None = None
    warmup: Whole = 0
    schedule: Literal["constant", "cosine", "one_cycle"] = "constant"
    label_smoothing: Fraction = 0.0
    flip: bool = False
    crop: Annotated[Whole, Field(le=LONGEST_SIDE)] = 0
    epochs: Count = 5
    steps: Count | None = None
    batch_size: Count = 128
    validation: Fraction = 0.1
    validation_split: Literal["random", "last"] = "random"
    protocol: Literal["fixed", "ladder"] = "fixed"
    rungs: Count = 4
    patience: Whole = 10
    score: Score = "min_halves"

    @classmethod
    def normalised(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("steps") is not None:
            values.pop("epochs", None)  # which then changes nothing, and must not change the id
        return values

    @model_validator(mode="after")
    def _ladder_can_run(self) -> Self:
        if self.protocol == "ladder" and self.steps:
            raise InputError("the ladder decides when to stop, so it takes no `steps`")
        if self.protocol == "ladder" and not self.validation:
            raise InputError("the ladder scores on a validation split, but validation is 0")
        if self.protocol == "ladder" and self.schedule != "constant":
            raise InputError("the ladder sets its own rates, so schedule must be constant")
        return self


class Experiment(Spec):
    """All that decides a result, but the seed."""

    dataset: Dataset
    architecture: Architecture
    scheme: Scheme
    training: Training
    precision: Precision = "float32"

    @cached_property
    def settings(self) -> dict[str, Any]:
        settings = self.model_dump(mode="json")
        for part, neutral in NEUTRAL.items():
            for key, value in neutral.items():
                if settings[part][key] == value:
                    del settings[part][key]
        return settings

    @cached_property
    def id(self) -> str:
        return self.digest_without()

    def digest_without(self, *parts: str) -> str:
        # The content of a user's data is in its fingerprint, so moving it changes nothing.
        dataset = self.settings["dataset"] | {"path": None}
        dataset.pop("test_path", None)
        # Only in a table can that make classes of what would otherwise be trained as amounts.
        if dataset.get("task") == "classification" and dataset["source"] != "table":
            del dataset["task"]
        settings = self.settings | {
            "dataset": dataset,
            "scheme": self.scheme.identity(self.settings["scheme"]),
        }
        return digest([SEMANTICS, {key: settings[key] for key in settings if key not in parts}])


def run_id(experiment_id: str, seed: int) -> str:
    return digest([experiment_id, seed])


@dataclass(frozen=True)
class Run:
    experiment: Experiment
    seed: int

    @cached_property
    def id(self) -> str:
        return run_id(self.experiment.id, self.seed)

    def __str__(self) -> str:
        parts = ("dataset", "architecture", "scheme", "training")
        names = [f"{part}={self.experiment.settings[part]['name']}" for part in parts]
        return " ".join([self.id, *names, f"seed={self.seed}"])
