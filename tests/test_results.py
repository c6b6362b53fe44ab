import io
import math
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import runs_of
from scipy import stats

from multiact.commands import collect
from multiact.results.outputs import publish
from multiact.runs import store
from multiact.runs.record import HISTORY, PREDICTIONS, Result, Site
from multiact.runs.store import Store
from multiact.runs.sweeps import Manifest, listings_of_records, listings_of_runs
from multiact.spec.run import Experiment, Run
from multiact.tasks.classification import Classification


def put(folder, run, accuracy, predictions=None, validation=None, **changes):
    """A made-up run, whose test labels are all 0."""
    if predictions is None:
        predictions = np.arange(10_000) >= 100 * (accuracy or 0)
    file = io.BytesIO()
    np.save(file, np.array([predictions, [0] * len(predictions)], np.int8))
    validation = accuracy if validation is None else validation
    result = {
        "status": "done",
        "scores": {"test_accuracy": accuracy, "validation_accuracy": validation},
        "network": run.id,
        "classes": 10,
        "parameters": 5,
        "device": "cpu",
        "sites": [Site(["relu"], [3], redraws=False)],
    }
    history = b"epoch,lr,loss,validation_accuracy\n1,1,1,1\n"
    files = {PREDICTIONS: file.getvalue(), HISTORY: history}
    Store(folder).put(run, Result(**result | changes), files)
    return Store(folder).get(run.id)


def tables(folder, stored, runs=None, report=False, command="", **question):
    """`runs` are those of the sweep, if some are not stored."""
    listings = listings_of_runs(runs) if runs else listings_of_records(stored)
    publish(Manifest(command, listings, **question), stored, folder, with_report=report)
    return pd.read_csv(folder / "summary.csv")


def test_a_tied_vote_goes_to_the_lowest_class():
    ballots = np.array([[2, 1, -1], [1, 1, -1], [2, 0, 2], [1, 2, -1]])
    assert Classification(3).vote(ballots).tolist() == [1, 1, 2]


def test_verdicts_follow_the_adjusted_p_value_and_bold_never_crowns_noise(folder):
    accuracies = {
        "relu": [80, 81, 82, 83],
        "abs": [82, 83.1, 84, 85.1],
        "tanh": [70, 71.2, 72, 73],
        "selu": [99, 75, 99, 78],
    }
    runs = runs_of("scheme=abs,relu,tanh,selu", "seed=range(4)")
    stored = [put(folder, run, accuracies[run.experiment.scheme.name][run.seed]) for run in runs]
    summary = tables(folder, stored).set_index("scheme")
    assert summary.verdict.to_dict() == {
        "relu": "baseline",
        "abs": "better",
        "tanh": "worse",
        "selu": "not distinguishable",
    }
    assert summary.delta["abs"] == 2.05
    assert (folder / "table.md").read_text().count("**") == 2
    assert "**83.55 ± 1.32 ▲**" in (folder / "table.md").read_text()
    assert tables(folder, stored, baseline="abs").set_index("scheme").verdict["relu"] == "worse"


def test_one_seed_gives_no_interval_and_no_verdict(folder):
    stored = [put(folder, run, 50 + 9 * n) for n, run in enumerate(runs_of("scheme=relu,abs"))]
    row = tables(folder, stored).iloc[1]
    assert row.delta == 9
    assert row[["std", "ci_low", "delta_ci_low", "p_adjusted", "verdict"]].isna().all()


def test_runs_that_differ_in_more_than_the_seed_are_never_averaged(folder):
    runs = runs_of(
        "dataset=digits,cifar10", "scheme=once_double,tanh", "training.lr=1,2", "seed=0,1"
    )
    summary = tables(folder, [put(folder, run, run.experiment.training.lr) for run in runs])
    assert list(summary.columns[:5]) == ["dataset", "architecture", "scheme", "training.lr", "n"]
    assert summary["mean"].tolist() == summary["training.lr"].tolist()
    assert summary.n.tolist() == [2] * 8
    assert list(pd.read_csv("table.csv").columns) == [
        "scheme",
        *(f"{name} training.lr={lr}" for name in ("cifar10", "digits") for lr in (1.0, 2.0)),
    ]
    assert list(pd.read_csv("runs.csv").columns) == [
        *("run_id", "status", "dataset", "architecture", "scheme", "seed", "training.lr"),
        *("parameters", "epochs", "train_accuracy", "validation_accuracy", "test_accuracy"),
        *("seconds", "device", "engine", "train_loss", "validation_loss", "test_loss"),
        *(f"{split}_balanced_accuracy" for split in ("train", "validation", "test")),
    ]


def test_the_same_network_is_marked_and_tested_once(folder):
    same = {"vanilla": "a", "relu": "a", "sigmoid": "b", "alternate_double": "b"}
    stored = []
    for run in runs_of(f"scheme={','.join(same)}", "seed=range(3)"):
        network = same[run.experiment.scheme.name]
        stored.append(put(folder, run, (network == "b") * (1 + run.seed), network=network))
    summary = tables(folder, stored).set_index("scheme")
    assert summary.verdict["relu"] == "same network"
    assert math.isnan(summary.p_adjusted["relu"])
    assert summary.same_as["alternate_double"] == "sigmoid"
    assert summary.p_adjusted["sigmoid"] == pytest.approx(stats.ttest_1samp([1, 2, 3], 0).pvalue)


