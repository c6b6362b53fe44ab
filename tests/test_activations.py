"""A user's activation, from the command line and from Python."""

import math

import pandas as pd
import peoples_activations
import pytest
import torch
from conftest import TINY, forget_users_files, options_for, runs_of, train_here
from torch import nn

from multiact import InputError, MultiActivation, convert, load
from multiact.models.building import build_model
from multiact.nn.activation import sites_of
from multiact.spec.activation import CATALOGUE

SWISH = ("scheme=x*sigmoid(beta*x)", "scheme.args.beta=1", "scheme.learn=[beta]")


def learnt_by(folder, *overrides, engine="auto"):
    """For each run, the parameters of its sites."""
    options = options_for(folder / engine, save_weights=True, engine=engine)
    models = [load(record.folder) for record in train_here(runs_of(*TINY, *overrides), options)]
    return [[p.detach() for s in sites_of(model) for p in s.parameters()] for model in models]


@pytest.mark.draws
def test_a_formula_and_a_path_stand_beside_names_with_verdicts(multiact, folder):
    schemes = 'scheme=relu,gelu,"x * tanh(exp(x))",leaky_relu(x, 0.2),peoples_activations.Swish'
    finished = multiact(schemes, "seed=0,1,2", *TINY, "name=t")
    assert finished.status == 0, finished.err
    summary = pd.read_csv("outputs/t/summary.csv")
    assert {"x * tanh(exp(x))", "leaky_relu(x, 0.2)"} < set(summary.scheme)
    assert summary.verdict.notna().sum() == 5
    assert set(pd.read_csv("outputs/t/runs.csv").engine) == {"pack"}
    figures = {path.name.partition("-")[0] for path in folder.glob("outputs/t/figures/*")}
    assert {"shapes", "learnt_shapes", "costs"} < figures


def test_arguments_reach_only_the_schemes_that_take_them_and_can_be_tuned(multiact):
    schemes = ("scheme=relu,gelu,peoples_activations.snake", "scheme.label=mine")
    tuned = ("scheme.args.a=0.5,1,2", "sweep.tune=[scheme.args.a]")
    assert multiact(*schemes, *tuned, *TINY, "name=t").status == 0
    runs = pd.read_csv("outputs/t/runs.csv")
    assert runs.scheme.value_counts().to_dict() == {"relu": 1, "gelu": 1, "mine": 3}
    assert runs.test_loss.nunique() == 5
    assert pd.read_csv("outputs/t/summary.csv").selected.sum() == 3


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["scheme=x * sigmod(x)"], "Did you mean 'sigmoid'"),
        (["scheme=x * beta"], "set scheme.args.beta"),
        (["scheme=__import__('os').getcwd() + x"], "not allowed"),
        (["scheme=torch.sin(x)"], "write sin(...)"),
        (["scheme=" + "+".join("x" * 300)], "the limit is 200"),
        (["scheme=2 + 3"], "does not use x"),
        (["scheme=relu,gelu", "scheme.args.beta=2"], "no activation of this sweep takes beta"),
        ([*SWISH[:2], "scheme.learn=[gamma]"], "no formula of this sweep has gamma"),
        (["scheme=elu(x, a)", "scheme.args.a=1", "scheme.learn=[a]"], "cannot be learnt"),
        (["scheme=relu,gelu", "scheme.activation=my.Act"], "write scheme=relu,gelu,my.Act"),
        (["scheme=absent.Act", "dry_run=true"], "cannot import absent.Act"),
        (["scheme=log(x)", "architecture.init=matched"], "no gain for log(x)"),
    ],
)
def test_a_slip_is_named_before_training(multiact, folder, overrides, said):
    finished = multiact(*overrides)
    assert finished.status == 2
    assert said in finished.err
    assert not list(folder.iterdir())


def test_one_odd_member_of_a_library_stops_no_other(multiact, folder):
    (folder / "odd.py").write_text(
        "from torch import nn\n"
        "class Needy(nn.Module):\n    def __init__(self, dim): pass\n"
        "def halving(x): return x[:, ::2]\n"
    )
    odd = "odd.Needy,odd.halving,peoples_activations.noisy"
    finished = multiact(f"scheme=relu,peoples_activations.telu,{odd}", *TINY, "name=t")
    assert finished.status == 1
    assert finished.err.count("peoples_activations.noisy is random") == 1
    runs = pd.read_csv("outputs/t/runs.csv").set_index("scheme")
    assert runs.engine.dropna().to_dict() == {
        "relu": "pack",
        "peoples_activations.telu": "pack",
        "peoples_activations.noisy": "single",
    }


@pytest.mark.parametrize("engine", ["pack", "single"])
def test_each_site_and_run_gets_its_own_copy_of_an_instance(folder, engine):
    shared = ("scheme=peoples_activations.an_instance", "architecture.depth=2")
    _, second = learnt_by(folder, *shared, "seed=0,1", engine=engine)
    (alone,) = learnt_by(folder / "alone", *shared, "seed=1", engine=engine)
    assert second == alone
    assert second[0] != second[1]
    assert peoples_activations.an_instance.weight.item() == pytest.approx(0.2)


@pytest.mark.parametrize("name", ["MadeOnTheFirstPass", "Lazy", "PerUnit"])
def test_parameters_that_need_the_size_of_the_site_are_trained(folder, name):
    (run,) = runs_of(*TINY, f"scheme=peoples_activations.{name}")
    (before,) = sites_of(build_model(run, (1, 8, 8), 10))[0].parameters()
    ((after,),) = learnt_by(folder, f"scheme=peoples_activations.{name}")
    assert after.shape == (8,)
    assert (after != before).all()


