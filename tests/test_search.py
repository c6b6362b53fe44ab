"""sweep=search."""

import runpy
import shlex

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import runs_of, written_at

from multiact import MultiActivation
from multiact.commands import collect, store
from multiact.models.building import build_model
from multiact.nn.activation import sites_of
from multiact.runs.searches import Ledger
from multiact.search import evolution, terms
from multiact.search.candidates import Candidate
from multiact.search.formulas import Formulas
from multiact.search.standings import Standings
from multiact.spec.activation import CATALOGUE
from multiact.spec.search import Search
from multiact.tasks.metrics import RMSE
from multiact.worker.marking import mark_of

X = np.random.default_rng(0).normal(size=(500, 2))
# Three units fit this exactly if they square, and with no activation that has a name.
Y = X[:, 0] * X[:, 1] + 0.5 * X[:, 0]
SEARCH = (
    *("sweep=search", "dataset=npz", "dataset.path=d.npz", "scheme=relu,tanh", "name=s"),
    *("architecture.width=3", "training.epochs=12", "training.lr=0.1", "search.finalists=1"),
)
FORMULAS = (*SEARCH, "search.candidates=24", "search.operations=[*,add,abs,sin]", "search.size=2")


@pytest.fixture(autouse=True)
def small(folder, monkeypatch):
    monkeypatch.setattr(evolution, "CATALOGUE", ["elu"])
    save(Y[300:])


def save(test_labels):
    np.savez("d.npz", x_train=X[:300], y_train=Y[:300], x_test=X[300:], y_test=test_labels)


def formulas(**settings):
    return Formulas(Search(**settings), lambda texts: list(map(mark_of, texts)))


def function_of(formula):
    return mark_of(formula).function


def test_formulas_that_are_no_use_or_the_same_are_known_before_training():
    useless = ["x - x", "2 * x + 1", "sqrt(x)", "1 / x", "exp(exp(x))", "sign(x)", "asinh(sinh(x))"]
    assert [mark_of(each) for each in useless] == [None] * len(useless)
    assert function_of("max(x, -x)") == function_of("abs(x)") != function_of("abs(x) + 0.001")
    assert function_of("x * sigmoid(x)") == function_of("silu(x)")


def test_a_formula_keeps_its_shape_when_it_is_scaled_turned_or_slightly_bent():
    kin = ["x * abs(x)", "-3 * x * abs(x)", "softsign(-2 * x) * square(x)", "tanh(x) * square(x)"]
    others = ["relu(x)", "relu(-x)", "gelu(x)", "elu(x)", "x * x"]
    shapes = [each.shape for each in formulas(start=[*kin, *others]).starts]
    assert shapes == [0, 0, 0, 0, 1, 1, 2, 3, 4]


def test_one_shape_cannot_take_every_place_among_the_leaders():
    standings = Standings()
    for place, shape in enumerate([0, 0, 0, 0, 0, 1, 1, None, None]):
        standings.add(Candidate(str(place), 1, None, {}, shape), [place])
    for most, places in (4, "01235678"), (1, "0578"):
        leaders = standings.leaders(9, RMSE, standings.means, of_a_shape=most)
        assert [each.name for each in leaders] == list(places)


def test_a_candidates_formula_and_its_pytorch_code_are_one_function():
    random, x = np.random.default_rng(0), torch.linspace(-3, 3, 20, dtype=torch.float64)[:, None]
    space = formulas(start=["catalogue", "(x > 0) * -x ^ 2"], size=8)
    candidates = list(space.starts)
    assert len(candidates) == len(CATALOGUE) - 1
    for candidate in candidates[:]:
        candidates += [space.drawn(random), space.bred(random, candidate, candidates[0])]
    for candidate in filter(None, candidates):
        scope = {"torch": torch}
        exec(space.code(candidate, "f"), scope)
        expected = MultiActivation(candidate.name, 1)(x)
        torch.testing.assert_close(scope["f"](x), expected, equal_nan=True, msg=candidate.name)
        assert candidate.size == terms.size_of(terms.term_of(candidate.name))


def test_nothing_is_planted_and_what_has_a_name_is_no_discovery():
    space = formulas(operations=["relu", "max", "sigmoid", "mul"], size=2)
    random = np.random.default_rng(0)
    drawn = space.new_among(list(filter(None, (space.drawn(random) for _ in range(500)))))
    functions = {function_of(each.name) for each in drawn}
    assert not space.starts
    assert len(drawn) == len(functions) > 10
    assert not {function_of("relu(x)"), function_of("silu(x)")} & functions