def test_tuning_chooses_on_validation_and_flags_the_edge(folder):
    best = {"relu": 2, "abs": 3}
    stored = []
    for run in runs_of("scheme=relu,abs", "training.lr=1,2,3"):
        lr, scheme = run.experiment.training.lr, run.experiment.scheme.name
        stored.append(put(folder, run, 100 - lr, validation=float(lr == best[scheme])))
    chosen = tables(folder, stored, tune=["training.lr"]).query("selected")
    assert chosen[["training.lr", "at_edge"]].values.tolist() == [[2, False], [3, True]]
    assert pd.read_csv("table.csv").digits.tolist() == [98, 97]


def test_the_vote_and_the_published_figure(folder):
    article = ("dataset=mnist", "architecture=lenet", "training=ladder", "scheme=abs")
    ballots = [(0, 0, 1, 1), (0, 1, 0, 1), (1, 0, 0, 0)]
    runs = runs_of(*article, "training.patience=9,10", "seed=range(3)")
    summary = tables(folder, [put(folder, run, 50, ballots[run.seed]) for run in runs])
    assert summary.vote.tolist() == [75, 75]
    assert summary.published.fillna(0).tolist() == [0, 99.44]


@pytest.mark.draws
def test_missing_failed_and_diverged_runs_show_in_every_format(folder, capsys):
    runs = runs_of("seed=range(4)")
    states = [(90, "done"), (10, "diverged"), (None, "failed")]
    stored = [put(folder, r, a, status=s) for r, (a, s) in zip(runs, states, strict=False)]
    row = tables(folder, stored, runs, report=True).iloc[0]
    assert row[["n", "diverged", "failed", "missing", "mean"]].tolist() == [2, 1, 1, 1, 50]
    files = ("table.csv", "table.md", "table.tex", "report.html")
    for text in [capsys.readouterr().out, *((folder / name).read_text() for name in files)]:
        assert all(f"1 {state}" in text for state in ("diverged", "failed", "missing"))


@pytest.mark.draws
def test_names_stay_text(folder):
    names = ["=1+1", 'a,"b"|c', "<script>x</script>", "_50%_ $x^$ & \\input{#}", "[1]"]
    settings = runs_of()[0].experiment.settings
    stored = []
    for name in names:
        named = {part: settings[part] | {"name": name} for part in ("scheme", "dataset")}
        stored += [put(folder, Run(Experiment.parse(settings | named), s), s) for s in (0, 1)]
    summary = tables(folder, stored, report=True, command=names[2])
    assert set(summary.scheme) == {"'=1+1", *names[1:]}
    assert "'=1+1" in pd.read_csv("table.csv").columns

    markdown = (folder / "table.md").read_text()
    assert "<script>" not in markdown
    assert {line.replace("\\|", "").count("|") for line in markdown.splitlines()[:7]} == {7}

    page, tags, texts = HTMLParser(), [], []
    page.handle_starttag, page.handle_data = lambda *tag: tags.append(tag), texts.append
    page.feed((folder / "report.html").read_text())
    assert "script" not in dict(tags)
    assert set(names) <= set(texts)
    links = [value for _, pairs in tags for key, value in pairs if key in ("src", "href")]
    assert len(links) > 5
    assert all(link.startswith("data:") for link in links)

    assert (
        r"\_50\%\_ \$x\textasciicircum{}\$ \& \textbackslash{}input"
        in Path("table.tex").read_text()
    )
    if shutil.which("pdflatex"):
        paper = r"\documentclass{article}\usepackage{booktabs}"
        paper += r"\begin{document}\input{table}\end{document}"
        subprocess.run(["pdflatex", "-halt-on-error", paper], check=True, capture_output=True)


def test_stores_merge_and_a_run_found_twice_counts_once(multiact, folder):
    runs = runs_of("seed=range(4)")
    put(folder / "a", runs[0], 60)
    put(folder / "a", runs[1], None, status="failed")
    for run in runs:
        last = put(folder / "b", run, 60)
    (last.folder / "result.json").write_text(
        (last.folder / "result.json").read_text().replace("60,", "99,")
    )
    finished = multiact("a", "b", "--out", "tables", main=collect.main)
    assert "result.json is damaged" in finished.err
    assert pd.read_csv("tables/summary.csv")[["n", "failed", "mean"]].values.tolist() == [
        [3, 0, 60]
    ]
    assert multiact("nowhere", main=collect.main).status == 2


def test_a_store_of_a_later_format_is_left_alone(multiact, folder, monkeypatch):
    monkeypatch.setattr(store, "FORMAT", store.FORMAT + 1)
    Store(folder / "outputs").put(runs_of()[0], Result("done"), {})
    finished = multiact()
    assert finished.status == 2
    assert "upgrade multiact" in finished.err


def test_only_the_tuned_setting_that_is_at_its_edge_is_marked(folder):
    runs = runs_of("training.lr=1,2,3", "training.epochs=1,2")
    recipes = [run.experiment.training for run in runs]
    stored = [
        put(folder, run, 50, validation=float(each.lr == 2) + each.epochs)
        for run, each in zip(runs, recipes, strict=True)
    ]
    tables(folder, stored, tune=["training.lr", "training.epochs"])
    table = (folder / "table.md").read_text()
    assert "*training.lr* | 2.0 |" in table
    assert r"*training.epochs* | 2\* |" in table
