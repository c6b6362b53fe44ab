"""Tying a run's id to the user's data and code, so that editing either makes a new run."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import xxhash

from multiact.errors import InputError
from multiact.identity.code import Code, content_hash
from multiact.spec import formula
from multiact.spec.activation import Activation
from multiact.spec.base import digest
from multiact.spec.grouping import grouped
from multiact.spec.run import Dataset, Experiment

if TYPE_CHECKING:
    from multiact.identity.probing import Findings, Model, Subject


class Identified(NamedTuple):
    experiments: list[Experiment]
    files: dict[Path, str]  # the hash of each of the user's source files


def needs_torch(experiment: Experiment) -> bool:
    """Whether identifying it runs the user's code, which is then better left to a worker."""
    return bool(experiment.dataset.target or experiment.architecture.target or _tried(experiment))


def identified(experiments: Sequence[Experiment], data_dir: Path) -> Identified:
    """The experiments with their fingerprints, and without the arguments that they do not take."""
    models = [_model(each, data_dir) for each in experiments if each.architecture.target]
    findings = _probed([*models, *(one for each in experiments for one in _tried(each))])
    files = {file: mark for found in findings.values() for file, mark in found.code.files.items()}
    return Identified([_identified(each, findings, data_dir) for each in experiments], files)


def check_unchanged(dataset: Dataset, files: Mapping[Path, str], data_dir: Path) -> None:
    """A worker may start long after the launch, and must not store new code under an old id."""
    if dataset.fingerprint != _of_data(dataset, data_dir):
        raise InputError("the data has changed since the sweep was launched")
    for file, mark in files.items():
        if _hash_at_first_sight(file) != mark:
            raise InputError(f"{file} has changed since the sweep was launched")


@cache
def _hash_at_first_sight(file: Path) -> str | None:
    """This process goes on using the code that it imported, whatever happens to the file."""
    return content_hash(file) if file.exists() else None


def _tried(experiment: Experiment) -> list[Activation]:
    """The activations that have to be tried to be known."""
    scheme = experiment.scheme
    activations = [each for each in scheme.activations if not each.is_formula]
    return [each for each in activations if each.is_imported or scheme.args]


def _model(experiment: Experiment, data_dir: Path) -> "Model":
    from multiact.data.resident import outline_of
    from multiact.identity.probing import Model

    fingerprint = {"fingerprint": _of_data(experiment.dataset, data_dir)}
    dataset = experiment.dataset.model_copy(update=fingerprint)
    outline = outline_of(experiment.model_copy(update={"dataset": dataset}), data_dir)
    return Model(experiment.architecture, *outline, dataset.is_text)


def _probed(subjects: Sequence["Subject"]) -> dict["Subject", "Findings"]:
    if not subjects:
        return {}
    from multiact.identity.probing import path_of, probe

    def module_of(subject: "Subject") -> str:
        return path_of(subject).replace(":", ".").rpartition(".")[0]

    findings: dict[Subject, Findings] = {}
    for alike in grouped(dict.fromkeys(subjects), module_of):
        findings |= zip(alike, probe(alike), strict=True)
    return findings


def _identified(
    experiment: Experiment, findings: Mapping["Subject", "Findings"], data_dir: Path
) -> Experiment:
    dataset = experiment.dataset
    found = findings[_model(experiment, data_dir)] if experiment.architecture.target else None
    changes: dict[str, dict[str, Any]] = {
        "dataset": {"fingerprint": _of_data(dataset, data_dir)},
        "architecture": {"fingerprint": digest(found.code.marks) if found else None},
        "scheme": _of_scheme(experiment, findings),
    }
    parts = {
        name: getattr(experiment, name).model_copy(update=values)
        for name, values in changes.items()
        if any(getattr(getattr(experiment, name), key) != value for key, value in values.items())
    }
    return experiment.model_copy(update=parts) if parts else experiment


