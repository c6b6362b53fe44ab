"""Mistakes that show only in the sweep as a whole, found before it trains."""

from multiact.config.grids import Expansion
from multiact.errors import InputError, unknown
from multiact.spec.options import Sweep


def check_sweep(expansion: Expansion, sweep: Sweep) -> None:
    experiments = {run.experiment.id: run.experiment for run in expansion.runs}
    jobs = [(experiments[name], job) for name, job in expansion.jobs.items()]

    schemes = {experiment.scheme.name for experiment in experiments.values()}
    baseline = expansion.options.baseline
    if "baseline" in expansion.changes and baseline is not None and baseline not in schemes:
        raise unknown("baseline", baseline, schemes)

    palettes = [
        (each.scheme, job["scheme.palette"]) for each, job in jobs if "scheme.palette" in job
    ]
    if palettes and all(list(scheme.palette) != given for scheme, given in palettes if given):
        raise InputError(
            f"scheme.palette has several activations, but {', '.join(sorted(schemes))} takes one: "
            "choose a mixing scheme, such as scheme=once_triple"
        )
    with_momentum = [each.training for each in experiments.values() if each.training.momentum]
    if with_momentum and all(training.optimizer != "sgd" for training in with_momentum):
        raise InputError("training.momentum has no effect without training.optimizer=sgd")

    for key in sweep.tune:
        if not any(key in job for _, job in jobs):
            raise unknown("setting to tune", key, {key for _, job in jobs for key in job})
        if not all(experiment.training.validation for experiment in experiments.values()):
            raise InputError(f"tuning {key} needs a validation split, but training.validation is 0")
