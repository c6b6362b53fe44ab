"""Which runs train together. The rule never looks at a clock or at what is already stored, so the
same command always forms the same packs."""

import logging
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

import joblib
import torch

from multiact.data.resident import data_for
from multiact.engines.network import MONOTONE
from multiact.engines.pack import moments_kept
from multiact.grouping import grouped
from multiact.kernels.cpu.activations import COMPILED
from multiact.launch import preflight
from multiact.launch.choosing import Choice, choose, foreign_activations
from multiact.launch.devices import local_devices
from multiact.launch.packs import Pack, Plan, Twins
from multiact.launch.preflight import Profile
from multiact.nn.activation import site_key
from multiact.spec.base import digest
from multiact.spec.options import Options
from multiact.spec.run import Experiment, Run
from multiact.training.protocols import expected_epochs

log = logging.getLogger(__name__)

_MOST_MEMBERS = 128
# On the CPU a pack saves overhead only while its working set stays in the cache.
_PACK_BYTES = {"cpu": 4 * 2**20, "cuda": 8 * 2**30}


@dataclass
class _Group:
    """Networks that could share a pack."""

    choice: Choice
    cost: float
    member_bytes: int
    networks: dict[str, list[Run]] = field(default_factory=lambda: defaultdict(list))


def plan(
    runs: Sequence[Run], pending: set[str], options: Options, devices: list[str] | None = None
) -> Plan:
    """Check the runs that are `pending`, and pack them as if the whole sweep were."""
    cores = joblib.cpu_count() if devices is None else 1
    devices = devices or local_devices(options)
    kind = torch.device(devices[0]).type
    spare = max(1, cores // min(len(devices), len(runs)))
    packs = []
    for alike in grouped(runs, lambda run: run.experiment.dataset):
        if any(run.id in pending for run in alike):
            groups = _groups(alike, options, kind == "cpu", spare)
            # Enough packs to keep every worker busy.
            fair_share = -(-sum(len(group.networks) for group in groups) // len(devices))
            for group in sorted(groups, key=lambda group: -group.cost):
                engine, threads, _ = group.choice
                size = min(_MOST_MEMBERS, fair_share, _PACK_BYTES[kind] // group.member_bytes)
                for members in _cut(group, max(1, size) if engine == "pack" else 1):
                    packs.append(Pack(members, engine, group.cost, threads).keeping(pending))
    return Plan([pack for pack in packs if pack.members], devices)


def _groups(runs: Sequence[Run], options: Options, on_cpu: bool, spare: int) -> list[_Group]:
    groups: dict[Hashable, _Group] = {}
    profiles: dict[str, Profile] = {}
    notes: dict[str | None, None] = {}
    for seeds in grouped(runs, lambda run: run.experiment.id):
        experiment, training = seeds[0].experiment, seeds[0].experiment.training
        data = data_for(experiment, options.data_dir, "cpu")
        preflight.check_data(experiment, data)
        model = experiment.digest_without("training")
        profile = profiles[model] = profiles.get(model) or preflight.profile(seeds[0], data)
        batch = min(training.batch_size, len(data.train))
        choice = choose(experiment, profile, options.engine, on_cpu, spare)
        notes |= dict.fromkeys((data.note, choice.note))
        seconds_per_sample = 3e-11 * profile.multiplications + 1e-6
        group = groups.setdefault(
            (choice, _pack_key(experiment)),
            _Group(
                choice,
                cost=expected_epochs(training) * len(data.train) * seconds_per_sample,
                member_bytes=4 * (4 * profile.parameters + 2 * batch * profile.activations),
            ),
        )
        for run, network in zip(seeds, _network_ids(seeds, profile), strict=True):
            group.networks[network].append(run)
    for note in filter(None, notes):
        log.info(note)
    return list(groups.values())


def _pack_key(experiment: Experiment) -> Hashable:
    """All that members must share: shapes, batches, and which code path their step takes."""
    training, activations = experiment.training, experiment.scheme.activations
    return (
        experiment.digest_without("scheme", "training"),
        (training.validation, training.validation_split, training.batch_size),
        (training.flip, training.crop, training.label_smoothing, moments_kept(training)),
        any(layer.kind == "max_pool" for layer in experiment.architecture.layers)
        and activations <= MONOTONE,
        activations <= set(COMPILED),
    )


def _network_ids(seeds: Sequence[Run], profile: Profile) -> list[str]:
    """For each seed of one experiment, an id that ignores how its activations were arrived at."""
    experiment = seeds[0].experiment
    if foreign_activations(experiment) or any(site.redraws for site in profile.sites):
        return [run.id for run in seeds]
    blocks: list[list[object]] = [[] for _ in seeds]
    for site in profile.sites:
        keys = torch.tensor([site_key(run.seed, site.index) for run in seeds])
        for mine, sizes in zip(blocks, site.sizes(keys, torch.tensor(0)).tolist(), strict=True):
            mine.append([block for block in zip(site.palette, sizes, strict=True) if block[1]])
    rest = experiment.digest_without("scheme")
    return [digest([rest, run.seed, mine]) for run, mine in zip(seeds, blocks, strict=True)]


def _cut(group: _Group, size: int) -> Iterator[tuple[Twins, ...]]:
    """Even packs, in order of seed: members that share a seed share their batches."""
    members = [Twins(network, tuple(runs)) for network, runs in group.networks.items()]
    members.sort(key=lambda twins: twins.runs[0].seed)
    count = -(-len(members) // size)
    for index in range(count):
        yield tuple(members[index * len(members) // count : (index + 1) * len(members) // count])
