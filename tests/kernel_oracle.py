"""Holding a backend's kernels to PyTorch's own operations, and random formulas to try them on."""

import torch
from hypothesis import strategies as st
from torch import nn

from multiact import MultiActivation
from multiact.engines.blueprint import traced
from multiact.engines.network import Network
from multiact.nn.activation import sites_of
from multiact.spec.formula import FUNCTIONS

TOLERANCES = {torch.float32: 2e-4, torch.float64: 1e-10, torch.bfloat16: 2e-2}
LEARNT = {"args": {"a": 0.5}, "learn": ["a"], "learn_per": "unit"}


def formulas(functions, symbols, most_leaves):
    """In `x`, and perhaps in `a`."""

    def grown(parts):
        return st.one_of(
            st.builds("{}({})".format, st.sampled_from(functions), parts),
            st.builds("({} {} {})".format, parts, st.sampled_from(symbols), parts),
            st.builds("{}({}, {})".format, st.sampled_from(["max", "min"]), parts, parts),
            st.builds("where({} > {}, {}, {})".format, parts, parts, parts, parts),
        )

    leaves = st.sampled_from(["x", "x", "x", "a", "1", "2", "-0.5"])
    return st.recursive(leaves, grown, max_leaves=most_leaves).map("x * 0.25 + {}".format)


UNARY = [name for name, function in FUNCTIONS.items() if function.operands == 1]
ANY_FORMULA = formulas(UNARY, ["+", "-", "*", "/", "**"], most_leaves=6)
_WILD = {"log", "log1p", "sqrt", "tan", "exp", "expm1", "sinh", "cosh"}
TAME_FORMULA = formulas([name for name in UNARY if name not in _WILD], list("+-*"), most_leaves=4)


def site_of(formula, units):
    settings = LEARNT if "a" in formula.translate(str.maketrans("(),", "   ")).split() else {}
    return MultiActivation(formula, units, dim=1, **settings)


def agrees_with_pytorch(backend_of, layers, shape, count, dtype, device="cpu"):
    """`layers` makes a fresh list for each of two members. A site is added after them."""
    torch.manual_seed(0)
    tolerance, precision = TOLERANCES[dtype], str(dtype).removeprefix("torch.")
    dtype = torch.float32 if dtype == torch.bfloat16 else dtype
    models = [_with_a_site(layers(), shape).to(dtype) for _ in range(2)]
    network = Network(
        traced(models[0], shape), models, torch.zeros((), dtype=dtype, device=device), precision
    )
    backend, sources = backend_of(network, count + 3), torch.arange(2, device=device)
    for size in (count + 3, count):  # a short batch after a full one must find nothing stale
        x = torch.randn(2, size, *shape, dtype=dtype)
        outputs = backend.forward(x.to(device), sources).cpu().clone()
        slope = torch.randn_like(outputs)
        backend.backward(slope.to(device, copy=True))
    network.sum_shared_gradients()

    for member, model in enumerate(models):
        expected = model(x[member])
        expected.backward(slope[member])
        torch.testing.assert_close(outputs[member], expected, atol=tolerance, rtol=tolerance)
        for name, found in network.read(network.gradients, member).items():
            wanted = model.get_parameter(name).grad
            wanted = torch.zeros_like(found) if wanted is None else wanted
            scale = tolerance * max(1, float(wanted.abs().max()))
            torch.testing.assert_close(found, wanted, atol=scale, rtol=0)


def _with_a_site(layers, shape):
    model = nn.Sequential(*layers)
    if not sites_of(model):
        model.append(MultiActivation("identity", model(torch.randn(2, *shape)).shape[1], dim=1))
    return model
