from collections import Counter
from itertools import combinations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from multiact import MultiActivation
from multiact.errors import InputError
from multiact.nn.mixing import by_shares
from multiact.nn.rules import SiteRule
from multiact.spec.scheme import Scheme
from multiact.spec.streams import stream_key


def draws(name, units, passes=1, seed=0, site=0, **changes):
    rule = SiteRule.of(Scheme.named(name, **changes), units, site)
    return rule.sizes(torch.tensor(stream_key(seed, "scheme")), torch.arange(passes)).tolist()


def test_deterministic_blocks_give_the_remainder_to_the_first():
    assert draws("deterministic_triple", 8) == [[3, 3, 2]]
    x = torch.linspace(-2, 2, 5)[None]
    expected = torch.cat([x[:, :3].sigmoid(), x[:, 3:].tanh()], 1)
    assert torch.equal(MultiActivation("deterministic_half", 5)(x), expected)


def test_alternate_walks_the_palette_by_site():
    walked = [draws("alternate_triple", 4, site=site)[0] for site in range(4)]
    assert walked == [[4, 0, 0], [0, 4, 0], [0, 0, 4], [4, 0, 0]]


@pytest.mark.parametrize("kind", ["triple", "double", "layerwise_triple", "layerwise_double"])
def test_everytime_draws_change_at_each_pass_and_once_draws_never(kind):
    x = torch.randn(2, 1000, generator=torch.Generator().manual_seed(0))
    once, everytime = (MultiActivation(f"{w}_{kind}", 1000, seed=1) for w in ("once", "everytime"))
    assert all(torch.equal(once(x), once(x)) for _ in range(20))
    changes = sum(not torch.equal(everytime(x), everytime(x)) for _ in range(40))
    assert changes >= (12 if "layerwise" in kind else 40)


@pytest.mark.parametrize("over", ["passes", "seeds"])
def test_cut_points_are_uniform_over_all_distinct_choices(over):
    palette = ["relu", "tanh", "abs", "sigmoid"]
    if over == "passes":
        sizes = draws("everytime_triple", 7, 4000, palette=palette)
    else:
        rule = SiteRule.of(Scheme.named("once_triple", palette=palette), 7, 0)
        keys = torch.tensor([stream_key(seed, "scheme") for seed in range(4000)])
        sizes = rule.sizes(keys, torch.tensor(0)).tolist()
    seen = Counter(tuple(torch.tensor(each).cumsum(0)[:-1].tolist()) for each in sizes)
    assert set(seen) == set(combinations(range(1, 7), 3))
    assert chisquare(list(seen.values())).pvalue > 0.001


def test_layerwise_draws_are_uniform_and_independent_of_the_last():
    chosen = [each.index(5) for each in draws("everytime_layerwise_triple", 5, 9000)]
    pairs = Counter(zip(chosen[::2], chosen[1::2], strict=True))
    assert len(pairs) == 9
    assert chisquare(list(pairs.values())).pvalue > 0.001


@given(st.integers(1, 40), st.integers(1, 6), st.sampled_from(["deterministic", "everytime"]))
def test_any_palette_covers_every_unit_and_a_narrow_site_takes_its_start(units, length, rule):
    palette = ["relu", "tanh", "abs", "sigmoid", "selu", "gelu"][:length]
    assert SiteRule.of(Scheme(name="", rule=rule, palette=palette), units, 0).palette == tuple(
        palette[:units]
    )
    for sizes in draws(f"{rule}_triple", units, 5, palette=palette):
        assert sum(sizes) == units
        assert min(sizes) >= 1


@pytest.mark.parametrize("name", ["everytime_triple", "everytime_layerwise_triple"])
def test_mean_evaluation_is_the_average_of_the_draws(name):
    layer, x = MultiActivation(name, 6, seed=0).double(), torch.linspace(-2, 2, 6).double()[None]
    average = torch.stack([layer(x) for _ in range(6000)]).mean(0)
    assert torch.equal(layer.eval()(x), layer(x))
    torch.testing.assert_close(layer(x), average, atol=0.03, rtol=0)


def test_sampled_evaluation_draws_for_each_batch_and_repeats_itself():
    layer, x = MultiActivation("everytime_triple", 99, at_eval="sample"), torch.ones(1, 99)
    first, second = [layer.eval()(x), layer(x)], [layer.eval()(x), layer(x)]
    assert not torch.equal(*first)
    assert torch.equal(torch.cat(first), torch.cat(second))


def test_an_unused_activation_that_overflows_leaves_the_gradient_alone():
    x = torch.tensor([1000.0, 1.0], requires_grad=True)
    by_shares(x, [torch.relu, torch.exp], torch.eye(2).unbind()).sum().backward()
    assert x.grad.tolist() == pytest.approx([1, torch.e])


def test_misspelt_names_are_refused_with_the_choices():
    with pytest.raises(InputError, match="Did you mean 'once_triple'"):
        MultiActivation("once_tripel", 4)
    with pytest.raises(InputError, match="unknown activation 'tahn'"):
        MultiActivation("once_triple", 4, palette=["relu", "tahn"])
