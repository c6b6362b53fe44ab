"""The tests themselves, by hand and by seeded simulation."""

import itertools
import math

import numpy as np
import pytest
from scipy import integrate, stats

from benchmarks import simulating
from benchmarks.simulating import auto_verdicts, fixed_verdicts, names_a_winner
from multiact.statistics.evidence import Evidence, SplitLuck, rate_of_unseen_failures
from multiact.statistics.tests import AnytimeValid, FixedSeeds, holm
from multiact.statistics.verdicts import Comparison, judged

FIXED, ANYTIME = FixedSeeds(), AnytimeValid()


def test_interval_and_p_value_are_those_of_a_paired_t_test():
    differences = np.array([1, 2, 3, 2.5, 0.2])
    evidence, expected = Evidence.paired(differences, 0.01), stats.ttest_1samp(differences, 0)
    assert evidence.p_different(FIXED) == pytest.approx(expected.pvalue)
    assert evidence.estimate(FIXED)[1:] == pytest.approx(expected.confidence_interval())
    below_the_margin = stats.ttest_1samp(differences, 3, alternative="less").pvalue
    assert evidence.p_equivalent_with(5, 3, FIXED) == pytest.approx(below_the_margin)


def test_holm_and_the_unseen_failures_worked_by_hand():
    adjusted = holm([0.04, 0.01, math.nan, 0.03, 0.6])
    assert adjusted == pytest.approx([0.09, 0.04, math.nan, 0.09, 0.6], nan_ok=True)
    assert (1 - rate_of_unseen_failures(5) / 100) ** 5 == pytest.approx(0.05)


def test_a_few_differences_that_are_equal_by_luck_prove_nothing():
    assert Evidence.paired(np.ones(3), step=1).p_different(FIXED) > 0.05
    assert Evidence.paired(np.array([20, 20.001]), step=0).p_different(FIXED) == 2 / 4**2


def test_the_sign_flip_test_counts_every_choice_of_signs():
    values = np.array([5.0, -1, 2, 10, 0, 4, -2, 7])
    sums = np.array([values @ signs for signs in itertools.product((-1, 1), repeat=8)])
    assert FIXED.sign_flips(values) == pytest.approx(np.mean(np.abs(sums) >= values.sum()))


@pytest.mark.parametrize("count", [5, 30])
def test_the_anytime_valid_ratios_have_mean_1_where_there_is_no_difference(count):
    def weighted(t):
        return math.exp(ANYTIME._log_ratio(t, count) + stats.t.logpdf(t, count - 1))

    assert integrate.quad(weighted, -np.inf, np.inf)[0] == pytest.approx(1, rel=1e-3)
    assert ANYTIME.two_sided(ANYTIME.critical_t(count), count) == pytest.approx(0.05, rel=0.01)


def test_the_bet_on_signs_is_fair_and_one_failed_run_does_not_blunt_it(monkeypatch):
    assert ANYTIME.sign_flips(np.array([50.0, *[1, 2, -0.5, 1.5] * 15])) < 0.01
    monkeypatch.setattr(AnytimeValid, "_p", lambda _, log_wealth: math.exp(log_wealth))
    sizes = np.array([5.0, 1, 0, 2, 40, 3])
    wealths = [ANYTIME.sign_flips(sizes * signs) for signs in itertools.product((-1, 1), repeat=6)]
    assert np.mean(wealths) == pytest.approx(1)


def test_the_luck_of_a_small_test_split_is_not_taken_for_a_win():
    random, wins = np.random.default_rng(0), {"seeds": 0, "both": 0}
    for _ in range(400):  # each scheme has its own hard samples, and equally many of them
        chances = random.choice([0.05, 0.97], size=(2, 1, 70), p=[0.1, 0.9])
        ours, theirs = 100.0 * (random.random((2, 10, 70)) < chances)
        evidence = Evidence.paired(
            (ours - theirs).mean(1), 100 / 70, luck=SplitLuck.of(ours - theirs)
        )
        (finding,) = judged([Comparison(evidence, higher_is_better=True)], FIXED)
        wins["seeds"] += finding.p_different < 0.05
        wins["both"] += names_a_winner([finding.verdict])
    assert wins["seeds"] > 200
    assert wins["both"] < 28


@pytest.mark.parametrize(
    ("noise", "rule"),
    [
        ("normal", "plain"),
        ("two_humped", "plain"),
        ("rare_failures", "plain"),
        ("opposite_draws", "once"),
    ],
)
def test_where_schemes_are_alike_about_5_percent_of_sweeps_name_a_winner(noise, rule):
    random, draw = np.random.default_rng(0), getattr(simulating, noise)
    for seeds in (2, 3, 5, 10):
        sweeps = [fixed_verdicts(draw(random, (3, seeds)), seeds, rule=rule) for _ in range(200)]
        assert sum(map(names_a_winner, sweeps)) <= 15
    sweeps = [auto_verdicts(draw(random, (2, 40)), rule=rule)[0] for _ in range(60)]
    assert sum(map(names_a_winner, sweeps)) <= 5


def test_the_overall_answer_is_no_second_chance_of_a_false_winner():
    random = np.random.default_rng(0)
    sweeps = [fixed_verdicts(random.normal(size=(12, 6)), 6, columns=4) for _ in range(300)]
    assert {len(verdicts) for verdicts in sweeps} == {4 * 2 + 2}
    assert sum(map(names_a_winner, sweeps)) <= 21


def test_a_gain_that_is_small_in_each_column_shows_overall():
    random, gains = np.random.default_rng(0), np.array([0, 1] * 4)[:, None]
    sweeps = [fixed_verdicts(random.normal(size=(8, 10)) + gains, 10, columns=4) for _ in range(50)]
    wins = (np.array(sweeps) == "better").sum(axis=0)
    assert wins[-1] >= 35 > wins[:-1].max()


def test_a_difference_of_the_margin_is_seldom_equivalent_and_none_usually_is():
    random = np.random.default_rng(0)

    def equivalents(difference, verdicts):
        scores = (random.normal(size=(2, 60)) + [[0], [difference]] for _ in range(100))  # noqa: RUF005
        return sum(verdicts(each.round()) == ["equivalent"] for each in scores)

    for verdicts in (
        lambda s: fixed_verdicts(s, 40, margin=1),
        lambda s: auto_verdicts(s, margin=1)[0],
    ):
        assert equivalents(1, verdicts) <= 8
        assert equivalents(0, verdicts) >= 90


def test_a_clear_difference_gets_its_verdict_from_five_seeds():
    random = np.random.default_rng(0)
    gains = np.array([0, 8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0])[:, None]
    sweeps = [fixed_verdicts(random.normal(size=(13, 5)) + gains, 5) for _ in range(50)]
    assert sum(verdicts[0] == "better" for verdicts in sweeps) >= 48
