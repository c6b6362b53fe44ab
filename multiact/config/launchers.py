"""Where a plan is trained: here, on Slurm, or by one of Hydra's launchers, a job for each run."""

from collections.abc import Sequence
from functools import cache, partial

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobStatus
from omegaconf import DictConfig

from multiact.config.adapter.hydra_session import HydraSession, value_or_error
from multiact.runner.runner import Launcher, Runner
from multiact.runner.slurm import Slurm
from multiact.spec.options import Options
from multiact.spec.run import Run
from multiact.worker.messages import Plan, Terms


def launcher_of(session: HydraSession) -> Launcher | None:
    """None stands for the workers of this machine."""
    settings = session.section("hydra.launcher")
    target = settings.pop("_target_")
    if target == "hydra_plugins._multiact.Packed":
        return None
    return Slurm(settings) if target == "hydra_plugins._multiact.Slurm" else _Jobs(session)


def runner_for_this_job(options: Options) -> Runner:
    """Jobs that follow each other in one process share a worker."""
    runner = _lasting_runner(options)
    runner.slot = HydraConfig.get().job.num
    return runner


@cache
def _lasting_runner(options: Options) -> Runner:
    return Runner(options)


class _Jobs:
    def __init__(self, session: HydraSession) -> None:
        self.session = session

    def devices(self, options: Options) -> None:
        return None

    def train(self, plan: Plan, terms: Terms) -> dict[str, str]:
        runs = [run for pack in plan.packs for run in pack.runs]
        launcher = self.session.launcher(partial(_train_job, runs, terms))
        jobs = launcher.launch([[f"++seed={run.seed}"] for run in runs], 0)
        failures: dict[str, str] = {}
        for run, job in zip(runs, jobs, strict=True):
            outcome = value_or_error(job)
            failures |= outcome if job.status == JobStatus.COMPLETED else {run.id: repr(outcome)}
        return failures


def _train_job(runs: Sequence[Run], terms: Terms, _: DictConfig) -> dict[str, str]:
    run = runs[HydraConfig.get().job.num]
    return runner_for_this_job(terms.options).train_share([run], terms)
