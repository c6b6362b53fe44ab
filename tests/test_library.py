import copy
import pickle
import subprocess
import sys

import pytest
import torch
from conftest import DATA, options_for, runs_of, train_here
from torch import nn

from multiact import MultiActivation, load
from multiact.data.sources import load_samples
from multiact.errors import InputError


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_library_loads_neither_hydra_nor_pandas_and_the_collector_no_torch():
    for imports, absent in [
        ("from multiact import *", {"hydra", "omegaconf", "pandas"}),
        (
            "import multiact.commands.collect, multiact.results.outputs, multiact.results.report",
            {"torch"},
        ),
        ("import multiact.commands.conducting", {"torch"}),
    ]:
        code = f"{imports}; import sys; print(*sys.modules)"
        loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
        assert not absent & set(loaded)


@pytest.mark.parametrize("scheme", ["once_triple", "everytime_triple"])
def test_draws_travel_with_state_dict_deepcopy_and_pickle(scheme):
    layer, other, x = MultiActivation(scheme, 50), MultiActivation(scheme, 50), torch.randn(3, 50)
    assert not torch.equal(layer(x), other(x))
    other.load_state_dict(layer.state_dict())
    copies = [other, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))]
    expected = layer(x)
    assert all(torch.equal(each(x), expected) for each in copies)


@pytest.mark.parametrize("scheme", ["once_triple", "everytime_triple"])
def test_dense_convolutional_and_sequence_tensors_get_the_same_units(scheme):
    layer, x = MultiActivation(scheme, 6).eval(), torch.randn(2, 5, 4, 6)
    expected = layer(x.reshape(-1, 6)).view(x.shape)
    torch.testing.assert_close(layer(x.permute(0, 3, 1, 2)), expected.permute(0, 3, 1, 2))
    torch.testing.assert_close(layer(x[0]), expected[0])
    with pytest.raises(InputError, match="pass dim"):
        layer(torch.randn(2, 6, 6))
    with pytest.raises(InputError, match="expected 6 units"):
        layer(torch.randn(2, 7))


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_casts_and_autocast_keep_their_type(mode):
    layer = MultiActivation("everytime_double", 8, palette=["prelu", "tanh"])
    model = getattr(nn.Sequential(nn.Linear(4, 8), layer), mode)()
    with torch.autocast("cpu", torch.bfloat16):
        assert model(torch.randn(2, 4)).dtype == torch.bfloat16
    assert model.to(torch.float64)(torch.randn(2, 4).double()).dtype == torch.float64


@pytest.mark.parametrize("scheme", ["once_triple", "everytime_triple"])
def test_it_compiles_whole_and_once(scheme):
    layer, x = MultiActivation(scheme, 20), torch.randn(3, 20, requires_grad=True)
    compiled = torch.compile(copy.deepcopy(layer), fullgraph=True, backend="aot_eager")
    for stance in ("default", "fail_on_recompile", "fail_on_recompile"):
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(compiled(x), layer(x))


def test_a_learnable_activation_has_its_own_parameter_and_gradient():
    layer = MultiActivation("deterministic_half", 4, palette=["torch.nn.PReLU", "relu"])
    copied = copy.deepcopy(layer)
    copied(-torch.ones(1, 4)).sum().backward()
    assert [parameter.grad.item() for parameter in copied.parameters()] == [-2]
    assert next(layer.parameters()).grad is None


@pytest.mark.parametrize("engine", ["auto", "single"])
def test_a_loaded_model_makes_the_stored_predictions(folder, engine):
    runs = runs_of(
        "scheme=sigmoid,alternate_triple,everytime_triple",
        *(
            "architecture.width=8",
            "architecture.pad_to=10",
            "training.epochs=2",
            "precision=float64",
        ),
    )
    images = torch.from_numpy(load_samples(runs[0].experiment.dataset, DATA).test_inputs)
    for stored in train_here(runs, options_for(folder, save_weights=True, engine=engine)):
        model = load(stored.folder)
        predicted = model(model.preprocess(images)).argmax(1)
        assert predicted.tolist() == stored.test_answers()[0].tolist()
    with pytest.raises(InputError, match="save_weights=true"):
        load(train_here(runs[:1], options_for(folder / "bare"))[0].folder)
