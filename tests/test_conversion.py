"""`convert` on models as people write them."""

import copy
import inspect
import logging
import math
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from multiact import InputError, MultiActivation, convert
from multiact.nn.activation import sites_of

X = torch.randn(5, 4, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Around(nn.Module):
    """Three layers, which `body` joins."""

    def __init__(self, body):
        super().__init__()
        self.a, self.b, self.last = nn.Linear(4, 6), nn.Linear(4, 6), nn.Linear(6, 2)
        self.body, self.act, self.beta = body, nn.ReLU(inplace=True), nn.Parameter(torch.ones(6))

    def forward(self, x):
        return self.last(self.body(self, self.a(x), self.b(x)))


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class OwnSwish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        return gradient * x.sigmoid() * (1 + x * (1 - x.sigmoid()))


def masked(x):
    y = x.clone()
    y[x < 0] = 0.1 * x[x < 0]
    return y


def assert_same(ours, theirs, x=X):
    outputs = [model(x) for model in (ours, theirs)]
    torch.testing.assert_close(*outputs)
    for model, output in zip((ours, theirs), outputs, strict=True):
        model.zero_grad()
        output.square().sum().backward()
    for name, parameter in theirs.named_parameters():
        torch.testing.assert_close(ours.get_parameter(name).grad, parameter.grad)


SPELLINGS = [
    lambda x: x * torch.tanh(F.softplus(x)),
    lambda x: x * torch.sigmoid(1.702 * x),
    lambda x: 0.5 * x * (1 + torch.erf(x / math.sqrt(2))),
    lambda x: 1.7159 * torch.tanh(2 * x / 3),
    lambda x: F.relu(x) ** 2,
    lambda x: x * F.relu6(x + 3) / 6,
    lambda x: torch.where(x > 0, x, 0.1 * x),
    lambda x: torch.max(x, torch.zeros_like(x)),
    lambda x: x.mul_(2).clamp_(min=0),
    lambda x: F.gelu(x.double()).type_as(x),
    lambda x: x.abs(),
    lambda x: torch.sin(30 * x),
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_whole_function_is_the_site_inline_too(spelling):
    model = Around(lambda _, a, b: spelling(a) + b)
    expected = copy.deepcopy(model)
    expected.body = lambda _, a, b: a.tanh() + b
    assert_same(convert(model, "tanh", example_input=X), expected)


@pytest.mark.parametrize("spelling", [*SPELLINGS, OwnSwish.apply, masked])
def test_a_module_of_any_spelling_is_replaced(spelling):
    model = nn.Sequential(nn.Linear(4, 6), Lambda(spelling), nn.Linear(6, 2))
    converted = convert(model, "tanh", example_input=X)
    assert isinstance(converted[1], MultiActivation)
    assert_same(converted, nn.Sequential(model[0], nn.Tanh(), model[2]))


def by_hand_norm(x):
    return (x - x.mean(1, True)) / ((x - x.mean(1, True)).pow(2).mean(1, True) + 1e-5).sqrt()


def dropping_the_result(model, a, b):
    model.act(a)
    F.relu_(b)
    return a + b


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda m, a, b: F.silu(a) * b, lambda m, a, b: a.sin() * b),
        (lambda m, a, b: a * a.sigmoid() * b, lambda m, a, b: a.sin() * b),
        (lambda m, a, b: F.relu(a) * b.sigmoid(), lambda m, a, b: a.sin() * b.sigmoid()),
        (
            lambda m, a, b: F.relu(a) * (F.relu6(b + 3) / 6),
            lambda m, a, b: a.sin() * F.hardsigmoid(b),
        ),
        (lambda m, a, b: 2 * m.act(a / 3) + b, lambda m, a, b: a.sin() + b),
        (lambda m, a, b: a * torch.sigmoid(m.beta * a), lambda m, a, b: a.sin()),
        (lambda m, a, b: F.relu(a + m.beta) * m.beta, lambda m, a, b: (a + m.beta).sin() * m.beta),
        (lambda m, a, b: F.relu(by_hand_norm(a)), lambda m, a, b: by_hand_norm(a).sin()),
        (lambda m, a, b: F.relu(a) * (0.5 * b).exp(), lambda m, a, b: a.sin() * (0.5 * b).exp()),
        (lambda m, a, b: F.relu(a) + b - F.relu(-a), lambda m, a, b: a.sin() + b - (-a).sin()),
        (dropping_the_result, lambda m, a, b: a.sin() + b.sin()),
    ],
    ids=[
        *("gated_unit", "spelt_out_gated_unit", "gate", "spelt_out_gate", "factors", "learnt"),
        *("bias_and_scale", "norm", "spread", "both_signs", "in_place"),
    ],
)
def test_what_is_a_site_and_what_stays(body, expected):
    model = Around(body)
    oracle = copy.deepcopy(model)
    oracle.body = expected
    assert_same(convert(model, "sine", example_input=X), oracle)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (lambda m, a, b: OwnSwish.apply(a), "in forward.*lies in an autograd.Function"),
        (lambda m, a, b: masked(a), "at Around, in masked .* through a mask"),
        (lambda m, a, b: (a + 9).log() + F.relu(b), "the log at Around.* not finite"),
        (lambda m, a, b: a + b, "no site"),
    ],
)
def test_what_cannot_be_told_is_refused_with_its_place(body, said):
    with pytest.raises(InputError, match=said.replace("in forward", "in OwnSwish.forward")):
        convert(Around(body), "abs", example_input=X)


