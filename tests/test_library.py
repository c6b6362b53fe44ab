import copy
import pickle
import subprocess
import sys

import pytest
import torch
from conftest import DATA, options_for, runs_of, train_here
from torch import nn
from torch.nn import functional
from torchvision import models

from multiact import MultiActivation, convert, load
from multiact.data.sources import load_samples
from multiact.errors import InputError
from multiact.nn.models import sites_of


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


class Functional(nn.Module):
    """Functions, in-place calls, control flow, a gate and an output non-linearity."""

    def __init__(self):
        super().__init__()
        self.conv, self.gate = nn.Conv2d(3, 5, 3), nn.Conv2d(5, 5, 1)
        self.hidden, self.last = nn.Linear(5, 7), nn.Linear(7, 2)

    def forward(self, x):
        x = functional.relu(self.conv(x))
        x = x * torch.sigmoid(self.gate(x.mean((2, 3), keepdim=True))).expand_as(x)
        x = self.hidden(x.flatten(2).transpose(1, 2))
        if x.sum() < float("inf"):
            x.relu_()
        return self.last(functional.dropout(x.mean(1), 0.5, self.training)).sigmoid()


@pytest.mark.parametrize(
    ("build", "own", "sites"),
    [
        (models.resnet18, "relu", 17),
        (models.resnet50, "relu", 49),
        (models.vgg11, "relu", 10),
        (models.mobilenet_v2, "relu6", 35),
        (models.efficientnet_b0, "silu", 49),
        (Functional, "relu", 2),
    ],
)
def test_converting_with_the_models_own_activation_changes_no_output(build, own, sites):
    model, x = build(), torch.randn(2, 3, 32, 32)
    same, mixed = (convert(model, name, example_input=x) for name in (own, "once_triple"))
    assert len(sites_of(same)) == sites
    assert not sites_of(model)
    for training in (False, True):
        outputs = []
        for each in (model, same, mixed):
            torch.manual_seed(0)
            outputs.append(each.train(training)(x))
        assert torch.equal(outputs[0], outputs[1])
        assert not torch.equal(outputs[0], outputs[2])
    outputs[2].sum().backward()
    assert all(parameter.grad is not None for parameter in mixed.parameters())


def test_sites_find_their_units_on_either_axis():
    converted = convert(Functional(), "abs", example_input=torch.randn(1, 3, 6, 6))
    assert [(site.rule.units, site.dim) for site in sites_of(converted)] == [(5, 1), (7, 2)]
    assert converted(torch.randn(4, 3, 9, 8)).shape == (4, 2)


def test_a_module_shared_with_the_output_stays_there():
    tanh = nn.Tanh()
    model = nn.Sequential(nn.Linear(2, 3), tanh, nn.Linear(3, 2), tanh)
    x = torch.randn(5, 2)
    assert torch.equal(
        convert(model, "abs", example_input=x)(x), model[2](model[0](x).abs()).tanh()
    )


def test_an_in_place_module_whose_result_is_dropped_still_acts():
    class Dropping(nn.Sequential):
        def forward(self, x):
            hidden = self[0](x)
            self[1](hidden)
            return self[2](hidden)

    model, x = Dropping(nn.Linear(2, 3), nn.ReLU(True), nn.Linear(3, 2)), torch.randn(5, 2)
    assert torch.equal(convert(model, "abs", example_input=x)(x), model[2](model[0](x).abs()))


@pytest.mark.parametrize("activation", ["relu", nn.ReLU()])
def test_a_transformers_fast_path_does_not_skip_its_site(activation):
    model = nn.TransformerEncoderLayer(8, 2, 16, 0, activation, batch_first=True).eval()
    x = torch.randn(2, 16, 8)
    converted = convert(model, "abs", example_input=x)
    with torch.no_grad():
        assert not torch.allclose(converted(x), model(x), atol=1e-3)
    assert [(site.rule.units, site.dim) for site in sites_of(converted)] == [(16, 2)]


def test_a_converted_model_compiles():
    x = torch.randn(2, 3, 32, 32)
    model = convert(models.resnet18(), "once_triple", example_input=x).eval()
    torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="eager")(x), model(x))


def test_no_site_is_an_error():
    with pytest.raises(InputError, match="no site"):
        convert(nn.Sequential(nn.Linear(2, 1), nn.Sigmoid()), "abs", example_input=torch.ones(1, 2))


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
