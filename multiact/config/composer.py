"""Composing many jobs fast: Hydra works once per combination of files, and values are set after."""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, cast

from omegaconf import OmegaConf

from multiact.config import schema
from multiact.config.adapter.hydra_session import HydraSession
from multiact.config.overrides import written
from multiact.errors import InputError
from multiact.spec.formula import is_formula
from multiact.spec.options import Options
from multiact.spec.run import Experiment, Run

Job = Mapping[str, Any]  # a value for each overridden key


@dataclass
class _Composed:
    config: dict[str, Any]
    choices: dict[str, str | None]


def as_activation(scheme: str) -> dict[str, str] | None:
    """The settings that a formula or an import path stands for. None for the name of a file."""
    is_file_name = re.fullmatch(r"[\w-]+(\.yaml)?", scheme) and not re.fullmatch(
        r"-?x|x-[\d-]+", scheme
    )
    if is_file_name or not (is_formula(scheme) or "." in scheme):
        return None
    return {"scheme": "vanilla", "scheme.activation": scheme, "scheme.name": scheme}


class Composer:
    def __init__(self, session: HydraSession, arguments: Sequence[str]) -> None:
        """`arguments` are the overrides of the command line, but for Hydra's own."""
        self.session, self.arguments = session, list(arguments)
        self.composed: dict[tuple[str, ...], _Composed] = {}

    def is_group(self, key: str) -> bool:
        return self.session.is_group(key.lstrip("+~"))

    def as_activation(self, scheme: object) -> dict[str, str] | None:
        if not isinstance(scheme, str) or (
            len(scheme) < 200 and self.session.is_file(f"scheme/{scheme}")
        ):
            return None
        return as_activation(scheme)

    def key_of(self, override: str) -> str:
        """A group of the user's own keeps its `+`, which Hydra needs. Our keys do without."""
        key = override.partition("=")[0]
        if self.is_group(key) and key.lstrip("+") not in schema.TOP_LEVEL_KEYS:
            return key
        if key.startswith("~"):
            raise InputError(f"{override}: settings cannot be deleted; set it to null instead")
        return key.lstrip("+")

    def runs(self, job: Job, seeds: Iterable[int] | None = None) -> list[Run]:
        """The job once for each of `seeds`, or with the seed that it has."""
        job = self._spelt_out(job)
        composed = self._compose(job)
        config = self._with_values(composed, job)
        parts = repr([config.get(key) for key in (*Experiment.model_fields, "seed")])
        if seeds is not None and re.search(r"\$\{[^}]*seed", parts):
            return [run for seed in seeds for run in self.runs({**job, "seed": seed})]
        config = _resolved(config) if "${" in parts else config
        experiment = schema.experiment_from(config, composed.choices)
        if seeds is None:
            seeds = [schema.seed_from(config["seed"])]
        return [Run(experiment, seed) for seed in seeds]

    def options(self, job: Job) -> Options:
        job = self._spelt_out(job)
        return schema.options_from(_resolved(self._with_values(self._compose(job), job)))

    def _spelt_out(self, job: Job) -> Job:
        settings = self.as_activation(job.get("scheme"))
        return {**settings, **job, "scheme": settings["scheme"]} if settings else job

    def _with_values(self, composed: _Composed, job: Job) -> dict[str, Any]:
        config = composed.config
        for key, value in job.items():
            if not self.is_group(key):
                config = _with_value(config, key.split("."), value, key)
        return config

    def _compose(self, job: Job) -> _Composed:
        choices = tuple(f"{key}={written(job[key])}" for key in job if self.is_group(key))
        if choices not in self.composed:
            contents, options = self.session.files_for(choices)
            config = {k: v for k, v in reduce(_merged, contents).items() if k != "hydra"}
            self.composed[choices] = _Composed(config, options)
        return self.composed[choices]


def _merged(earlier: Any, later: Any) -> Any:
    if not (isinstance(earlier, dict) and isinstance(later, dict)):
        return later
    return earlier | {key: _merged(earlier.get(key), value) for key, value in later.items()}


def _with_value(node: Any, path: list[str], value: Any, key: str) -> Any:
    """A copy of `node` with `value` at `path`. As in Hydra, a mapping is merged in."""
    if not path:
        return _merged(node, value)
    step: Any = path[0]
    if isinstance(node, list) and step.isdigit() and int(step) < len(node):
        step, child = int(step), node[int(step)]
    elif node is None or isinstance(node, dict):
        node = node or {}
        child = node.get(step)
    else:
        raise InputError(f"{key}: there is no '{step}' in {node!r}")
    changed = copy.copy(node)
    changed[step] = _with_value(child, path[1:], value, key)
    return changed


def _resolved(config: dict[str, Any]) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.create(config), resolve=True))
