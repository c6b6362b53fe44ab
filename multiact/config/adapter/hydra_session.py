"""Hydra, opened on one command line."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, cast

import hydra
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.default_element import ResultDefault
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, configure_log, setup_globals
from hydra.plugins.config_source import ConfigResult
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, RunMode, TaskFunction
from omegaconf import OmegaConf

from multiact.config.adapter.source import FileConfigSource
from multiact.errors import InputError
from multiact.spec.shipped import CONF


class CommandLine:
    """Flags may stand anywhere among the overrides."""

    def __init__(self, arguments: Sequence[str]) -> None:
        parser = get_args_parser()
        parser.prog = "multiact"
        self.parsed = parsed = parser.parse_intermixed_args(list(arguments))
        self.overrides: list[str] = parsed.overrides
        modes = ("-m", "--multirun", "-r", "--run")  # every launch is a multirun
        self.flags = [each for each in arguments if each not in (*self.overrides, *modes)]
        self.asks_for_help = bool(parsed.shell_completion or parsed.help or parsed.hydra_help)
        self.asks_for_config = bool(parsed.cfg or parsed.info)


def let_hydra_answer(arguments: Sequence[str]) -> None:
    """For `--help`, `--cfg` and the like."""
    _install_our_source()
    sys.argv[1:] = arguments
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra prints errors itself, and always exits with 1
    hydra.main(str(CONF), "config", version_base="1.3")(lambda _: None)()


class HydraSession:
    """Each file is read once, so editing one during a sweep changes nothing."""

    def __init__(self, command_line: CommandLine, overrides: Sequence[str]) -> None:
        """`overrides` are those that Hydra is to see."""
        _install_our_source()
        setup_globals()
        hydra.version.setbase("1.3")
        parsed = command_line.parsed
        search_path = create_config_search_path(str(Path(parsed.config_path or CONF).absolute()))
        if parsed.config_dir:
            folder = Path(parsed.config_dir).absolute()
            if not folder.is_dir():
                raise InputError(f"--config-dir: {folder} is not a folder")
            search_path.prepend("command-line", f"file://{folder}", SearchPathQuery("schema"))
        self.loader, self.config_name = (
            ConfigLoaderImpl(search_path),
            parsed.config_name or "config",
        )
        self.master = self.loader.load_configuration(
            self.config_name, list(overrides), RunMode.MULTIRUN
        )
        configure_log(self.master.hydra.hydra_logging, self.master.hydra.verbose)
        HydraConfig.instance().set_config(self.master)
        self.context = HydraContext(self.loader, Callbacks(self.master))
        self.parser = OverridesParser.create(self.loader)
        _, self.repository = self.loader._parse_overrides_and_create_caching_repo(
            self.config_name, list(self.master.hydra.overrides.hydra)
        )
        self.is_group = cache(self.repository.group_exists)
        self.is_file = cache(self.repository.config_exists)
        self.contents: dict[tuple[str, str | None], Any] = {}

    def section(self, key: str) -> dict[str, Any]:
        """A part of the master config, such as `hydra.launcher`."""
        node = OmegaConf.select(self.master, key)
        return cast(dict[str, Any], OmegaConf.to_container(node, resolve=key.startswith("hydra.l")))

    def options_of(self, group: str) -> list[str]:
        return self.repository.get_group_options(group)

    def files_for(self, choices: Sequence[str]) -> tuple[list[Any], dict[str, str | None]]:
        """What these `group=option` compose: each file's content, and each group's option."""
        parsed = self.parser.parse_overrides(list(choices))
        listed = create_defaults_list(self.repository, self.config_name, parsed, True, False)
        # Hydra's own config is most of the cost of composing, and no job needs it.
        wanted = [
            each for each in listed.defaults if not str(each.config_path).startswith("hydra/")
        ]
        return list(map(self._content_of, wanted)), dict(listed.overrides.known_choices)

    def launcher(self, task: TaskFunction) -> Launcher:
        return Plugins.instance().instantiate_launcher(self.context, task, self.master)

    def sweeper(self, task: TaskFunction, launchers: Sequence[type[Launcher]]) -> Sweeper:
        for launcher in launchers:
            Plugins.instance().register(launcher)
        return Plugins.instance().instantiate_sweeper(
            config=self.master, hydra_context=self.context, task_function=task
        )

    @contextmanager
    def calling_back(self) -> Iterator[None]:
        """Tell the user's `hydra.callbacks` of the start and the end."""
        self.context.callbacks.on_multirun_start(self.master, config_name=self.config_name)
        yield
        self.context.callbacks.on_multirun_end(self.master, config_name=self.config_name)

    def _content_of(self, default: ResultDefault) -> Any:
        """A file, placed under its package, as plain containers that nothing ever changes."""
        place = str(default.config_path), default.package
        if place not in self.contents:
            self._refuse_shadowed(place[0])
            if place[0].startswith("scheme/"):
                # Hydra would merge the user's file into the catalogue's entry of the same name.
                alone = cast(ConfigResult, self.repository.load_config(place[0]))
                loaded = self.loader._embed_result_config(alone, default.package)
            else:
                loaded = self.loader._load_single_config(default, self.repository)
            self.contents[place] = OmegaConf.to_container(loaded.config)
        return self.contents[place]

    def _refuse_shadowed(self, path: str) -> None:
        sources = self.repository.get_sources()
        holders = [each for each in sources if each.scheme() == "file" and each.is_config(path)]
        if len(holders) > 1 and path != self.config_name:
            raise InputError(
                f"{path}.yaml in {holders[1].path} has the name of a file in {holders[0].path}, "
                "and would be ignored: rename it"
            )


def plain_value(element: Any) -> Any:
    """An element of a sweep, without the grammar's own types."""
    return Override._convert_value(element)


def value_or_error(job: JobReturn) -> Any:
    return job._return_value


def _install_our_source() -> None:
    Plugins.instance()  # whose first call registers Hydra's own source
    SourcesRegistry.instance().types["file"] = FileConfigSource
