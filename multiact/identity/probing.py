"""Trying the user's code in a process of its own, to see which files it really runs.

Python imports a file once, so in a shared process the answer would depend on what came before.
"""

import io
import multiprocessing
import os
import sys
import sysconfig
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import torch

from multiact.conversion.finding import Survey
from multiact.errors import InputError
from multiact.graphs.tracing import Untraceable, learnt_parameters
from multiact.identity.code import Code, is_local
from multiact.models.building import example_inputs, from_target
from multiact.nn.functions import built, keywords_of
from multiact.nn.graphing import graph_of
from multiact.nn.randomness import seeded
from multiact.spec.activation import Activation
from multiact.spec.base import digest
from multiact.spec.importing import imported, nested_targets
from multiact.spec.run import Architecture
from multiact.spec.shipped import PACKAGE

_PROBED_SHAPES = (3,), (3, 2, 2)  # of a sample at a site


class Model(NamedTuple):
    """An architecture of the user's, for the data that it is to train on."""

    architecture: Architecture
    shape: tuple[int, ...]
    classes: int
    is_text: bool = False

    def is_converted_as_in_version_0_1(self) -> bool:
        """If not, the runs that were stored then are of another network."""
        with seeded(0):
            model = from_target(self.architecture, self.shape, self.classes, self.is_text)
            return Survey(model, example_inputs(self.shape, self.is_text)).is_as_in_version_0_1


Subject = Model | Activation


class Findings(NamedTuple):
    code: Code
    keywords: frozenset[str] = frozenset()  # that an activation takes
    function: str | None = None  # a digest of what an activation computes, if it has a graph


def probe(subjects: Sequence[Subject]) -> list[Findings]:
    """The subjects must come from one module, which is imported once for all of them."""
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_report, args=(subjects, theirs))
    with warnings.catch_warnings(action="ignore"):  # of threads, though the child needs none
        process.start()
    theirs.close()
    try:
        outcome: list[Findings] | InputError = ours.recv()
    except EOFError:
        outcome = InputError(f"Python ended abruptly while it was trying {path_of(subjects[0])}")
    process.join()
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def path_of(subject: Subject) -> str:
    if isinstance(subject, Activation):
        return subject.definition
    return str(subject.architecture.target)


def _report(subjects: Sequence[Subject], connection: Connection) -> None:
    try:
        connection.send(_probe(subjects))
    except InputError as error:
        connection.send(InputError(str(error)))
    os._exit(0)  # the exit handlers are the parent's


def _probe(subjects: Sequence[Subject]) -> list[Findings]:
    torch.set_num_threads(1)  # the parent's threads are gone after a fork
    findings = []
    with redirect_stdout(io.StringIO()):  # what it prints shows when it is built for training
        with _watching() as at_import:
            for subject in subjects:
                imported(path_of(subject))
        for subject in subjects:
            modules = set(sys.modules)
            with _watching() as in_use:
                found = _tried(subject)
            found.code.add_files(at_import | in_use)
            findings.append(found)
            for name in sys.modules.keys() - modules:  # so that the next subject shows them too
                if Path(getattr(sys.modules[name], "__file__", None) or "") in in_use:
                    del sys.modules[name]
    return findings


def _tried(subject: Subject) -> Findings:
    code, path = Code(), path_of(subject)
    if isinstance(subject, Activation):
        found = Findings(code, frozenset(keywords_of(imported(path))), _function_of(subject))
        code.add_imports_of([path])
        return found
    with suppress(Exception):  # its faults show in preflight
        if not subject.is_converted_as_in_version_0_1():
            code.marks["its sites"] = "whole functions"
    code.add_imports_of([path, *nested_targets(subject.architecture.args)])
    return Findings(code)


def _function_of(activation: Activation) -> str | None:
    described: list[Any] = []
    for shape in _PROBED_SHAPES:
        try:
            described.append(graph_of(activation, shape).key)
        except Untraceable:
            return None
        with seeded(0):
            starts = learnt_parameters(built(activation, shape).function).values()
        described += (start.tolist() for start in starts)
    return digest(described)


@contextmanager
def _watching() -> Iterator[set[Path]]:
    """The user's files that are run meanwhile, however they are imported."""
    files: set[Path] = set()
    is_watching = True

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec" and is_watching:
            file = Path(getattr(arguments[0], "co_filename", ""))
            if is_local(file) and file.is_file() and not _is_ours_or_pythons(file.resolve()):
                files.add(file)

    sys.addaudithook(on_event)  # which cannot be taken away again
    yield files
    is_watching = False


def _is_ours_or_pythons(file: Path) -> bool:
    folders = PACKAGE, Path(sysconfig.get_path("stdlib"))
    return any(file.is_relative_to(folder.resolve()) for folder in folders)
