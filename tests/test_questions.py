"""seed=auto, margin, focus, compare, other people's numbers, and the answer."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import runs_of, timeless, written_at
from scipy import stats
from test_results import put, tables

from multiact import InputError, compare
from multiact.commands import collect

QUICK = ("dataset=cross", "architecture.width=8", "training.epochs=4", "training.lr=0.05")
AUTO = (*QUICK, "scheme=relu,vanilla,x,leaky_relu", "seed=auto", "max_seeds=12", "name=t")
RANDOM = np.random.default_rng(0)


def frame_of(means, seeds=8, **settings):
    rows = [
        {"scheme": scheme, "seed": seed, **settings, "test_accuracy": mean + RANDOM.normal(0, 0.1)}
        for scheme, mean in means.items()
        for seed in range(seeds)
    ]
    return pd.DataFrame(rows)


FRAME = frame_of({"relu": 90, "gelu": 90.02, "mine": 91, "None": 85})


def test_auto_adds_seeds_only_where_they_are_needed_whatever_is_stored(multiact, folder):
    finished = multiact(*AUTO)
    assert finished.err.count("Read cross") == 1
    summary, runs = pd.read_csv("outputs/t/summary.csv"), timeless("outputs/t/runs.csv")
    assert summary[["scheme", "n", "verdict"]].values.tolist() == [
        ["vanilla", 12, "baseline"],
        ["relu", 5, "same network"],
        ["leaky_relu", 12, "not distinguishable"],
        ["x", 5, "worse"],
    ]

    shutil.rmtree(folder / "outputs/runs" / runs.run_id.iloc[-7])
    multiact(*QUICK, "scheme=x,leaky_relu", "seed=range(15)")
    stored = written_at(folder / "outputs")
    multiact(*AUTO)
    assert written_at(folder / "outputs") == stored
    assert timeless("outputs/t/runs.csv").equals(runs)
    assert not (folder / "outputs/t.1").exists()
    multiact("outputs/t", "--out", "again", main=collect.main)
    assert pd.read_csv("again/summary.csv").equals(summary)


def test_auto_tunes_on_its_first_round_and_can_take_fresh_seeds(multiact):
    tuned = ("training.lr=1e-6,0.05", "sweep.tune=[training.lr]", "first_seed=100")
    multiact(*AUTO, "scheme=relu,leaky_relu", "max_seeds=11", *tuned)
    summary = pd.read_csv("outputs/t/summary.csv")
    assert (
        summary[["n", "selected", "at_edge"]].values.tolist()
        == [[5, False, False], [11, True, True]] * 2
    )
    assert set(pd.read_csv("outputs/t/runs.csv").seed) == set(range(100, 111))


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["max_seeds=9"], "no effect without seed=auto"),
        (["seed=auto,1"], "name no others"),
        (["margin=0"], "greater than 0"),
        (["focus=abz"], "unknown focus 'abz'. Did you mean 'abs'?"),
        (["focus=abs", "baseline=relu"], "leave out the baseline"),
        (["compare=training.lr"], "only one value"),
        (["compare=architecture.widht"], "unknown setting to compare"),
        (["training.lr=1,2", "compare=training.lr", "baseline=3"], "unknown baseline '3'"),
    ],
)
def test_a_question_that_cannot_be_answered_trains_nothing(multiact, folder, overrides, said):
    finished = multiact("scheme=relu,abs", *overrides)
    assert finished.status == 2
    assert said in finished.err
    assert not written_at(folder / "outputs")


def test_any_setting_can_be_the_rows_and_columns_get_an_overall_answer(folder):
    runs = runs_of("scheme=relu,abs", "architecture.width=8,16,32", "seed=range(6)")
    gains = {"relu": {8: 0, 16: 2, 32: 4}, "abs": {8: 0, 16: 2, 32: 8}}
    scores = [
        80
        + gains[r.experiment.scheme.name][r.experiment.architecture.width]
        + RANDOM.integers(20) / 100
        for r in runs
    ]
    stored = [put(folder, run, score) for run, score in zip(runs, scores, strict=True)]
    summary = tables(folder, stored, compare="architecture.width", baseline="16")
    assert summary.verdict.tolist() == ["worse", "baseline", "better"] * 2
    assert list(pd.read_csv("table.csv").columns[[0, -1]]) == [
        "architecture.width",
        "digits scheme=abs",
    ]

    by_seed = pd.read_csv("runs.csv").pivot_table("test_accuracy", "seed", "architecture.width")
    expected = stats.ttest_rel(by_seed[32], by_seed[16]).confidence_interval()
    widest = pd.read_csv("overall.csv").iloc[-1]
    assert (widest.delta_ci_low, widest.delta_ci_high) == pytest.approx(expected)
    assert (widest.verdict, widest.columns_better) == ("better", 2)
    assert "width=32 is better than width=16 (+4." in (folder / "answer.txt").read_text()
    tables(folder, stored[:6])
    assert not (folder / "overall.csv").exists()


def test_a_win_on_three_of_70_samples_is_no_win_however_many_seeds_confirm_it(folder):
    stored = []
    for run in runs_of("scheme=relu,abs", "seed=range(20)"):
        wrong = 3 if run.experiment.scheme.name == "abs" else 6
        stored.append(put(folder, run, 100 - 100 * wrong / 70, np.arange(70) < wrong))
    row = tables(folder, stored).iloc[1]
    assert row.p_adjusted < 1e-9 < 0.05 < row.p_split
    assert row.verdict == "not distinguishable"
    assert row.split_ci_low < 0 < row.delta_ci_low
    assert "the luck of the test split could explain" in (folder / "answer.txt").read_text()


def test_the_answer_for_a_baseline_a_focus_and_a_margin(folder):
    results = compare(FRAME, baseline="relu", margin=0.3)
    assert dict(results.summary[["scheme", "verdict"]].values) == {
        "relu": "baseline",
        "None": "worse",
        "gelu": "equivalent",
        "mine": "better",
    }
    assert "over 8 seeds, mine is better than relu (+0.9" in results.answer
    assert "gelu is equivalent, within 0.3 points, to relu" in results.answer
    assert (
        "8 seeds cannot exclude a failure that they have not shown in up to 31%" in results.answer
    )
    assert "mine is better than None (+6." in compare(FRAME, focus="mine").answer
    assert not list(folder.iterdir())
    assert results.answer.splitlines()[0] in (results.folder / "report.html").read_text()


def test_more_seeds_says_when_an_open_row_would_settle():
    def summary(repeats):
        scores = [80] * 6 * repeats + [79, 79.5, 80.5, 81, 81.5, 82] * repeats
        frame = {"scheme": np.repeat(["a", "b"], 6 * repeats), "test_accuracy": scores}
        return compare(pd.DataFrame(frame).assign(seed=[*range(6 * repeats)] * 2)).summary.iloc[1]

    assert 6 < summary(1).more_seeds <= 12
    assert [summary(repeats).verdict for repeats in (2, 3)] == ["not distinguishable", "better"]


def test_our_own_runs_csv_gives_the_same_statistics(multiact):
    multiact(
        *QUICK, "scheme=relu,-x,once_triple", "training.lr=0.01,0.05", "seed=range(5)", "name=t"
    )
    assert multiact("outputs/t/runs.csv", "--out", "theirs", main=collect.main).status == 0
    columns = ["scheme", "training.lr", "n", "mean", "delta", "delta_ci_low", "p_adjusted"]
    ours, theirs = (pd.read_csv(f"{each}/summary.csv")[columns] for each in ("outputs/t", "theirs"))
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-4)
    assert "would replace" in multiact("theirs/runs.csv", "--out", "theirs", main=collect.main).err


def test_a_spreadsheet_of_runs_is_collected_without_torch(folder):
    saved = FRAME.rename(columns={"scheme": "Scheme", "test_accuracy": "Test error"})
    saved.to_csv("my results.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    code = (
        "import sys, multiact.commands.collect as command, multiact.results.report as report\n"
        "report._KINDS = []; command.main(); assert 'torch' not in sys.modules"
    )
    shown = subprocess.check_output([sys.executable, "-c", code, "my results.csv"], text=True)
    assert "None (-5.06, 95% interval -5.15 to -4.98) and" in shown.replace("\n", " ")
    assert (folder / "my results-tables/report.html").exists()


def test_missing_repeated_and_unpaired_runs_are_named(folder):
    untidy = pd.concat([FRAME.drop(index=9), FRAME[:2]], ignore_index=True).assign(
        hours=lambda f: f.index / 7
    )
    untidy.loc[untidy.scheme == "mine", "seed"] += 100
    untidy.loc[untidy.index[-3], "test_accuracy"] = np.nan
    results = compare(untidy, out="t")
    notes = (folder / "t/table.md").read_text()
    assert results.summary[["n", "failed"]].values.tolist() == [[8, 0], [7, 1], [7, 0], [8, 0]]
    assert "2 rows repeat an earlier one" in notes
    assert "Welch's test, for want of shared seeds: mine." in notes
    assert "only the shared ones are compared: None (7) and gelu (7)" in notes
    assert "measurements, and not for settings: hours" in notes
    assert compare(FRAME.drop(columns="seed")).summary.verdict.iloc[-1] == "better"


@pytest.mark.parametrize(
    ("frame", "said"),
    [
        (pd.concat([FRAME, FRAME[:1].assign(test_accuracy=1)]), "scheme=relu has seed 0 twice"),
        (FRAME.rename(columns={"scheme": "model"}), "no column 'scheme', only: model"),
        (FRAME.rename(columns={"test_accuracy": "score"}), "no column named test_<metric>"),
        (FRAME.rename(columns={"test_accuracy": "test_vibes"}), "lower or a higher test_vibes"),
        (FRAME[:0], "no runs"),
    ],
)
def test_numbers_that_are_ambiguous_are_refused(frame, said):
    with pytest.raises(InputError, match=said):
        compare(frame)


@pytest.mark.draws
def test_the_report_answers_first_and_says_why_an_activation_failed(multiact, folder):
    schemes = "scheme=relu,relu(x - 50),tanh(x + 50),sigmoid"
    multiact(
        *QUICK, "architecture.depth=8", "training.lr=1e-4", "training.epochs=1", schemes, "name=t"
    )
    page = (folder / "outputs/t/report.html").read_text()
    parts = ["There is no answer yet", "Set-up", "adam at 0.0001", "Evidence", "Diagnostics"]
    assert sorted(parts, key=page.index) == parts
    assert "<b>relu(x - 50)</b>:\n100% of the units at site 0 are dead" in page
    assert "<b>tanh(x + 50)</b>:\n100% of the units at site 0 are saturated" in page
    assert "<b>sigmoid</b>:\ngradients vanish" in page
    for figure in folder.glob("outputs/t/figures/*.pdf"):
        assert b"/MediaBox [ 0 0 237.6 " in figure.read_bytes()  # 3.3 inches


@pytest.mark.parametrize(
    "row", ["relu,mean,90.1", "mine,Std. Dev.,0.1", "gelu,SD,0.2", "Total,,2800", "Average:,,89"]
)
def test_a_summary_among_other_peoples_runs_is_no_run(multiact, folder, row):
    (folder / "r.csv").write_text(f"{FRAME.to_csv(index=False)}{row}\n")
    assert "are summaries" in multiact("r.csv", main=collect.main).out
    assert pd.read_csv("r-tables/summary.csv").n.tolist() == [8] * 4


def test_two_spellings_of_a_scheme_do_not_split_its_runs():
    frame = FRAME.assign(scheme=FRAME.scheme.mask(FRAME.index == 3, "ReLU"))
    with pytest.raises(InputError, match="'relu' and 'ReLU' look like one scheme"):
        compare(frame)
