"""Reading a command line: what it asks for, with Hydra's errors turned into short messages."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException

from multiact.config.adapter.hydra_session import CommandLine, HydraSession, let_hydra_answer
from multiact.config.checks import check_sweep
from multiact.config.composer import Composer, as_activation
from multiact.config.grids import Expansion, expand
from multiact.config.overrides import as_hydra_needs, written
from multiact.config.schema import register_schema
from multiact.errors import InputError, unknown
from multiact.spec.base import digest
from multiact.spec.options import Sweep


@dataclass(frozen=True)
class Request:
    """A sweep of ours, as a command line asks for it."""

    expansion: Expansion
    sweep: Sweep
    name: str | None  # of its folder


class Command:
    def __init__(self, arguments: Sequence[str]) -> None:
        register_schema()
        self.arguments, self.line = arguments, CommandLine(arguments)
        self.text = shlex.join(["multiact", *arguments])

    @property
    def only_asks(self) -> bool:
        return self.line.asks_for_help or self.line.asks_for_config

    def answer(self) -> None:
        if self.line.asks_for_help:
            let_hydra_answer(self.arguments)
            return
        overrides: list[str] = []
        for typed in self.line.overrides:
            key, _, value = (quoted := as_hydra_needs(typed)).partition("=")
            if key == "scheme" and (settings := as_activation(value.strip("'\""))):
                overrides += (f"{each}={written(settings[each])}" for each in settings)
            else:  # no schema judges the keys here, so that is left to Hydra
                overrides.append(quoted if typed.startswith("+") else quoted.removeprefix("++"))
        let_hydra_answer([*overrides, *self.line.flags])

    def open(self) -> Composer:
        overrides = list(map(as_hydra_needs, self.line.overrides))
        # A scheme may be a formula, which Hydra would look for among the files.
        session = HydraSession(self.line, [o for o in overrides if not o.startswith("scheme=")])
        return Composer(session, [o for o in overrides if not o.lstrip("+~").startswith("hydra")])


def request_from(composer: Composer) -> Request:
    session = composer.session
    try:
        sweep = Sweep.parse({k: v for k, v in session.section("sweep").items() if v is not None})
    except InputError as error:
        raise InputError(f"in the sweep file: {error}") from None
    params = session.section("hydra.sweeper").get("params") or {}
    grid = {key: value if value is None else str(value) for key, value in params.items()}
    sweep = sweep.model_copy(update={"grid": grid | sweep.grid})
    expansion = expand(composer, sweep)
    check_sweep(expansion, sweep)
    name = session.master.hydra.runtime.choices.get("sweep")
    if name and expansion.changes:  # a trial does not take the place of the full sweep
        name = f"{name}-{digest(expansion.changes)[:6]}"
    return Request(expansion, sweep, expansion.options.name or name)


def read_request(arguments: Sequence[str]) -> Request:
    """For tests and benchmarks, which want a command's runs without training them."""
    with explaining_hydras_errors():
        return request_from(Command(arguments).open())


@contextmanager
def explaining_hydras_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise _explained(error) from None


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
