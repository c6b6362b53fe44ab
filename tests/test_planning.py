"""Which runs train together, where, and by which method."""

import os
from unittest.mock import patch

import pytest
import torch
from conftest import TINY, options_for, runs_of

from multiact.errors import InputError
from multiact.spec import machine
from multiact.worker.devices import local_devices
from multiact.worker.messages import UNKNOWN_GPU
from multiact.worker.planning import plan


def packs_of(runs, options, devices=None):
    return plan(runs, {run.id for run in runs}, options, devices).packs


def test_identical_networks_train_once(folder):
    runs = runs_of("sweep=paper", "dataset=digits", "training=default", "seed=0")[:15]
    twins = [each for pack in packs_of(runs, options_for(folder)) for each in pack.members]
    names = [{run.experiment.scheme.name for run in each.runs} for each in twins]
    assert (len(runs), len(names)) == (15, 11)
    assert any(each >= {"sigmoid", "alternate_double", "alternate_triple"} for each in names)


def test_a_resumed_sweep_keeps_its_packs(folder):
    runs, options = runs_of(*TINY, "seed=range(9)"), options_for(folder, workers=3)
    assert plan(runs, {run.id for run in runs[3:]}, options).packs == packs_of(runs, options)[1:]


def test_a_gpu_takes_hundreds_of_members_in_one_pack(folder):
    runs = runs_of(*TINY, "seed=range(300)")
    assert len(packs_of(runs, options_for(folder), [UNKNOWN_GPU])) == 1


@pytest.mark.parametrize(("channels", "engine"), [(16, "pack"), (300, "single")])
def test_wide_convolutions_are_left_to_pytorch_on_the_cpu(folder, channels, engine):
    block = f"{{conv:{{channels:{channels},kernel:3}}}},site"
    layers = f"architecture.layers=[{block},{block},flatten,{{dense:classes}}]"
    runs = runs_of("architecture=cnn", layers)
    for device, expected in [("cpu", engine), (UNKNOWN_GPU, "pack")]:
        (pack,) = packs_of(runs, options_for(folder), [device])
        assert pack.method.engine == expected


def test_devices(folder, monkeypatch):
    def devices(gpus, **changes):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        return local_devices(options_for(folder, **{"workers": None} | changes))

    monkeypatch.setattr("multiact.worker.devices._trouble_with", lambda *_: None)
    assert devices(3, device="auto") == ["cuda:0", "cuda:1", "cuda:2"]
    assert devices(3, device="cuda:1", workers=2) == ["cuda:1", "cuda:1"]
    assert set(devices(3, device="cpu")) == set(devices(0, device="auto")) == {"cpu"}
    with pytest.raises(InputError, match="only cuda:0"):
        devices(1, device="cuda:1")
    with pytest.raises(InputError, match="sees no GPU"):
        devices(0, device="cuda")
    if hasattr(os, "sched_getaffinity"):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
        assert devices(0, device="auto") == ["cpu"]


def test_a_limit_on_a_cgroup_above_ours_is_respected(folder, monkeypatch):
    (folder / "job/step").mkdir(parents=True)
    (folder / "job/step/memory.max").write_text("max\n")
    (folder / "job/memory.max").write_text(f"{5 * 2**30}\n")
    (folder / "memberships").write_text("0::/job/step\n")
    monkeypatch.setattr(machine, "_CGROUPS", folder)
    monkeypatch.setattr(machine, "_MEMBERSHIPS", folder / "memberships")
    with patch("joblib.cpu_count", return_value=64):
        assert local_devices(options_for(folder, workers=None)) == ["cpu"] * 3


def test_a_gpu_that_is_counted_but_cannot_be_used(multiact, monkeypatch):
    def too_old(*_):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", too_old)
    insisting, choosing = multiact(*TINY, "device=cuda"), multiact(*TINY)
    assert (insisting.status, choosing.status) == (2, 0)
    assert "too old" in insisting.err
    assert "too old), so training uses the CPU" in choosing.err


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("architecture.pad_to=100000", "4096"),
        ("architecture.width=1000000 architecture.depth=2", "the limit is 1,000,000,000"),
        (
            "architecture.layers=[{repeat:{times:depth,layers:[{repeat:{times:depth,layers:"
            "[{repeat:{times:depth,layers:[{dense:width}]}}]}}]}}] architecture.depth=10000",
            "more than 10,000 layers",
        ),
    ],
)
def test_what_could_never_fit_is_refused(multiact, overrides, said):
    finished = multiact(*overrides.split())
    assert finished.status == 2
    assert said in finished.err