def test_the_shorter_of_two_level_candidates_leads_and_one_that_diverged_never_does():
    standings, sizes = Standings(), {"long": 6, "short": 2, "poor": 1, "lost": 1}
    scores = {"long": [1.0, 1.2], "short": [1.05, 1.25], "poor": [2.0, 2.2], "lost": [0.1, None]}
    for name, size in sizes.items():
        standings.add(Candidate(name, size, None, {}), scores[name])
    leaders = standings.leaders(9, RMSE, standings.means)
    assert [each.name for each in leaders] == ["short", "long", "poor"]


@pytest.mark.draws
def test_a_search_confirms_a_winner_and_leaves_only_the_confirmation_in_the_store(multiact, folder):
    finished = multiact(*FORMULAS)
    assert "better than all 3 rivals" in finished.out.replace("\n", " ")
    assert "After 24 candidates, by validation RMSE" in finished.err
    candidates, runs = (pd.read_csv(f"outputs/s/{each}.csv") for each in ("candidates", "runs"))
    assert list(candidates.columns[:3]) == ["formula", "stage", "validation"]
    assert candidates.formula.nunique() == 24
    (winner,) = candidates.formula[candidates.stage == "finalist"]
    assert set(runs.scheme) == {winner, "relu", "tanh", "elu"}
    chosen = pd.read_csv("outputs/s/summary.csv").query("selected")
    assert set(chosen["training.lr"][chosen.at_edge]) <= {0.003, 3}
    assert set(runs.run_id) == set(written_at(folder / "outputs"))
    assert not list(folder.glob("outputs/searches/*/runs"))

    function, x = runpy.run_path("outputs/s/finalists.py")["finalist_1"], torch.randn(9, 1)
    torch.testing.assert_close(function(x), MultiActivation(winner, 1)(x))
    assert {"progress", "finalists"} < {
        p.name.split("-")[0] for p in folder.glob("outputs/s/figures/*")
    }
    multiact("export", "s", "away", main=store.main)
    (folder / "away/candidates.csv").unlink()
    multiact("away", main=collect.main)
    assert pd.read_csv("away/candidates.csv").equals(candidates)
    multiact("remove", "s", "--yes", main=store.main)
    assert not list(folder.glob("outputs/s*/*/"))


def test_neither_an_interruption_nor_the_test_labels_change_a_search(multiact, folder, monkeypatch):
    search = (*FORMULAS, "seed=range(5)")
    multiact(*search, "output_dir=whole")
    save(np.random.default_rng(1).permutation(Y[300:]))
    written, write = [], Ledger.write

    def interrupting(ledger, round_id, entry):
        written.append(round_id)
        if len(written) == 6:
            raise KeyboardInterrupt
        write(ledger, round_id, entry)

    monkeypatch.setattr(Ledger, "write", interrupting)
    assert multiact(*search).status == 130
    assert "found nothing better" in multiact(*search).out
    assert written[5] == written[6]
    assert len(set(written)) == len(written) - 1
    resumed, whole = (pd.read_csv(f"{each}/s/candidates.csv") for each in ("outputs", "whole"))
    assert resumed.equals(whole)


@pytest.mark.parametrize(("space", "count"), [("sites", 6), ("mixtures", 3)])
def test_the_papers_questions_are_searched_until_no_candidate_is_left(
    multiact, folder, space, count
):
    model = ("architecture.depth=2", "training.epochs=2")
    pool = ("search.operations=[abs,tanh,x * x]", "search.size=2", "search.minutes=5")
    assert multiact(*SEARCH, *model, *pool, f"search.space={space}", "seed=0").status == 0
    assert len(pd.read_csv("outputs/s/candidates.csv")) == count

    code = (folder / "outputs/s/finalists.py").read_text()
    overrides = shlex.split(code.partition("# In multiact: ")[2].splitlines()[0])
    sites = sites_of(build_model(runs_of(*model, "architecture.width=3", *overrides)[0], (2,), 1))
    found, x = runpy.run_path("outputs/s/finalists.py")["finalist_1"], torch.randn(4, 3)
    for site, function in zip(sites, found if space == "sites" else [found] * 2, strict=True):
        torch.testing.assert_close(function(x), site(x))


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["search.candidates=9"], "no effect without sweep=search"),
        ([*SEARCH, "search.candidates=5,9"], "cannot be swept"),
        ([*SEARCH, "search.candidtes=9"], "Did you mean 'candidates'"),
        ([*SEARCH, "search.operations=[sine]"], "Did you mean 'sin'"),
        ([*SEARCH, "search.start=a * x"], "so a needs one"),
        ([*SEARCH, "architecture.width=3,4"], "one data set, architecture and recipe"),
        ([*SEARCH, "training.validation=0"], "needs a validation split"),
        ([*SEARCH, "search.space=sites"], "two or more sites"),
        ([*SEARCH, "baseline=gelu"], "unknown baseline"),
    ],
)
def test_a_search_that_cannot_work_says_why(multiact, overrides, said):
    finished = multiact(*overrides)
    assert finished.status == 2
    assert said in finished.err
