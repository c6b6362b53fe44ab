"""Composing many jobs fast: Hydra works once per combination of files, and values are set after."""

import copy
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any, cast

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.defaults_list import create_defaults_list
from hydra.core.default_element import ResultDefault
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from multiact.config import schema
from multiact.config.overrides import written
from multiact.errors import InputError
from multiact.spec.options import Options
from multiact.spec.run import Experiment, Run

Job = Mapping[str, Any]  # a value for each overridden key


@dataclass
class _Composed:
    config: dict[str, Any]
    choices: dict[str, str | None]


class Composer:
    """Each file is read once, so editing one during a sweep changes nothing."""

    def __init__(self, loader: ConfigLoaderImpl, master: DictConfig) -> None:
        self.loader, self.config_name = loader, master.hydra.job.config_name
        self.parser = OverridesParser.create(loader)
        _, self.repository = loader._parse_overrides_and_create_caching_repo(
            self.config_name, list(master.hydra.overrides.hydra)
        )
        self.is_group = cache(lambda key: self.repository.group_exists(key.lstrip("+~")))
        self.composed: dict[tuple[str, ...], _Composed] = {}
        self.contents: dict[tuple[str, str | None], Any] = {}

    def key_of(self, override: str) -> str:
        """A group of the user's own keeps its `+`, which Hydra needs. Our keys do without."""
        key = override.partition("=")[0]
        if self.is_group(key) and key.lstrip("+") not in schema.TOP_LEVEL_KEYS:
            return key
        if key.startswith("~"):
            raise InputError(f"{override}: settings cannot be deleted; set it to null instead")
        return key.lstrip("+")

    def overrides_of(self, job: Job) -> list[str]:
        return [f"{'' if self.is_group(key) else '++'}{key}={written(job[key])}" for key in job]

    def runs(self, job: Job, seeds: Iterable[int] | None = None) -> list[Run]:
        """The job once for each of `seeds`, or with the seed that it has."""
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
        return schema.options_from(_resolved(self._with_values(self._compose(job), job)))

    def _with_values(self, composed: _Composed, job: Job) -> dict[str, Any]:
        config = composed.config
        for key, value in job.items():
            if not self.is_group(key):
                config = _with_value(config, key.split("."), value, key)
        return config

    def _compose(self, job: Job) -> _Composed:
        overrides = tuple(self.overrides_of({k: v for k, v in job.items() if self.is_group(k)}))
        if overrides not in self.composed:
            parsed = self.parser.parse_overrides(list(overrides))
            listed = create_defaults_list(self.repository, self.config_name, parsed, True, False)
            # Hydra's own config is most of the cost of composing, and no job needs it.
            wanted = [d for d in listed.defaults if not str(d.config_path).startswith("hydra/")]
            config = reduce(_merged, map(self._content_of, wanted))
            config = {key: value for key, value in config.items() if key != "hydra"}
            self.composed[overrides] = _Composed(config, dict(listed.overrides.known_choices))
        return self.composed[overrides]

    def _content_of(self, default: ResultDefault) -> Any:
        """A file, placed under its package, as plain containers that nothing ever changes."""
        place = str(default.config_path), default.package
        if place not in self.contents:
            self._refuse_shadowed(place[0])
            loaded = self.loader._load_single_config(default, self.repository)
            self.contents[place] = OmegaConf.to_container(loaded.config)
        return self.contents[place]

    def _refuse_shadowed(self, path: str) -> None:
        holders = [
            s for s in self.repository.get_sources() if s.scheme() == "file" and s.is_config(path)
        ]
        if len(holders) > 1 and path != self.config_name:
            raise InputError(
                f"{path}.yaml in {holders[1].path} has the name of a file in {holders[0].path}, "
                "and would be ignored: rename it"
            )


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
