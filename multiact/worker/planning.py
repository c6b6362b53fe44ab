"""Which runs train together.

The rule never looks at a clock or at what is already stored, so the same command always forms the
same packs.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from multiact.data.resident import Data, data_for
from multiact.errors import InputError
from multiact.graphs.checking import never_falls
from multiact.nn.activation import site_key
from multiact.spec import machine
from multiact.spec.activation import is_import_path
from multiact.spec.base import digest
from multiact.spec.grouping import grouped
from multiact.spec.options import Options
from multiact.spec.run import Experiment, Run
from multiact.training.optimizers import optimizer_of
from multiact.training.protocols import expected_epochs
from multiact.worker import devices as hardware
from multiact.worker import preflight
from multiact.worker.choosing import Choice, choose
from multiact.worker.messages import Pack, Plan, Twins
from multiact.worker.preflight import Profile

# Each member holds a lock, and a process may commonly have 1,024 files open.
_MOST_MEMBERS = {"cpu": 128, "cuda": 768}
_BYTES_OF_LIBRARIES = 3 * 2**30


class _Kind(NamedTuple):
    """What the networks that could share a pack have in common."""

    key: str
    choice: Choice
    cost: float
    member_bytes: int


@dataclass
class _Survey:
    """What trying the experiments has shown."""

    options: Options
    device: str
    spare_cores: int
    notes: dict[str | None, None] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    metrics: set[str] = field(default_factory=set)  # that the tasks have
    worker_bytes: int = 0

    def networks(self, runs: Sequence[Run]) -> list[tuple[_Kind, Twins]]:
        """For the runs of one data set."""
        kinds: dict[str, _Kind] = {}
        by_network: dict[str, list[Run]] = defaultdict(list)
        profiles: dict[str, Profile] = {}
        errors = []
        for seeds in grouped(runs, lambda run: run.experiment.id):
            experiment = seeds[0].experiment
            data = data_for(experiment, self.options.data_dir, "cpu")
            preflight.check_data(experiment, data)
            self.metrics.update(metric.name for metric in data.task.metrics)
            model = experiment.digest_without("training")
            try:
                profiles[model] = profiles.get(model) or preflight.profile(seeds[0], data)
            except InputError as error:
                errors.append((experiment, error))
                self.failures |= dict.fromkeys((run.id for run in seeds), str(error))
                continue
            kinds[experiment.id] = self._kind(experiment, profiles[model], data)
            for run, network in zip(seeds, _network_ids(seeds, profiles[model]), strict=True):
                by_network[network].append(run)
        # One broken activation among the user's many fails alone. Any other fault stops the sweep.
        for experiment, cause in errors:
            if len(profiles) < 2 or not any(map(is_import_path, experiment.scheme.entries)):
                raise cause
        everyone = [
            Twins(name, _plainest(alike), tuple(alike)) for name, alike in by_network.items()
        ]
        return [(kinds[twins.trainee.experiment.id], twins) for twins in everyone]

    def _kind(self, experiment: Experiment, profile: Profile, data: Data) -> _Kind:
        training = experiment.training
        choice = choose(experiment, profile, self.options.engine, self.device, self.spare_cores)
        self.notes |= dict.fromkeys((data.note, profile.note, choice.note))
        batch = min(training.batch_size, len(data.train))
        member_bytes = 4 * (4 * profile.parameters + 2 * batch * profile.activations)
        data_bytes = sum(split.inputs.nbytes for split in data.splits.values())
        needed = _BYTES_OF_LIBRARIES + 3 * data_bytes + 2 * member_bytes
        self.worker_bytes = max(self.worker_bytes, needed)
        seconds_per_sample = 3e-11 * profile.multiplications + 1e-6
        epochs = expected_epochs(training, math.ceil(len(data.train) / batch))
        cost = epochs * len(data.train) * seconds_per_sample
        return _Kind(_pack_key(experiment, profile), choice, cost, member_bytes)


def plan(
    runs: Sequence[Run],
    pending: set[str],
    options: Options,
    devices: list[str] | None = None,
    slot: int | None = None,
) -> Plan:
    """Check the runs that are `pending`, and pack them as if the whole sweep were."""
    cores = machine.cores() if devices is None and slot is None else 1
    devices = devices or hardware.local_devices(options)
    if slot is not None:
        devices = [devices[slot % len(devices)]]
    survey = _Survey(options, devices[0], max(1, cores // min(len(devices), len(runs))))
    room = min(hardware.pack_bytes(device) for device in set(devices))
    packs = []
    by_dataset = grouped(runs, lambda run: run.experiment.dataset)
    to_train = [alike for alike in by_dataset if any(run.id in pending for run in alike)]
    for alike in to_train:
        networks = survey.networks(alike)
        fair_share = math.ceil(len(networks) / len(devices))  # so that every worker has a pack
        most = min(fair_share, _MOST_MEMBERS[torch.device(devices[0]).type])
        groups = grouped(networks, lambda pair: (pair[0].key, pair[0].choice))
        for group in sorted(groups, key=lambda group: -group[0][0].cost):
            key, (method, threads, _), cost, member_bytes = group[0][0]
            size = max(1, min(most, room // member_bytes)) if method.engine == "pack" else 1
            for members in _cut([twins for _, twins in group], size):
                packs.append(Pack(members, method, key, cost, threads).keeping(pending))
    metrics = survey.metrics if len(to_train) == len(by_dataset) else set()
    failures = {run_id: error for run_id, error in survey.failures.items() if run_id in pending}
    packs, notes = [pack for pack in packs if pack.members], list(filter(None, survey.notes))
    return Plan(packs, devices, failures, survey.worker_bytes, notes, metrics)


def _pack_key(experiment: Experiment, profile: Profile) -> str:
    """All that members must share: shapes, batches, and the order of the layers."""
    training, is_gated = experiment.training, experiment.scheme.gated
    pools_first = profile.pools_after_sites and all(map(never_falls, profile.graphs))
    batches = training.validation, training.validation_split, training.batch_size, training.steps
    step = training.flip, training.crop, training.label_smoothing, optimizer_of(training).moments
    return digest(
        [experiment.digest_without("scheme", "training"), batches, step, pools_first, is_gated]
    )


def _network_ids(seeds: Sequence[Run], profile: Profile) -> list[str]:
    """For each seed of one experiment, an id that ignores how its activations were arrived at."""
    experiment, scheme = seeds[0].experiment, seeds[0].experiment.scheme
    is_known_by_name = not (scheme.functions or scheme.fingerprint or profile.untraceable)
    learns = any(graph.partials for graph in profile.graphs)
    if not is_known_by_name or learns or any(site.redraws for site in profile.sites):
        return [run.id for run in seeds]
    blocks: list[list[object]] = [[] for _ in seeds]
    for site in profile.sites:
        keys = torch.tensor([site_key(run.seed, site.index) for run in seeds])
        for own, sizes in zip(blocks, site.sizes(keys, torch.tensor(0)).tolist(), strict=True):
            own.append([block for block in zip(site.palette, sizes, strict=True) if block[1]])
    rest = experiment.digest_without("scheme") + ("gated" if scheme.gated else "")
    return [digest([rest, run.seed, own]) for run, own in zip(seeds, blocks, strict=True)]


def _plainest(twins: Sequence[Run]) -> Run:
    return min(twins, key=lambda run: len(run.experiment.scheme.entries))


def _cut(networks: Sequence[Twins], size: int) -> Iterator[tuple[Twins, ...]]:
    """Even packs, in order of seed: members that share a seed share their batches."""
    members = sorted(networks, key=lambda twins: twins.trainee.seed)
    count = math.ceil(len(members) / size)
    for index in range(count):
        yield tuple(members[index * len(members) // count : (index + 1) * len(members) // count])
