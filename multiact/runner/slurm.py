"""Having a plan trained on Slurm, as one job array."""

import logging
import math
import re
import shutil
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

from multiact.errors import InputError
from multiact.runner.progress import Progress
from multiact.runner.runner import Runner
from multiact.spec.options import Options
from multiact.worker.messages import UNKNOWN_GPU, Pack, Plan, Terms

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_POLLS = 2
# Slurm's notations: minutes[:seconds], hours:minutes:seconds, and days-hours[:minutes[:seconds]].
_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")


@dataclass
class _Task:
    """One element of the array. Begun again, it finds its own results and checkpoints."""

    packs: list[Pack]
    terms: Terms

    def __call__(self) -> dict[str, str]:
        logging.getLogger("multiact").addHandler(logging.StreamHandler())
        logging.getLogger("multiact").setLevel(logging.INFO)
        with Runner(self.terms.options) as runner:
            return runner.train_share([run for pack in self.packs for run in pack.runs], self.terms)

    def checkpoint(self) -> Any:
        """submitit calls this on preemption and before the time limit, and then requeues."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


class Slurm:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        """`settings` are those of conf/hydra/launcher/slurm.yaml."""
        self.parameters = {key: value for key, value in settings.items() if value is not None}
        self.tasks, self.requeues = self.parameters.pop("tasks"), self.parameters.pop("requeues")
        self.gpu = self.parameters.pop("gpu", False)
        if "time" in self.parameters:
            self.parameters["time"] = _minutes(self.parameters["time"])
        if isinstance(self.parameters.get("setup"), str):
            self.parameters["setup"] = self.parameters["setup"].splitlines()

    def devices(self, options: Options) -> list[str]:
        if not find_spec("submitit"):
            raise InputError("hydra/launcher=slurm needs the `slurm` extra: pip install submitit")
        if not shutil.which("sbatch"):
            raise InputError("hydra/launcher=slurm needs Slurm, but there is no sbatch on the PATH")
        if options.device.startswith("cuda") and not self.gpu:
            raise InputError(f"device={options.device}, but hydra.launcher.gpu is false")
        return [UNKNOWN_GPU if self.gpu and options.device != "cpu" else "cpu"] * self.tasks

    def train(self, plan: Plan, terms: Terms) -> dict[str, str]:
        import submitit

        # A task sees only the GPU that Slurm has given it, whatever its number on the node.
        device = "cpu" if plan.devices[0] == "cpu" else terms.options.device.partition(":")[0]
        options = terms.options.model_copy(update={"device": device, "workers": 1})
        shares = _shared_out(plan)
        tasks = [_Task(share, replace(terms, options=options)) for share in shares]
        executor = submitit.SlurmExecutor(options.output_dir / "slurm", self.requeues)
        jobs: list[Any] = []
        try:
            executor.update_parameters(**self._resources(plan) | self.parameters)
        except ValueError as error:
            raise InputError(f"hydra.launcher: {error}") from None
        try:
            jobs += executor.submit_array(tasks)
            log.info("Submitted job %s, with its logs in %s", jobs[0].job_id, executor.folder)
            with Progress(plan) as progress:
                _follow(dict(zip(jobs, shares, strict=True)), terms, progress)
            jobs.clear()
            return progress.failures
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"Slurm refused the job: {error}") from error
        finally:
            if jobs:
                subprocess.run(["scancel", *(job.job_id for job in jobs)], check=False)

    def _resources(self, plan: Plan) -> dict[str, str]:
        resources = {}
        if plan.devices[0] != "cpu":
            resources["gres"] = "gpu:1" if self.gpu is True else f"gpu:{self.gpu}:1"
        named = [*self.parameters, *self.parameters.get("additional_parameters", {})]
        megabytes = math.ceil(plan.worker_bytes / 2**20)
        # A cluster that does not count memory says that its nodes have 1 MB, and refuses more.
        if not any(name.startswith("mem") for name in named) and megabytes <= _largest_node():
            resources["mem"] = f"{megabytes}M"
        return resources


def _minutes(limit: object) -> int:
    """submitit can requeue a task in time only if its limit is a number of minutes."""
    match = _TIME.fullmatch(str(limit))
    if not match:
        raise InputError(f"hydra.launcher.time should be like 120, 2:00:00 or 1-12, not {limit!r}")
    days, *clock = match.groups()
    if days is None and clock[2] is None:
        clock = [None, *clock[:2]]
    hours, minutes, seconds = (int(part or 0) for part in clock)
    return (int(days or 0) * 24 + hours) * 60 + minutes + math.ceil(seconds / 60)


def _largest_node() -> int:
    """Its memory in megabytes."""
    answer = subprocess.run(["sinfo", "--noheader", "--Node", "--format=%m"], capture_output=True)
    return max(map(int, re.findall(rb"\d+", answer.stdout)), default=0)


def _shared_out(plan: Plan) -> list[list[Pack]]:
    """Each pack goes to the task with the least work so far."""
    shares: list[list[Pack]] = [[] for _ in plan.devices[: len(plan.packs)]]
    loads = [0.0] * len(shares)
    for pack in plan.packs:
        lightest = loads.index(min(loads))
        shares[lightest].append(pack)
        loads[lightest] += pack.cost * len(pack.members)
    return shares


def _follow(jobs: dict[Any, list[Pack]], terms: Terms, progress: Progress) -> None:
    while jobs:
        time.sleep(_SECONDS_BETWEEN_POLLS)
        queued = _queued(next(iter(jobs)).job_id)
        for job in [job for job in jobs if queued is not None and job.job_id not in queued]:
            _note_end(job, jobs.pop(job), terms, progress)
        progress.show()


def _queued(job_id: str) -> set[str] | None:
    """None if Slurm did not answer. Unlike sacct, squeue works on clusters without accounting."""
    command = ["squeue", "--noheader", "--array", "--format=%i", "--jobs", job_id.split("_")[0]]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode and "Invalid job id" not in answer.stderr:
        return None
    return set(answer.stdout.split())


def _note_end(job: Any, packs: list[Pack], terms: Terms, progress: Progress) -> None:
    store, tracebacks = terms.store(), {}
    if job.paths.result_pickle.exists():
        with suppress(Exception):  # submitit raises what the task raised; its log has the cause
            tracebacks = job.result()
    ended_early = f"Slurm job {job.job_id} ended early: see {job.paths.stderr}"
    for twins in (twins for pack in packs for twins in pack.members):
        left = [run for run in twins.runs if not store.is_done(store.get(run.id))]
        if left:
            progress.note_failed(twins.network, tracebacks.get(left[0].id, ended_early))
        else:
            progress.note_stored(twins.network)
