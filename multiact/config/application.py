"""Starting Hydra with our plugins, and turning its errors into short messages."""

import os
import shlex
import sys

import hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import get_args_parser
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException

from hydra_plugins._multiact import Grids, Packed, Slurm
from multiact.config.launchers import train_job
from multiact.config.overrides import as_hydra_needs
from multiact.config.schema import register_schema
from multiact.config.source import FileConfigSource
from multiact.errors import InputError, unknown
from multiact.shipped import CONF


def run() -> None:
    register_schema()
    for plugin in (Grids, Packed, Slurm):
        Plugins.instance().register(plugin)
    SourcesRegistry.instance().types["file"] = FileConfigSource
    Grids.command = shlex.join(["multiact", *sys.argv[1:]])
    sys.argv[1:] = _arguments(sys.argv[1:])
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra prints errors itself, and always exits with 1
    try:
        hydra.main(str(CONF), "config", version_base="1.3")(train_job)()
    except (HydraException, OmegaConfBaseException) as error:
        raise _explained(error) from None


def _arguments(typed: list[str]) -> list[str]:
    """Every launch is a multirun, and flags may stand anywhere among the overrides."""
    parsed = get_args_parser().parse_intermixed_args(typed)
    flags = [argument for argument in typed if argument not in parsed.overrides]
    if parsed.shell_completion or parsed.help or parsed.hydra_help:
        return typed
    flags = [flag for flag in flags if flag not in ("-m", "--multirun", "-r", "--run")]
    if parsed.cfg or parsed.info:  # no schema judges the keys here, so leave that to Hydra
        quoted = [as_hydra_needs(text) for text in parsed.overrides]
        kept = [
            q if t[0] == "+" else q.removeprefix("++")
            for t, q in zip(parsed.overrides, quoted, strict=True)
        ]
        return [*kept, *flags]
    return [*map(as_hydra_needs, parsed.overrides), *flags, "--multirun"]


def _explained(error: BaseException) -> InputError:
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        return unknown(group, name, error.options)
    lines = str(error).split("Config search path")[0].strip().splitlines()[:3]
    if isinstance(error, OverrideParseException):
        return InputError(f"cannot read {error.override.lstrip('+')}: {lines[0]}")
    if error.__cause__ is not None:
        lines += str(error.__cause__).splitlines()[:1]
    return InputError(" ".join(map(str.strip, lines)))
