"""The pack against its oracle, plain PyTorch."""

from functools import cache, partial

import numpy as np
import pytest
import simulated_cuda
import torch
from conftest import DATA, runs_of
from torch._subclasses import FakeTensorMode

from multiact.data.resident import data_for
from multiact.engines.cuda_graph import Replayed
from multiact.engines.pack import PackEngine
from multiact.engines.single import SingleEngine
from multiact.training.engine import Epoch
from multiact.training.fit import Fit, Member

BACKENDS = [
    pytest.param(("cpu", True), id="kernels"),
    pytest.param(("cpu", False), id="autograd"),
    pytest.param(("cuda:0", False), id="cuda_graph", marks=pytest.mark.gpu),
]
CONV = (
    "architecture.width=null",
    "architecture.depth=null",
    "architecture.layers=[{conv:{channels:4,kernel:3,padding:same}},site,{max_pool:2},"
    "{conv:{channels:5,kernel:2}},site,{avg_pool:2},flatten,{dense:9},site,{dense:classes}]",
)
NORMED = (
    *CONV[:2],
    "architecture.layers=[{dropout:0.1},{conv:{channels:3,kernel:3,stride:2}},batch_norm,site,"
    "flatten,{dense:9},batch_norm,site,{dropout:0.3},{dense:classes}]",
)
SMALL = ("precision=float64", "training.epochs=2", "training.batch_size=50", "training.lr=0.01")


class Unwatched:
    def wants_checkpoint(self):
        return False

    def epoch_done(self, members):
        pass


def fitted(runs, engine, device="cpu"):
    data = data_for(runs[0].experiment, DATA, device)
    outcomes = Fit([Member(run) for run in runs], data, engine, Unwatched())
    return {outcome.member.run.id: outcome for outcome in outcomes}


@cache
def oracle(run):
    return fitted([run], SingleEngine)[run.id]


def assert_pack_agrees(runs, backend):
    device, kernels = backend
    return assert_agrees(runs, partial(PackEngine, kernels=kernels), device)


