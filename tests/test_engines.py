"""The pack against its oracle, plain PyTorch."""

from functools import cache, partial

import numpy as np
import pytest
import simulated_cuda
import torch
from conftest import DATA, runs_of
from hypothesis import given, settings
from kernel_oracle import TAME_FORMULA
from peoples_activations import TRACEABLE
from torch._subclasses import FakeTensorMode

from multiact.data.resident import data_for
from multiact.engines.pack import PackEngine
from multiact.engines.single import SingleEngine
from multiact.models.building import build_model
from multiact.spec.methods import CPU_KERNELS, FUSED, OPERATIONS
from multiact.training.engine import Epoch
from multiact.training.fit import Fit, Member
from multiact.worker import devices

EAGER = OPERATIONS._replace(captured=False)
BACKENDS = [
    pytest.param(("cpu", CPU_KERNELS), id="kernels"),
    pytest.param(("cpu", EAGER), id="operations"),
    pytest.param(("cuda:0", FUSED), id="gpu_kernels", marks=pytest.mark.gpu),
    pytest.param(("cuda:0", OPERATIONS), id="gpu_operations", marks=pytest.mark.gpu),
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

    def wants_news(self):
        return False

    def news(self, members, steps):
        pass


def fitted(runs, engine, device="cpu"):
    devices.set_up(device)
    data = data_for(runs[0].experiment, DATA, device)
    fit = Fit([Member(run) for run in runs], data, engine, Unwatched())
    return {outcome.member.run.id: outcome for outcomes in fit for outcome in outcomes}


@cache
def oracle(run):
    return fitted([run], SingleEngine)[run.id]


def assert_pack_agrees(runs, backend):
    device, method = backend
    return assert_agrees(runs, partial(PackEngine, method=method), device)


def assert_agrees(runs, engine, device="cpu"):
    packed = fitted(runs, engine, device)
    for run in runs:
        ours, theirs = packed[run.id], oracle(run)
        data = data_for(run.experiment, DATA, "cpu")
        initial = build_model(run, data.shape, data.task.outputs).state_dict()
        for name, weight in theirs.member.weights.items():
            if weight.is_floating_point():
                # A pack holds nothing that training leaves as it was.
                found = ours.member.weights.get(name, initial[name].double())
                torch.testing.assert_close(found, weight, atol=1e-8, rtol=0, msg=f"{run} {name}")
        np.testing.assert_allclose(ours.member.history, theirs.member.history, rtol=1e-6, atol=1e-9)
        assert ours.scores == pytest.approx(theirs.scores, rel=1e-6)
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
    runs = runs_of(*SMALL, *CONV, *optimizer, "scheme=glob([vanilla,*_double,*_triple,*_half])")
    assert len(runs) == 13
    assert_pack_agrees(runs, backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "overrides",
    [
        (*CONV, "scheme=everytime_triple", "scheme.at_eval=sample,mean", "seed=1,2"),
        (*CONV, "scheme=once_triple", "scheme.palette=[abs,selu,abs],[gelu,sine]"),
        (*CONV, "scheme=everytime_triple,once_triple", "scheme.palette=[prelu,acon_c,relu]"),
        (*CONV, "scheme=relu,swish", "scheme.lr_factor=3", "architecture.init=matched"),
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
    ids=[
        "evaluation",
        "palettes",
        "learnt",
        "matched",
        "adamw",
        "decay",
        "schedules",
        "augmented",
        "norm_dropout",
    ],
)
def test_members_may_differ_and_still_train_alike(overrides, backend):
    assert_pack_agrees(runs_of(*SMALL, *overrides), backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_activations_as_people_write_them_share_a_pack_and_train_alike(backend):
    # This one rounds to float32 on the way, which a graph does not.
    names = [name for name in TRACEABLE if name != "in_float32"]
    if backend == ("cpu", EAGER):  # which computes every member's activation for all members
        names = names[::-4]
    schemes = "scheme=" + ",".join(f"peoples_activations.{name}" for name in names)
    recipe = ("training.epochs=1", "training.batch_size=400", "training.weight_decay=0.01")
    assert_pack_agrees(runs_of(*SMALL, *CONV, *recipe, schemes), backend)


@settings(max_examples=12)
@given(TAME_FORMULA)
def test_random_formulas_train_alike(formula):
    learnt = ("scheme.args.a=0.5", "scheme.learn=[a]", "scheme.learn_per=site,unit")
    recipe = ("training.epochs=1", "training.batch_size=400", "training.optimizer=sgd")
    runs = runs_of(*SMALL, *CONV, *recipe, f"scheme={formula} + a * x", *learnt)
    assert_pack_agrees(runs, ("cpu", CPU_KERNELS))


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_ladder_agrees_with_members_changing_rung_at_different_epochs(backend):
    ladder = ("training=ladder", "training.patience=1", "training.rungs=3", "training.epochs=30")
    runs = runs_of(
        *SMALL, *ladder, "architecture.width=9", "scheme=abs,everytime_double", "seed=0,1"
    )
    histories = [each.member.history for each in assert_pack_agrees(runs, backend).values()]
    assert len({sum(epoch[0] == 0.01 for epoch in history) for history in histories}) > 1
    assert len({len(history) for history in histories}) > 1


@pytest.mark.parametrize("scaling", ["symmetric", "standard"])
def test_skipping_a_background_changes_only_rounding(folder, scaling):
    random = np.random.default_rng(0)
    ink = random.integers(256, size=(170, 7, 9), dtype=np.uint8) * (
        random.random((170, 7, 9)) < 0.2
    )
    np.savez("paper.npz", x_train=255 - ink, y_train=np.arange(170) % 3)
    data = ("dataset=npz", "dataset.path=paper.npz", f"architecture.scaling={scaling}")
    runs = runs_of(*SMALL, *data, "architecture.width=150", "seed=0,1", "training.clip=1")
    engine = PackEngine(runs, data_for(runs[0].experiment, DATA, "cpu"))
    assert engine.network.sole_reader_of_inputs().background is not None
    assert_pack_agrees(runs, ("cpu", CPU_KERNELS))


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
    outcomes = fitted([wild, sound], partial(PackEngine, method=backend[1]), backend[0])
    assert outcomes[wild.id].diverged
    assert outcomes[wild.id].scores["test_accuracy"] == 10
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
    ours = fitted([run], partial(PackEngine, method=backend[1]), backend[0])[run.id]
    assert ours.scores["test_accuracy"] == pytest.approx(oracle(run).scores["test_accuracy"], abs=1)
    assert ours.member.history[-1][1] == pytest.approx(oracle(run).member.history[-1][1], rel=0.02)


def test_the_packed_step_needs_no_value_on_the_host():
    runs = runs_of(*SMALL, *NORMED, "scheme=everytime_triple,abs", "seed=0,1")
    engine = PackEngine(runs, data_for(runs[0].experiment, DATA, "cpu"), EAGER)
    engine.begin(Epoch(0, np.full((4, 20), 0.01), np.zeros(4, int)))
    # Fake tensors have shapes but no values: `.item()` or a data-dependent shape would raise.
    with FakeTensorMode(allow_non_fake_inputs=True), simulated_cuda.Recorded() as recorded:
        engine.train_step(0)
    assert len(recorded.calls) > 50
    tags = {tag for func, *_ in recorded.calls for tag in func.tags}
    assert not tags & {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


@pytest.mark.parametrize(
    "overrides", [(*NORMED, "training.optimizer=sgd"), CONV], ids=["sgd", "adam"]
)
def test_replayed_graphs_see_new_draws_batches_masks_and_rates(monkeypatch, overrides):
    simulated_cuda.install(monkeypatch)
    varied = ("scheme=everytime_triple", "scheme.at_eval=sample,mean", "training.epochs=1,2")
    runs = runs_of(*SMALL, *overrides, *varied, "training.schedule=cosine")
    assert_pack_agrees(runs, ("cpu", OPERATIONS))