@pytest.mark.parametrize("engine", ["pack", "single"])
def test_an_activations_parameters_get_their_own_rate_and_no_decay(folder, engine):
    # No input reaches the branch that has the parameter, so only decay could move it.
    idle = ("scheme=where(x > -1e9, x, a * x)", "scheme.args.a=0.25", "scheme.learn=[a]")
    assert learnt_by(folder, *idle, "training.weight_decay=0.1", engine=engine) == [[0.25]]
    rates = ("scheme.lr_factor=0,1,10", "scheme.learn_per=unit")
    moved = [(b - 1).abs().sum() for (b,) in learnt_by(folder, *SWISH, *rates, engine=engine)]
    assert 0 == moved[0] < 5 * moved[1] < moved[2]


def test_the_id_follows_the_function_and_not_its_spelling(folder):
    def id_of(source, name="act"):
        (folder / "mine.py").write_text(f"import torch\n{source}")
        forget_users_files(folder)
        return runs_of(f"scheme=mine.{name}")[0].id

    first = id_of("def act(x): return x * torch.sin(2 * x)")
    assert id_of("# A comment.\ndef wave(z):\n    return z * (2 * z).sin()", "wave") == first
    assert id_of("def act(x): return x * torch.sin(2.001 * x) ") != first
    assert id_of("def act(x): return x * torch.sin(2 * x).detach()") != first
    noisy = "def act(x): return x + torch.rand_like(x)"
    assert id_of(noisy) != id_of(noisy + " / 2")

    renamed = ("scheme=x * sigmoid(b * x)", "scheme.args.b=1", "scheme.learn=[b]", "scheme.label=s")
    assert runs_of(*SWISH)[0].id == runs_of(*renamed)[0].id == runs_of("scheme=swish")[0].id
    assert runs_of(*SWISH)[0].id != runs_of(*SWISH[:2])[0].id


def test_the_catalogue_has_forty_with_sources_and_gives_way_to_the_users_file(folder):
    assert sum(each.source[-4:].isdigit() for each in CATALOGUE.values()) >= 40
    (folder / "mine/scheme").mkdir(parents=True)
    (folder / "mine/scheme/snake.yaml").write_text("rule: once\npalette: [sine, identity]")
    assert runs_of("--config-dir", "mine", "scheme=snake")[0].experiment.scheme.rule == "once"


@pytest.mark.parametrize(
    "architecture",
    [("architecture.depth=8",), ("architecture=lenet_tiny",), ("architecture=resnet18",)],
)
def test_under_matched_weights_an_activations_scale_changes_nothing(architecture):
    runs = runs_of(*architecture, "architecture.init=matched", "scheme=relu,3 * relu(x)")
    x = torch.randn(4, 1, 32, 32, generator=torch.Generator().manual_seed(0))
    plain, tripled = (build_model(run, (1, 32, 32), 10).eval()(x) for run in runs)
    if architecture == ("architecture=resnet18",):  # whose shortcuts pass by every layer
        assert plain.isfinite().all()
        assert not torch.equal(plain, tripled)
    else:
        torch.testing.assert_close(plain, tripled, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("scheme", ["relu", "tanh", "sigmoid", "abs", "once_triple"])
def test_matched_weights_keep_the_size_of_a_signal(scheme):
    (run,) = runs_of("architecture.init=matched", "architecture.depth=6", f"scheme={scheme}")
    model = build_model(run, (50,), 10)
    x = torch.randn(200, 50, generator=torch.Generator().manual_seed(0))
    assert model[:-2](x).square().mean().sqrt().item() == pytest.approx(1, abs=0.25)
    if scheme == "relu":
        assert model[3].weight.std().item() == pytest.approx(math.sqrt(2 / 1000), rel=0.01)


@pytest.mark.parametrize(
    ("given", "settings"),
    [
        (peoples_activations.Swish, {"args": {"beta": 2}}),
        (peoples_activations.Swish(2), {}),
        (lambda x: x * torch.sigmoid(2 * x), {}),
        ("x * sigmoid(b * x)", {"args": {"b": 2}, "learn": ["b"], "learn_per": "unit"}),
        ("deterministic_half", {"palette": ["x * sigmoid(2 * x)", peoples_activations.Swish(2)]}),
    ],
)
def test_the_library_takes_the_same_things(given, settings):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2)), torch.randn(3, 4)
    torch.testing.assert_close(MultiActivation(given, 4, **settings)(x), x * torch.sigmoid(2 * x))
    expected = model[2](model[0](x) * torch.sigmoid(2 * model[0](x)))
    torch.testing.assert_close(convert(model, given, example_input=x, **settings)(x), expected)


def test_the_library_refuses_an_argument_that_nothing_takes():
    with pytest.raises(InputError, match="Did you mean 'beta'"):
        MultiActivation(peoples_activations.Swish, 4, args={"betta": 2})
    with pytest.raises(InputError, match="neither text"):
        MultiActivation(3, 4)


def test_a_formula_compiles_whole():
    layer, x = MultiActivation("smu", 4), torch.randn(3, 4)
    torch.testing.assert_close(torch.compile(layer, fullgraph=True, backend="eager")(x), layer(x))


def test_the_cost_of_a_step_does_not_depend_on_the_engine(folder):
    runs = runs_of("training.epochs=1", "scheme=relu,smu")
    relu, smu = train_here(runs, options_for(folder, engine="pack"))
    assert 0 < relu.portrait().seconds_per_step < smu.portrait().seconds_per_step
    again = train_here(runs, options_for(folder / "single", engine="single"))[1]
    assert again.portrait().seconds_per_step == smu.portrait().seconds_per_step
    assert smu.portrait().curves["smu"].learnt["0"] != smu.portrait().curves["smu"].value