def assert_agrees(runs, engine, device="cpu"):
    packed = fitted(runs, engine, device)
    for run in runs:
        ours, theirs = packed[run.id], oracle(run)
        for name, weight in theirs.member.weights.items():
            if weight.is_floating_point():
                found = ours.member.weights[name]
                torch.testing.assert_close(found, weight, atol=1e-8, rtol=0, msg=f"{run} {name}")
        np.testing.assert_allclose(ours.member.history, theirs.member.history, rtol=1e-6, atol=1e-9)
        assert ours.accuracies == theirs.accuracies
    return packed


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "optimizer",
    [
        ("training.optimizer=sgd",),
        ("training.optimizer=sgd", "training.momentum=0.9"),
        ("training.optimizer=adam",),
    ],
    ids=["sgd", "momentum", "adam"],
)
def test_every_scheme_trains_alike_under_both_engines(optimizer, backend):
    runs = runs_of(*SMALL, *CONV, *optimizer, "scheme=glob([*_*,vanilla],exclude=leaky_relu)")
    assert len(runs) == 13
    assert_pack_agrees(runs, backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "settings",
    [
        (*CONV, "scheme=everytime_triple", "scheme.at_eval=sample,mean", "seed=1,2"),
        (*CONV, "scheme=once_triple", "scheme.palette=[abs,selu,abs],[gelu,sine]"),
        ("architecture.width=9", "training.optimizer=adam,adamw", "training.weight_decay=0,0.1"),
        ("architecture.width=9", "training.optimizer=sgd", "training.weight_decay=0.1"),
        ("architecture.width=9", "training.schedule=cosine,one_cycle", "training.epochs=1,3"),
        (
            *CONV,
            "training.label_smoothing=0.1",
            "training.flip=true",
            "training.crop=1",
            "seed=1,2",
        ),
        (*NORMED, "scheme=tanh,once_triple", "training.optimizer=sgd", "seed=1,2"),
    ],
    ids=["evaluation", "palettes", "adamw", "decay", "schedules", "augmented", "norm_dropout"],
)
def test_members_may_differ_and_still_train_alike(settings, backend):
    assert_pack_agrees(runs_of(*SMALL, *settings), backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_ladder_agrees_with_members_changing_rung_at_different_epochs(backend):
    ladder = ("training=ladder", "training.patience=1", "training.rungs=3", "training.epochs=30")
    runs = runs_of(
        *SMALL, *ladder, "architecture.width=9", "scheme=abs,everytime_double", "seed=0,1"
    )
    histories = [each.member.history for each in assert_pack_agrees(runs, backend).values()]
    assert len({sum(epoch[0] == 0.01 for epoch in history) for history in histories}) > 1
    assert len({len(history) for history in histories}) > 1


def test_finished_members_leave_the_engine():
    sizes = []

    def engine(runs, data):
        sizes.append(len(runs))
        return PackEngine(runs, data)

    fitted(runs_of("architecture.width=4", "training.epochs=1,2,3"), engine)
    assert sizes == [3, 1, 2, 1, 1]  # the odd ones out evaluate those that have finished


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_member_that_goes_nan_changes_no_other(backend):
    sound, wild = runs_of(*SMALL, *CONV, "training.optimizer=sgd", "training.lr=0.01,1e200")
    outcomes = fitted([wild, sound], partial(PackEngine, kernels=backend[1]), backend[0])
    assert outcomes[wild.id].diverged
    assert outcomes[wild.id].accuracies["test"] == 10
    assert not outcomes[sound.id].diverged
    torch.testing.assert_close(
        outcomes[sound.id].member.weights["0.weight"], oracle(sound).member.weights["0.weight"]
    )


def test_on_the_cpu_a_run_is_the_same_to_the_bit_in_any_pack():
    runs = runs_of(*CONV, "scheme=everytime_triple,tanh", "seed=0,1", "training.epochs=1")
    together, alone = (fitted(some, PackEngine)[runs[1].id] for some in (runs, runs[1:2]))
    torch.testing.assert_close(together.member.weights, alone.member.weights, atol=0, rtol=0)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_lower_precisions_learn_as_plain_pytorch_does(precision, backend):
    (run,) = runs_of(f"precision={precision}", "architecture.width=300", "scheme=once_triple")
    ours = fitted([run], partial(PackEngine, kernels=backend[1]), backend[0])[run.id]
    assert ours.accuracies["test"] == pytest.approx(oracle(run).accuracies["test"], abs=1)
    assert ours.member.history[-1][1] == pytest.approx(oracle(run).member.history[-1][1], rel=0.02)


def test_the_packed_step_needs_no_value_on_the_host():
    runs = runs_of(*SMALL, *NORMED, "scheme=everytime_triple,abs", "seed=0,1")
    engine = PackEngine(runs, data_for(runs[0].experiment, DATA, "cpu"), kernels=False)
    engine.begin(Epoch(0, np.full((4, 20), 0.01), np.zeros(4, int)))
    # Fake tensors have shapes but no values: `.item()` or a data-dependent shape would raise.
    with FakeTensorMode(allow_non_fake_inputs=True), simulated_cuda.Recorded() as recorded:
        engine.train_step(0)
    assert len(recorded.calls) > 50
    tags = {tag for func, *_ in recorded.calls for tag in func.tags}
    assert not tags & {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


@pytest.mark.parametrize(
    "settings", [(*NORMED, "training.optimizer=sgd"), CONV], ids=["sgd", "adam"]
)
def test_replayed_graphs_see_new_draws_batches_masks_and_rates(monkeypatch, settings):
    def engine(runs, data):
        pack = PackEngine(runs, data, kernels=False)
        pack.learn, pack.infer = Replayed(pack.learn), Replayed(pack.infer)
        return pack

    simulated_cuda.install(monkeypatch)
    varied = ("scheme=everytime_triple", "scheme.at_eval=sample,mean", "training.epochs=1,2")
    runs = runs_of(*SMALL, *settings, *varied, "training.schedule=cosine")
    assert_agrees(runs, engine)
