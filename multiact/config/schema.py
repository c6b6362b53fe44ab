"""The schema as Hydra sees it: a node of defaults, and the way from a composed config to a run."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from pydantic_core import PydanticUndefined

from multiact.errors import unknown
from multiact.spec.activation import CATALOGUE
from multiact.spec.base import Spec, Whole
from multiact.spec.options import Options, Sweep
from multiact.spec.run import Architecture, Dataset, Experiment, Training
from multiact.spec.scheme import Scheme
from multiact.spec.search import Search

PARTS: dict[str, type[Spec]] = {
    "dataset": Dataset,
    "architecture": Architecture,
    "scheme": Scheme,
    "training": Training,
}
TOP_LEVEL_KEYS = {*Experiment.model_fields, *Options.model_fields, "seed", "sweep"}


class _Seed(Spec):
    seed: Whole


@cache
def register_schema() -> None:
    sections: dict[str, type[Spec]] = {**PARTS, "sweep": Sweep, "search": Search}
    schema = {name: _defaults(section) for name, section in sections.items()}
    schema["scheme"]["activation"] = None
    ConfigStore.instance().store("schema", schema)
    for name in CATALOGUE:  # a file of the user's by the same name comes first
        ConfigStore.instance().store(name, {"activation": name}, group="scheme")


def _defaults(part: type[Spec]) -> dict[str, Any]:
    defaults = {
        field.alias or name: field.get_default(call_default_factory=True)
        for name, field in part.model_fields.items()
        if name not in ("fingerprint", "functions")
    }
    given = {key: None if value is PydanticUndefined else value for key, value in defaults.items()}
    return {key: list(value) if isinstance(value, tuple) else value for key, value in given.items()}


def experiment_from(config: Mapping[str, Any], choices: Mapping[str, str | None]) -> Experiment:
    """`choices` are the files that were picked, after which the parts are named."""
    for key in config.keys() - TOP_LEVEL_KEYS:
        raise unknown("key", key, TOP_LEVEL_KEYS)
    values = {key: config.get(key) for key in Experiment.model_fields}
    for part in PARTS:
        if isinstance(given := values[part], Mapping) and given.get("name") is None:
            name = str(choices.get(part)).removesuffix(".yaml")
            if name == "custom" and given.get("_target_"):
                name = str(given["_target_"]).rpartition(".")[2]
            values[part] = {**given, "name": name}
    if isinstance(dataset := values["dataset"], Mapping):
        # A Dataset of the user's own may mean anything by `test_path`.
        keys = ["path"] if dataset.get("_target_") else ["path", "test_path"]
        paths = {key: Path(str(dataset[key])) for key in keys if dataset.get(key) is not None}
        values["dataset"] = {
            **dataset,
            **{k: str(p.expanduser().absolute()) for k, p in paths.items()},
        }
    return Experiment.parse(values)


def seed_from(value: object) -> int:
    return _Seed.parse({"seed": value}).seed


def options_from(config: Mapping[str, Any]) -> Options:
    return Options.parse({key: config.get(key) for key in Options.model_fields})