def _of_scheme(experiment: Experiment, findings: Mapping["Subject", "Findings"]) -> dict[str, Any]:
    scheme, untraced = experiment.scheme, Code()
    functions: dict[str, str] = {}
    taken: set[str] = set()
    free: set[str] = set()
    for activation in scheme.activations:
        if activation.is_formula:
            free.update(activation.free_names)
            functions[activation.entry] = digest(_with_values(activation))
        elif found := findings.get(activation):
            taken |= found.keywords
            is_plain_name = not (activation.is_imported or found.keywords & scheme.args.keys())
            if not found.function:
                untraced.marks |= found.code.marks
            elif not is_plain_name:
                functions[activation.entry] = found.function

    if "prelu" in scheme.entries and _trained_prelu_differently(experiment, functions):
        functions["prelu"] = digest(["prelu", scheme.learn_per])
    changes = {
        "args": {name: value for name, value in scheme.args.items() if name in taken | free},
        "learn": tuple(name for name in scheme.learn if name in free),
        "functions": functions,
        "fingerprint": digest(untraced.marks) if untraced.marks else None,
    }
    may_learn = any(activation.may_learn for activation in scheme.activations)
    return changes if may_learn else changes | {"learn_per": "site", "lr_factor": 1.0}


def _trained_prelu_differently(experiment: Experiment, functions: Mapping[str, str]) -> bool:
    """Whether version 0.1 did, so that its runs must not be reused.

    It decayed the slope, and on the CPU it skipped the update in passes that did not draw PReLU.
    """
    if "prelu" in functions:
        return False
    is_redrawn = experiment.scheme.rule == "everytime_layerwise"
    return bool(experiment.training.weight_decay or is_redrawn or functions)


def _with_values(activation: Activation) -> object:
    """A formula, whatever its spacing and whatever its arguments are called."""
    learnt: list[str] = []

    def described(term: formula.Term) -> object:
        if isinstance(term, formula.Call):
            return [term.function, *map(described, term.arguments)]
        if isinstance(term, float) or term == "x":
            return term
        if term not in activation.learn:
            return float(activation.args[term])
        if term not in learnt:
            learnt.append(term)
        return [learnt.index(term), float(activation.args[term]), activation.per_unit]

    return described(formula.parsed(activation.definition))


def _of_data(dataset: Dataset, data_dir: Path) -> str | None:
    if not (dataset.path or dataset.target):
        return None
    return _of_users_data(dataset.model_copy(update={"fingerprint": None}), data_dir)


@cache
def _of_users_data(dataset: Dataset, data_dir: Path) -> str:
    if dataset.path is None:
        return _of_samples(dataset, data_dir)
    path = Path(dataset.path)
    if dataset.source in ("table", "text"):
        return digest([_quick_hash(file) for file in _files_of(dataset)])
    from multiact.data import archives, folders  # which only the user's own data needs

    if dataset.source == "npz":
        (file,) = _files_of(dataset)
        content, is_as_before = content_hash(file)[:16], archives.is_as_in_version_0_1(file)
    elif not path.is_dir():
        raise InputError(f"dataset.path: {path} is not a folder")
    else:
        layout = folders.layout_of(path)
        content = digest({f.relative_to(path).as_posix(): content_hash(f) for f in layout.images})
        is_as_before = layout.is_as_in_version_0_1
    # The runs that were stored on misread data must not be reused.
    return content if is_as_before else digest([content, "read anew"])


def _files_of(dataset: Dataset) -> list[Path]:
    given = {"path": dataset.path, "test_path": dataset.test_path}
    for key, path in given.items():
        if path and not Path(path).is_file():
            raise InputError(f"dataset.{key}: {path} is not a file")
    return [Path(path) for path in given.values() if path]


def _quick_hash(file: Path) -> str:
    """Every worker hashes the data, and SHA-256 would take a quarter as long as parsing it."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()


def _of_samples(dataset: Dataset, data_dir: Path) -> str:
    """Only loading a Dataset tells which files it reads, so its samples are what is hashed."""
    from multiact.data.sources import load_samples

    samples = load_samples(dataset, data_dir)
    arrays = samples.train_inputs, samples.train_labels, samples.test_inputs, samples.test_labels
    hashes = [hashlib.sha256(array.tobytes()).hexdigest() for array in arrays]
    return digest([hashes, [(array.shape, array.dtype.name) for array in arrays], samples.classes])
