"""Submitting packs to Slurm as one job array."""

import logging
import shutil
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from multiact.errors import InputError
from multiact.launch.packs import Ended, Pack, Plan, record_failure
from multiact.launch.progress import Progress
from multiact.runs.store import Store
from multiact.spec.options import Options
from multiact.spec.run import Run

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_POLLS = 2


@dataclass
class _Task:
    """One element of the array. Begun again, it finds its own results and checkpoints."""

    packs: list[Pack]
    options: Options
    device: str

    def __call__(self) -> list[Ended]:
        from multiact.launch.trainer import Trainer

        events: list[Any] = []
        trainer = Trainer(self.options, self.device, events.append)
        for pack in self.packs:
            trainer.train(pack)
        return [event for event in events if isinstance(event, Ended)]

    def checkpoint(self) -> Any:
        """submitit calls this on preemption and before the time limit, and then requeues."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def train_on_slurm(
    runs: Sequence[Run], pending: set[str], options: Options, settings: dict[str, Any]
) -> dict[str, str]:
    """Returns the traceback of each run that failed."""
    try:
        import submitit
    except ImportError:
        raise InputError(
            "hydra/launcher=slurm needs the `slurm` extra: pip install submitit"
        ) from None
    if not shutil.which("sbatch"):
        raise InputError("hydra/launcher=slurm needs Slurm, but there is no sbatch on the PATH")
    from multiact.launch.planning import plan

    parameters = {key: value for key, value in settings.items() if value is not None}
    tasks, requeues, gpu = (parameters.pop(key) for key in ("tasks", "requeues", "gpu"))
    if gpu and options.device != "cpu":
        device, parameters["gres"] = "cuda:0", "gpu:1" if gpu is True else f"gpu:{gpu}:1"
    elif options.device.startswith("cuda"):
        raise InputError(f"device={options.device}, but hydra.launcher.gpu is false")
    else:
        device = "cpu"
    # Planning loads every data set, so it is fetched here: compute nodes may have no network.
    planned = plan(runs, pending, options, [device] * tasks)
    shares = _shared_out(planned)

    executor = submitit.SlurmExecutor(options.output_dir / "slurm", max_num_timeout=requeues)
    executor.update_parameters(**parameters)
    jobs: list[Any] = []
    try:
        jobs += executor.submit_array([_Task(share, options, device) for share in shares])
        log.info("Submitted job %s, with its logs in %s", jobs[0].job_id, executor.folder)
        with Progress(planned) as progress:
            _follow(dict(zip(jobs, shares, strict=True)), options, progress)
        jobs.clear()
        return progress.failures
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"Slurm refused the job: {error}") from error
    finally:
        if jobs:
            subprocess.run(["scancel", *(job.job_id for job in jobs)], check=False)


def _shared_out(plan: Plan) -> list[list[Pack]]:
    """Each pack goes to the task with the least work so far."""
    shares: list[list[Pack]] = [[] for _ in plan.devices[: len(plan.packs)]]
    loads = [0.0] * len(shares)
    for pack in plan.packs:
        lightest = loads.index(min(loads))
        shares[lightest].append(pack)
        loads[lightest] += pack.cost * len(pack.members)
    return shares


def _follow(jobs: dict[Any, list[Pack]], options: Options, progress: Progress) -> None:
    store = Store(options.output_dir)
    while jobs:
        time.sleep(_SECONDS_BETWEEN_POLLS)
        queued = _queued(next(iter(jobs)).job_id)
        for job in [job for job in jobs if queued is not None and job.job_id not in queued]:
            for event in _events_of(job, jobs.pop(job), store):
                progress.note(event)
        progress.show()


def _queued(job_id: str) -> set[str] | None:
    """None if Slurm did not answer. Unlike sacct, squeue works on clusters without accounting."""
    command = ["squeue", "--noheader", "--array", "--format=%i", "--jobs", job_id.split("_")[0]]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode and "Invalid job id" not in answer.stderr:
        return None
    return set(answer.stdout.split())


def _events_of(job: Any, packs: list[Pack], store: Store) -> list[Ended]:
    if job.paths.result_pickle.exists():
        with suppress(Exception):  # submitit raises what the task raised; its log has the cause
            return list(job.result())
    error = f"Slurm job {job.job_id} ended early: see {job.paths.stderr}"
    return [
        Ended(twins.network)
        if all(map(store.finished, twins.runs))
        else record_failure(store, twins, error)
        for pack in packs
        for twins in pack.members
    ]
