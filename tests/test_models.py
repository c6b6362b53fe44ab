"""Users' modules in packs, and our own architectures."""

import pytest
import torch
from conftest import DATA, options_for, runs_of, train_here
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from peoples_models import ODDITIES, STEPS, RandomGraph, Tutorial
from test_engines import BACKENDS, assert_pack_agrees

from multiact import convert, load
from multiact.data.sources import load_samples
from multiact.engines.blueprint import traced
from multiact.engines.layers import Unpackable
from multiact.models.building import build_model
from multiact.nn.activation import sites_of
from multiact.spec.methods import CPU_KERNELS

BRIEF = (
    "precision=float64",
    "training.lr=0.01",
    "training.steps=5",
    "training.batch_size=400",
    "training.optimizer=sgd",
)
LISTED = ("architecture.width=null", "architecture.depth=null")


def own(name, *others):
    return "architecture=custom", f"architecture._target_=peoples_models.{name}", *others


def graph_of(steps):
    listed = ",".join(f"[{name},{first},{second}]" for name, first, second in steps)
    return own(RandomGraph.__name__, f"architecture.steps=[{listed}]")


def parameters_of(*overrides, shape=(3, 32, 32)):
    model = build_model(runs_of(*overrides)[0], shape, 10)
    return sum(each.numel() for each in model.parameters()), len(sites_of(model))


@settings(max_examples=8, phases=[Phase.generate])
@given(st.lists(st.tuples(st.sampled_from(list(STEPS)), *[st.integers(0, 3)] * 2), max_size=5))
def test_random_graphs_train_alike_under_both_engines(steps):
    runs = runs_of(*BRIEF, *graph_of(steps), "scheme=relu,everytime_triple")
    assert_pack_agrees(runs, ("cpu", CPU_KERNELS))


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_step_at_once_with_clipping(backend):
    steps = [(name, index % 3, index % 2) for index, name in enumerate(STEPS)]
    schemes = ("scheme=swish,once_triple", "training.clip=0.5", "training.momentum=0.9")
    assert_pack_agrees(runs_of(*BRIEF, *graph_of(steps), *schemes), backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "overrides",
    [
        ("architecture=resnet20", "scheme=relu,abs", "training.steps=2", "training.batch_size=20"),
        ("architecture.width=9", "architecture.depth=2", "scheme=swiglu,reglu"),
        (
            *LISTED,
            "architecture.layers=[{conv:{channels:8,kernel:3}},layer_norm,site,"
            "{conv:{channels:9,kernel:3}},batch_norm,site,{max_pool:2},global_avg_pool,"
            "{residual:[{dense:7},layer_norm,site]},{dense:classes}]",
            *("seed=0,1", "training.batch_size=99"),
        ),
        (
            *("architecture.width=9", "training.optimizer=adamw", "training.beta2=0.9,0.99"),
            *("training.warmup=2", "training.schedule=cosine", "training.clip=null,0.1"),
        ),
    ],
    ids=["resnet20", "gated", "layers", "recipe"],
)
def test_our_layers_and_recipes_train_alike(overrides, backend):
    assert_pack_agrees(runs_of(*BRIEF, *overrides), backend)


@pytest.mark.parametrize("odd", ODDITIES)
def test_what_is_not_known_is_never_guessed_at(odd):
    model = convert(Tutorial(odd), "abs", example_input=torch.randn(2, 1, 8, 8))
    with pytest.raises(Unpackable, match=ODDITIES[odd][1]):
        traced(model, (1, 8, 8))


def test_the_log_lists_the_sites_and_names_what_cannot_be_packed(multiact):
    finished = multiact(*own("Tutorial", "architecture.odd=null,unknown"), "training.epochs=1")
    assert finished.status == 0, finished.err
    assert finished.err.count("0: relu at Tutorial, in Tutorial.forward, 4 units") == 1
    assert finished.err.count("Using engine=single where Tutorial uses cumsum") == 1


def test_a_packed_module_loads_with_its_shared_layers(folder):
    runs = runs_of(*BRIEF, *graph_of([("wide", 0, 0), ("norm", 0, 0)]), "scheme=prelu")
    (record,) = train_here(runs, options_for(folder, engine="pack", save_weights=True))
    model = load(record.folder)
    images = torch.from_numpy(load_samples(runs[0].experiment.dataset, DATA).test_inputs)
    assert model(model.preprocess(images)).argmax(1).tolist() == record.test_answers()[0].tolist()


def test_a_model_that_version_0_1_converted_wrongly_gets_new_ids(folder):
    (folder / "mine.py").write_text(
        "from torch.nn import *\n"
        "def net(): return Sequential(Flatten(), Linear(64, 5), ReLU(), Tanh(), Linear(5, 10))"
    )
    (run,) = runs_of("architecture=custom", "architecture._target_=mine.net")
    assert run.id != "af4fd952ea316786"  # which is what version 0.1 gave it


def test_the_new_architectures_have_their_sizes():
    assert parameters_of("architecture=resnet20") == (272_474, 19)
    assert parameters_of("architecture=transformer") == (809_098, 4)


@pytest.mark.parametrize(
    ("architecture", "nearest"),
    [("architecture=mlp", 3100), ("architecture=cnn", 200), ("architecture=transformer", 800)],
)
def test_a_gated_network_has_as_many_parameters(architecture, nearest):
    plain, sites = parameters_of(architecture)
    for scheme in (["scheme=geglu"], ["scheme=x * sin(x)", "scheme.gated=true"]):
        gated, gated_sites = parameters_of(architecture, *scheme)
        assert abs(gated - plain) < nearest
        assert gated_sites == sites


def test_steps_end_a_run_within_an_epoch_after_a_warm_up(folder):
    recipe = ("training.steps=15", "training.warmup=4", "architecture=transformer", "scheme=swiglu")
    (record,) = train_here(runs_of(*recipe, "architecture.width=8"), options_for(folder))
    assert record.history().rates.tolist() == [1e-3 / 4, 1e-3]
    assert record.history().losses == pytest.approx([2.3, 2.3], abs=0.2)
