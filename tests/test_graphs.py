"""Graphs, and the vector code that is made from them, against autograd."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from kernel_oracle import ANY_FORMULA, site_of
from peoples_activations import TRACEABLE, UNTRACEABLE

from multiact.graphs.checking import never_falls
from multiact.graphs.nodes import TRANSCENDENTAL, Graph, Node, variable
from multiact.graphs.tracing import Untraceable
from multiact.kernels.cpu.activations import activate
from multiact.kernels.cpu.rendering import rendered
from multiact.nn.functions import built
from multiact.nn.graphing import graph_of
from multiact.spec.activation import CATALOGUE, Activation

KINKS = [0, 0.5, 1, 2, 3, 6, 20, 1e4]


def through_kernel(graph, x, learnt=(), length=None):
    """The value, the slope, and the derivative by each learnt number."""
    slope = np.resize(x, (1, 1, 1, 16 * (len(x) // 16 + 1)))
    value = np.empty_like(slope)
    partials = np.empty((1, 1, len(learnt), *slope.shape[2:]), x.dtype)
    code = rendered(graph, x.itemsize, True, length)
    palettes = np.array([[[code.address, 0, len(learnt)]]])
    activate(value, slope, partials, palettes, np.array([[0, 1]]), np.array([learnt], x.dtype), 0)
    return [each.ravel()[: len(x)] for each in (value, slope, *partials[0, 0])]


def through_autograd(function, x, *parameters):
    x = torch.tensor(x)[None].requires_grad_()
    y = function(x)
    gradients = torch.autograd.grad(y.sum(), [x, *parameters], materialize_grads=True)
    return [each.detach().numpy().ravel() for each in (y, *gradients)]


def both_signs(*magnitudes):
    return np.concatenate([*magnitudes, *(-np.asarray(each) for each in magnitudes)])


@pytest.mark.filterwarnings("ignore:Generating overly large repr")
@settings(max_examples=250)
@given(ANY_FORMULA)
def test_random_formulas_agree_with_autograd_wherever_it_is_finite(formula):
    x = both_signs(KINKS, np.geomspace(0.013, 9, 20))
    site = site_of(formula, len(x)).double()  # a unit for each input, so that none is summed
    graph = graph_of(site.activations[0], (1,))
    ours = through_kernel(graph, x, [0.5] * len(graph.partials))
    theirs = through_autograd(site, x, *site.parameters())
    nudged = through_autograd(site, x * (1 + 1e-15), *site.parameters())
    for found, expected, neighbour in zip(ours, theirs, nudged, strict=True):
        finite = np.isfinite(expected) & np.isfinite(theirs[0])
        assert np.isfinite(found[finite]).all()
        # Where the last bit of x decides the result, as in sin(exp(x)), no value is the right one.
        steady = finite & (np.isclose(neighbour, expected, rtol=1e-9) | (np.abs(x) < 4))
        np.testing.assert_allclose(found[steady], expected[steady], rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("operation", TRANSCENDENTAL)
def test_each_operation_is_within_five_ulps_in_float32(operation):
    magnitudes = np.geomspace(1e-36, 3e38, 20_000), np.linspace(0, 90, 60_000), [np.inf, np.nan]
    x = both_signs(*magnitudes).astype(np.float32)
    for exponent in [[0.75], [-2.5], [17.0]] if operation == "pow" else [[]]:
        node = Node(operation, variable("x"), *exponent)
        found, _ = through_kernel(Graph(node, node), x)
        optimised, _ = through_kernel(Graph(node, node), x, length=len(x))
        np.testing.assert_array_equal(optimised, found)
        exact = getattr(torch, operation)(torch.tensor(x).double(), *exponent)
        rounded = exact.float().numpy()
        finite = np.isfinite(rounded) & np.isfinite(x)
        assert np.isfinite(found[np.isfinite(rounded)]).all()
        assert not np.isfinite(found[~np.isfinite(rounded)]).any()
        ulp = np.maximum(np.spacing(np.abs(rounded[finite])), 1e-36)
        assert (np.abs(found[finite] - exact.numpy()[finite]) / ulp).max() <= 5


@pytest.mark.parametrize("name", CATALOGUE)
def test_the_catalogue_from_tiny_to_huge_in_float32(name):
    x = both_signs(KINKS, np.geomspace(1e-20, 1e4, 400)).astype(np.float32)
    activation = Activation.of(name)
    function = built(activation, (1,)).function
    is_module = isinstance(function, torch.nn.Module)
    learnt = [each.item() for each in function.parameters()] if is_module else []
    ours = through_kernel(graph_of(activation, (1,)), x, learnt)
    exact = through_autograd(function.double() if is_module else function, x.astype(float))
    for found, expected in zip(ours, exact, strict=False):
        rounding = 1e-6 * (1 + np.abs(x))  # what float32 loses in x itself
        assert (np.abs(found - expected) <= 1e-5 * np.abs(expected) + rounding).all()


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        *[(entry, True) for entry in ("relu", "tanh", "elu", "softplus", "relu6", "x ^ 3")],
        *[(entry, False) for entry in ("gelu", "abs", "prelu", "x + 2 * sin(x)", "-x")],
    ],
)
def test_whether_pooling_may_come_first_follows_from_the_graph(entry, expected):
    assert never_falls(graph_of(Activation.of(entry), (1,))) == expected


@pytest.mark.parametrize("name", TRACEABLE)
def test_activations_as_people_write_them_have_graphs(name):
    for shape in [(5,), (3, 2, 4)]:
        assert graph_of(Activation.of(f"peoples_activations.{name}"), shape).value.operands


@pytest.mark.parametrize(("name", "reason"), UNTRACEABLE.items())
def test_what_is_no_function_of_one_number_is_refused_with_the_reason(name, reason):
    with pytest.raises(Untraceable, match=reason):
        graph_of(Activation.of(f"peoples_activations.{name}"), (5,))
