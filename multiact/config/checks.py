"""Mistakes that show only in the sweep as a whole, found before it trains."""

from collections.abc import Sequence

from multiact.config.grids import Expansion
from multiact.errors import InputError, unknown
from multiact.spec.options import Sweep
from multiact.spec.run import Run
from multiact.spec.search import Search

# Settings that act only beside a certain value of another.
_NEEDS = {
    "dataset.image_size": ("dataset", "source", "folder"),
    "scheme.activation": ("scheme", "rule", "plain"),
    "training.momentum": ("training", "optimizer", "sgd"),
    "training.patience": ("training", "protocol", "ladder"),
    "training.rungs": ("training", "protocol", "ladder"),
    "training.score": ("training", "protocol", "ladder"),
}


def check_arguments(expansion: Expansion, identified: Sequence[Run]) -> None:
    """Each activation takes the arguments that it knows. One that none of them took is a slip."""
    given, taken = (
        list({id(run.experiment): run.experiment.scheme for run in runs}.values())
        for runs in (expansion.runs, identified)
    )
    is_narrowed = "scheme" in expansion.changes
    arguments = {name for scheme in taken for name in scheme.args}
    for name in sorted({name for scheme in given for name in scheme.args} - arguments):
        if not is_narrowed or f"scheme.args.{name}" in expansion.changes:
            known = f" They take: {', '.join(sorted(arguments))}" if arguments else ""
            raise InputError(
                f"scheme.args.{name}: no activation of this sweep takes {name}.{known}"
            )
    learnt = {name for scheme in taken for name in scheme.learn}
    idle = {name for scheme in given for name in scheme.learn} - learnt
    if idle and (not is_narrowed or "scheme.learn" in expansion.changes):
        raise InputError(
            f"scheme.learn: no formula of this sweep has {min(idle)}. A module's own parameters "
            "are always trained"
        )


def check_sweep(expansion: Expansion, sweep: Sweep) -> None:
    by_job = zip(expansion.runs, expansion.jobs, strict=True)
    jobs = list({id(run.experiment): (run.experiment, job) for run, job in by_job}.values())
    experiments = [experiment for experiment, _ in jobs]

    def narrowed_away(key: str, *others: str) -> bool:
        """A setting of the sweep file may lose its use when the command line narrows the sweep."""
        return key not in expansion.changes and any(each in expansion.changes for each in others)

    schemes = {each.scheme.label or each.scheme.name for each in experiments}
    if not sweep.searches and expansion.options.search != Search():
        raise InputError("the search keys have no effect without sweep=search")
    for key in ("max_seeds", "first_seed"):
        is_idle = getattr(expansion.options, key) is not None and not expansion.is_sequential
        if is_idle and not narrowed_away(key, "seed"):
            raise InputError(f"{key} has no effect without seed=auto")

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

    if "training.epochs" in expansion.changes and all(e.training.steps for e in experiments):
        raise InputError("training.epochs has no effect beside training.steps: set that to null")
    if "training.beta2" in expansion.changes and all(
        e.training.optimizer == "sgd" for e in experiments
    ):
        raise InputError("training.beta2 has no effect with training.optimizer=sgd")

    for key in sweep.tune:
        if not any(key in job for _, job in jobs):
            swept = {key for _, job in jobs for key in job if "." in key}
            raise unknown("swept setting to tune", key, swept)
        if not all(experiment.training.validation for experiment in experiments):
            raise InputError(f"tuning {key} needs a validation split, but training.validation is 0")
