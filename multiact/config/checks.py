"""Mistakes that show only in the sweep as a whole, found before it trains."""

from multiact.config.grids import Expansion
from multiact.errors import InputError, unknown
from multiact.spec.options import Sweep

# Settings that act only beside a certain value of another.
_NEEDS = {
    "dataset.image_size": ("dataset", "source", "folder"),
    "scheme.activation": ("scheme", "rule", "plain"),
    "training.momentum": ("training", "optimizer", "sgd"),
    "training.patience": ("training", "protocol", "ladder"),
    "training.rungs": ("training", "protocol", "ladder"),
    "training.score": ("training", "protocol", "ladder"),
}


def check_sweep(expansion: Expansion, sweep: Sweep) -> None:
    experiments = {run.experiment.id: run.experiment for run in expansion.runs}
    jobs = [(experiments[name], job) for name, job in expansion.jobs.items()]

    def narrowed_away(key: str, *others: str) -> bool:
        """A setting of the sweep file may lose its use when the command line narrows the sweep."""
        return key not in expansion.changes and any(each in expansion.changes for each in others)

    schemes = {experiment.scheme.name for experiment in experiments.values()}
    baseline = expansion.options.baseline
    if baseline is not None and baseline not in schemes and not narrowed_away("baseline", "scheme"):
        raise unknown("baseline", baseline, schemes)

    palettes = [
        (each.scheme, job["scheme.palette"]) for each, job in jobs if "scheme.palette" in job
    ]
    unused = palettes and all(list(scheme.palette) != given for scheme, given in palettes if given)
    if unused and not narrowed_away("scheme.palette", "scheme"):
        raise InputError(
            f"scheme.palette has several activations, but {', '.join(sorted(schemes))} takes one: "
            "choose a mixing scheme, such as scheme=once_triple"
        )
    for key, (part, other, needed) in _NEEDS.items():
        beside = {each.settings[part][other] for each, job in jobs if job.get(key)}
        if beside and needed not in beside and not narrowed_away(key, part, f"{part}.{other}"):
            raise InputError(f"{key} has no effect without {part}.{other}={needed}")

    for key in sweep.tune:
        if not any(key in job for _, job in jobs):
            swept = {key for _, job in jobs for key in job if "." in key}
            raise unknown("swept setting to tune", key, swept)
        if not all(experiment.training.validation for experiment in experiments.values()):
            raise InputError(f"tuning {key} needs a validation split, but training.validation is 0")
