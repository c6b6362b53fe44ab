"""With a fault injected at each level, a sweep ends with the right numbers and one note."""

import errno
from pathlib import Path
from unittest.mock import patch

import pytest
import simulated_cuda
import torch
from conftest import TINY, options_for, runs_of, train_here, written_at
from numba.core.caching import IndexDataCacheFile

from multiact.disk import locks
from multiact.engines import autograd_backend
from multiact.engines.pack import PackEngine
from multiact.engines.single import SingleEngine
from multiact.errors import StoreError
from multiact.kernels.cpu import compiling
from multiact.spec.methods import FUSED, OPERATIONS
from multiact.worker import devices, trainer

SWEEP = (
    *("dataset=cross", "scheme=swish,once_triple", "precision=float64"),
    *("training.epochs=2", "training.batch_size=200"),
)
DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]


@pytest.fixture
def outcome(folder, monkeypatch, caplog):
    """Trains, starting from `method`. Returns the method that stored the runs, and the notes."""

    def train(method, device):
        runs = runs_of(*SWEEP)
        expected = train_here(runs, options_for(folder / "plain", engine="single"))
        if device == "cpu":
            simulated_cuda.install(monkeypatch)
        monkeypatch.setattr(devices, "fastest_method", lambda _: method)
        monkeypatch.setattr(trainer, "_trusted", set())
        records = train_here(runs, options_for(folder, device=device))
        for ours, theirs in zip(records, expected, strict=True):
            assert ours.result.scores == pytest.approx(theirs.result.scores, rel=1e-9)
        (used,) = {record.result.method for record in records}
        return used, [note for note in caplog.messages if note.startswith("Stepping down")]

    return train


def fused_on(device):
    """A simulated graph cannot record a kernel that is interpreted."""
    pytest.importorskip("triton")
    if device == "cpu" and torch.cuda.is_available():
        pytest.skip("Triton is not interpreting")
    return FUSED._replace(captured=device != "cpu")


@pytest.mark.parametrize("device", DEVICES)
def test_with_no_fault_the_fused_kernels_pass_their_check(outcome, device):
    assert outcome(fused_on(device), device) == (str(fused_on(device)), [])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("kernel", "changed", "said"),
    [
        ("products.multiply", 0, "the loss differs"),
        ("activations.apply_slopes", 0, "the gradient of layer"),
        ("updates.update", 2, "the update differs"),
    ],
)
def test_a_wrong_kernel(outcome, monkeypatch, device, kernel, changed, said):
    method, path = fused_on(device), f"multiact.kernels.gpu.{kernel}"
    module, name = path.rsplit(".", 1)
    right = getattr(pytest.importorskip(module), name)

    def wrong(*arguments, **keywords):
        right(*arguments, **keywords)
        arguments[changed].mul_(1.001)

    monkeypatch.setattr(path, wrong)
    used, (note,) = outcome(method, device)
    assert used == str(method._replace(backend="pytorch"))
    assert said in note


@pytest.mark.parametrize("device", DEVICES)
def test_a_failed_compile(outcome, device):
    method = fused_on(device)
    with patch("multiact.kernels.gpu.products.launch", side_effect=RuntimeError("no ptxas")):
        used, (note,) = outcome(method, device)
    assert used == str(method._replace(backend="pytorch"))
    assert note.endswith("RuntimeError: no ptxas")


@pytest.mark.parametrize("device", DEVICES)
def test_a_failed_capture(outcome, monkeypatch, device):
    def refuse(*_, **__):
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(simulated_cuda, "capturing", refuse)
    monkeypatch.setattr(torch.cuda, "graph", refuse)
    used, (note,) = outcome(OPERATIONS, device)
    assert used == "PyTorch operations, eager"
    assert "not permitted" in note


@pytest.mark.parametrize("device", DEVICES)
def test_when_nothing_else_is_right_plain_pytorch_trains(outcome, monkeypatch, device):
    monkeypatch.setattr(autograd_backend, "by_shares", lambda x, *_: x)
    used, notes = outcome(OPERATIONS, device)
    assert (used, len(notes)) == ("plain PyTorch", 2)


def test_a_pack_that_runs_out_of_memory_is_split(folder):
    sizes = []

    def small_device(runs, *others):
        sizes.append(len(runs))
        if len(runs) > 2:
            raise torch.OutOfMemoryError
        return PackEngine(runs, *others)

    runs = runs_of(*TINY, "seed=range(5)")
    with patch.object(trainer, "PackEngine", small_device):
        split = train_here(runs, options_for(folder))
    assert sizes == [5, 3, 2, 1, 2]
    whole = train_here(runs, options_for(folder / "whole"))
    assert [run.result.scores for run in split] == [run.result.scores for run in whole]


def test_a_full_disk_or_a_failed_rerun_costs_no_stored_run(folder):
    runs, options = runs_of(*TINY, "seed=0,1"), options_for(folder, engine="single")
    train_here(runs[:1], options)
    before, rerun = written_at(folder), options.model_copy(update={"rerun": True})
    full = OSError(errno.ENOSPC, "No space left on device")
    with (
        patch.object(Path, "write_bytes", side_effect=full),
        pytest.raises(StoreError, match="space"),
    ):
        train_here(runs, rerun)
    with patch.object(SingleEngine, "train_step", side_effect=RuntimeError):
        assert train_here(runs[:1], rerun)[0].failed
    assert written_at(folder) == before
    assert not any(run.failed for run in train_here(runs, options))


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_with_no_locks_gets_a_message(folder, monkeypatch, code):
    def flock(*_):
        raise OSError(code, "no locks here")

    monkeypatch.setattr("fcntl.flock", flock)
    with pytest.raises(StoreError, match="cannot lock files"), locks.locked(folder, ["a"]):
        pass


def test_a_truncated_or_unwritable_kernel_cache_stops_nothing(folder, monkeypatch):
    def doubled(x):
        return 2 * x

    monkeypatch.setattr(compiling, "_CACHE", folder)
    assert compiling.kernel(doubled)(1) == 2
    for suffix in ("nbc", "nbi"):
        (file,) = folder.rglob(f"*.{suffix}")
        file.write_bytes(file.read_bytes()[:50])
        assert compiling.kernel(doubled)(2) == 4
    monkeypatch.setattr(compiling, "_CACHE", folder / "other")
    with patch.object(IndexDataCacheFile, "save", side_effect=PermissionError):
        assert compiling.kernel(doubled)(3) == 6
