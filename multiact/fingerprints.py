"""Tying a run's id to the user's data and code, so that editing either makes a new run."""

from functools import cache
from pathlib import Path

from multiact.data.userfiles import content_fingerprint
from multiact.errors import InputError
from multiact.spec.run import Dataset, Experiment
from multiact.spec.scheme import is_import_path
from multiact.usercode import code_fingerprint, nested_targets


def fingerprinted(experiment: Experiment) -> Experiment:
    """Each fingerprint is taken once per process."""
    found = _fingerprints(experiment)
    if not any(found.values()):
        return experiment
    parts = {
        part: getattr(experiment, part).model_copy(update={"fingerprint": fingerprint})
        for part, fingerprint in found.items()
    }
    return Experiment(**parts, training=experiment.training, precision=experiment.precision)


def check_unchanged(experiment: Experiment) -> None:
    """A worker may start long after the launch, and must not store new code under an old id."""
    for part, fingerprint in _fingerprints(experiment).items():
        if fingerprint != getattr(experiment, part).fingerprint:
            raise InputError(f"the files of the {part} have changed since the sweep was launched")


def _fingerprints(experiment: Experiment) -> dict[str, str | None]:
    target, dataset = experiment.architecture.target, experiment.dataset
    imported = sorted(filter(is_import_path, experiment.scheme.entries))
    return {
        "dataset": _of_data(dataset) if dataset.path or dataset.target else None,
        "architecture": code_fingerprint(target, *nested_targets(experiment.architecture.args))
        if target
        else None,
        "scheme": code_fingerprint(*imported) if imported else None,
    }


@cache
def _of_data(dataset: Dataset) -> str:
    if dataset.source and dataset.path:
        return content_fingerprint(dataset.source, Path(dataset.path))
    from multiact.data.sources import target_fingerprint  # imports torch

    return target_fingerprint(dataset)