class Functional(nn.Module):
    """Functions, control flow, a gate, an output non-linearity, and methods of its own."""

    def __init__(self):
        super().__init__()
        self.conv, self.gate = nn.Conv2d(3, 5, 3), nn.Conv2d(5, 5, 1)
        self.hidden, self.last = nn.Linear(5, 7), nn.Linear(7, 2)

    def features(self, x):
        return F.relu(self.conv(x))

    def forward(self, x, scale=1.0):
        x = self.features(x)
        x = x * torch.sigmoid(self.gate(x.mean((2, 3), keepdim=True))).expand_as(x)
        x = self.hidden(x.flatten(2).transpose(1, 2))
        if scale > 0:
            x.relu_()
        else:
            x = F.elu(x)
        return self.last(F.dropout(x.mean(1), 0.5, self.training)).sigmoid()


@pytest.mark.parametrize("scheme", ["abs", "once_triple", "swish"])
def test_a_converted_model_keeps_its_class_methods_and_checkpoints(scheme, caplog):
    model, x = Functional().eval(), torch.randn(2, 3, 6, 6)
    with caplog.at_level(logging.INFO, "multiact"):
        converted = convert(model, scheme, example_input={"x": x, "scale": 2.0})
    assert "0: relu at Functional, in Functional.features, 5 units" in caplog.text
    assert [(site.rule.units, site.dim) for site in sites_of(converted)] == [(5, 1), (7, 2)]
    assert type(converted) is Functional
    assert inspect.signature(converted.forward) == inspect.signature(model.forward)
    assert torch.equal(converted.features(x), sites_of(converted)[0](model.conv(x)))

    converted.load_state_dict(model.state_dict())
    if scheme == "abs":
        assert converted.state_dict().keys() == model.state_dict().keys()
    larger = torch.randn(4, 3, 9, 8)
    for twin in (copy.deepcopy(converted), pickle.loads(pickle.dumps(converted))):
        assert torch.equal(twin(larger), converted.forward(x=larger))
    with pytest.raises(RuntimeError, match="other activations"):
        converted(x, scale=0)


class Checkpointed(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(6))
        self.reentrant, self.act = reentrant, nn.ReLU()

    def forward(self, x):
        def pair(index, h):
            return self.act(self.layers[index + 1](F.relu(self.layers[index](h))))

        x = self.layers[0](x)
        for index in (1, 3):
            if self.reentrant is None or not self.training:
                x = pair(index, x)
            else:
                x = checkpoint(pair, index, x, use_reentrant=self.reentrant)
        return self.layers[5](x)


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("scheme", ["tanh", "everytime_triple"])
def test_checkpointing_changes_no_gradient(scheme, reentrant):
    plain = Checkpointed(None)
    saving = Checkpointed(reentrant)
    saving.load_state_dict(plain.state_dict())
    models = [convert(each, scheme, example_input=X, seed=0) for each in (saving, plain)]
    assert len(sites_of(models[0])) == 4
    for _ in range(3):
        for model in models:  # two passes before one backward, as in contrastive training
            (model(X) * model(2 * X)).sum().backward()
        torch.testing.assert_close(*([each.grad for each in m.parameters()] for m in models))


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_weight_norm_is_no_obstacle():
    model = nn.Sequential(nn.utils.weight_norm(nn.Linear(4, 6)), nn.ReLU(), nn.Linear(6, 2))
    assert torch.equal(convert(model, "abs", example_input=X)(X), model[2](model[0](X).abs()))


def test_a_module_shared_with_the_output_stays_there():
    tanh = nn.Tanh()
    model = nn.Sequential(nn.Linear(4, 3), tanh, nn.Linear(3, 2), tanh)
    expected = model[2](model[0](X).abs()).tanh()
    assert torch.equal(convert(model, "abs", example_input=X)(X), expected)


@pytest.mark.parametrize("activation", ["relu", nn.ReLU()])
def test_a_transformers_fast_path_does_not_skip_its_site(activation):
    model = nn.TransformerEncoderLayer(8, 2, 16, 0, activation, batch_first=True).eval()
    x = torch.randn(2, 16, 8)
    converted = convert(model, "abs", example_input=x)
    with torch.no_grad():
        assert not torch.allclose(converted(x), model(x), atol=1e-3)
    assert [(site.rule.units, site.dim) for site in sites_of(converted)] == [(16, 2)]


def test_a_model_that_calls_functions_stays_converted_under_compile():
    converted = convert(Around(lambda _, a, b: F.relu(a) + b), "abs", example_input=X)
    assert torch.equal(torch.compile(converted, backend="eager")(X), converted(X))
