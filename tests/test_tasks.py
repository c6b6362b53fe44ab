"""Regression, text and the metrics, and the standard sets that came with them."""

import hashlib
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import torch
from conftest import TINY, options_for, runs_of, train_here, written_at
from sklearn import metrics
from test_data import IMAGES, LABELS, data_of, refusal
from test_engines import BACKENDS, SMALL, assert_pack_agrees
from torchvision import datasets

from multiact import load
from multiact.commands import collect
from multiact.data.resident import data_for
from multiact.engines import self_check
from multiact.engines.pack import PackEngine
from multiact.engines.single import SingleEngine
from multiact.spec.methods import FUSED

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 3))
Y = np.stack([1e5 + 1e3 * np.abs(X[:, 0]), 0.01 * X[:, 1] * X[:, 2]], axis=1)
NPZ = ("dataset=npz", "dataset.path=d.npz")
AMOUNTS = (*NPZ, "architecture.width=32", "training.epochs=30", "training.lr=0.02")
TEXT = ("dataset=text", "dataset.path=t.txt", "dataset.context=8", "training.warmup=0")
TINY_TRANSFORMER = ("architecture.width=16", "architecture.depth=1", "training.steps=60")


def save_amounts(y=Y):
    np.savez("d.npz", x_train=X[:200], y_train=y[:200], x_test=X[200:], y_test=y[200:])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("targets", [1, 2])
def test_regression_trains_alike_under_both_engines(folder, backend, targets):
    save_amounts(Y[:, :targets])
    runs = runs_of(*NPZ, *SMALL, "architecture.width=9", "scheme=snake,once_triple", "seed=1,2")
    assert_pack_agrees(runs, backend)


def test_the_gpu_kernels_pass_their_self_check_on_a_regression(folder):
    pytest.importorskip("triton")
    np.savez("d.npz", x=X[:24], y=Y[:24, 0])
    runs = runs_of(*NPZ, "architecture.width=5", "training.batch_size=8", "scheme=abs")
    data = data_for(runs[0].experiment, folder, "cuda:0" if torch.cuda.is_available() else "cpu")
    engine = PackEngine(runs, data, FUSED._replace(captured=False))
    self_check.check(engine)
    (losses,) = engine.evaluate(data.test).losses
    assert losses == pytest.approx(SingleEngine(runs, data).evaluate(data.test).losses[0], rel=1e-4)


def test_scores_and_a_loaded_model_are_in_the_targets_own_units(folder):
    save_amounts()
    (record,) = train_here(runs_of(*AMOUNTS), options_for(folder, save_weights=True))
    model = load(record.folder).double()
    predicted, scores = (
        model(model.preprocess(torch.tensor(X[200:])).double()).detach(),
        record.result.scores,
    )
    assert scores["test_r2"] == pytest.approx(metrics.r2_score(Y[200:], predicted), rel=1e-4)
    assert scores["test_r2"] > 0.8
    rmse = metrics.mean_squared_error(Y[200:], predicted) ** 0.5
    assert scores["test_rmse"] == pytest.approx(rmse, rel=1e-4)


def test_a_users_model_may_squeeze_its_one_output_and_the_ladder_keeps_its_best(folder):
    (folder / "mine.py").write_text(
        "from torch import nn\n"
        "def net(in_features, out_features):\n"
        "    layers = nn.Linear(in_features, 16), nn.ReLU(), nn.Linear(16, out_features)\n"
        "    return nn.Sequential(*layers, nn.Flatten(0))\n"
    )
    save_amounts(Y[:, 0])
    ladder = ("training=ladder", "training.lr=0.05", "training.rungs=1", "training.epochs=15")
    runs = runs_of(*NPZ, "architecture=custom", "architecture._target_=mine.net", *ladder)
    (record,) = train_here(runs, options_for(folder))
    assert record.result.scores["test_r2"] > 0.9
    assert record.history().validation.min() < 1.2 * record.score("validation")


def test_lower_is_better_in_tuning_and_verdicts_and_a_metric_retrains_nothing(multiact, folder):
    save_amounts(Y[:, 0])
    sweep = (
        *AMOUNTS,
        "scheme=x,abs",
        "seed=range(5)",
        "training.lr=1e-6,0.02",
        "sweep.tune=[training.lr]",
    )
    assert "abs is better than x (-" in multiact(*sweep, "baseline=x", "name=t").out.replace(
        "\n", " "
    )
    summary, stored = (
        pd.read_csv("outputs/t/summary.csv").query("selected"),
        written_at(folder / "outputs"),
    )
    assert summary[["training.lr", "metric"]].values.tolist() == [[0.02, "rmse"]] * 2

    multiact(*sweep, "baseline=x", "metric=r2", "name=t")
    best = pd.read_csv("outputs/t/summary.csv").query("selected and scheme == 'abs'").iloc[0]
    assert (best.metric, best.verdict, best["training.lr"]) == ("r2", "better", 0.02)
    assert best.ci_high <= 1
    assert written_at(folder / "outputs") == stored
    assert "Choose from: loss, r2, rmse" in multiact(*NPZ, *TINY, "metric=accuracy").err
    assert written_at(folder / "outputs") == stored


def test_a_diverged_run_improves_no_mean_and_tasks_share_a_table(multiact, folder):
    save_amounts()
    sweep = ("scheme=relu,exp(exp(9 * x))", "seed=range(6)", "training.lr=1e-9", *TINY)
    multiact("dataset=npz,cross", "dataset.path=d.npz", *sweep)
    for metric in ("rmse", "r2", "loss", "balanced_accuracy"):
        multiact("outputs", "--metric", metric, "--out", "t", main=collect.main)
        summary = pd.read_csv("t/summary.csv")
        assert summary.diverged.tolist() == [0, 6, 0, 6]
        assert metric in set(summary.metric)
        for _, row in summary[summary.diverged > 0].iterrows():
            assert row.delta >= 0 if row.metric in ("rmse", "loss") else row.delta <= 0


def test_balanced_accuracy_is_scikit_learns(folder):
    np.savez("d.npz", x=X, y=np.digitize(X[:, 0] + X[:, 1] ** 2, [2, 3]))
    (record,) = train_here(runs_of(*AMOUNTS, "training.epochs=4"), options_for(folder))
    predictions, targets, _ = record.test_answers()
    expected = 100 * metrics.balanced_accuracy_score(targets, predictions)
    assert record.result.scores["test_balanced_accuracy"] == pytest.approx(expected)
    assert expected < record.score("test") - 10


def test_text_is_cut_into_windows_whose_targets_are_the_next_characters(folder):
    text = "".join(RANDOM.choice(list("abcé \n"), 400))
    Path("t.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    data = data_of(*TEXT)

    def spelt(tokens):
        return "".join(data.classes[token] for token in tokens.flatten())

    assert (spelt(data.train.inputs), spelt(data.train.targets)) == (text[:352], text[1:353])
    assert (spelt(data.test.inputs), spelt(data.test.targets)) == (text[360:392], text[361:393])
    assert "too few for dataset.context=64" in refusal(*TEXT[:2])
    assert "a layer list does not give" in refusal(*TEXT, "architecture=mlp")


def test_the_transformer_learns_text_and_cannot_see_ahead(folder):
    # Only every second character can be foretold, so a lower loss would show a leak.
    Path("t.txt").write_text("".join(RANDOM.choice(["aA", "bB"], 3000)))
    runs = runs_of(*TEXT, *TINY_TRANSFORMER, "training.lr=0.02", "scheme=swiglu")
    (record,) = train_here(runs, options_for(folder, save_weights=True))
    assert record.score("test") == pytest.approx(np.log(2) / 2, abs=0.03)
    model = load(record.folder)
    long, short = (model(model.preprocess(text))[0] for text in ("aAbBb", "aAb"))
    torch.testing.assert_close(long[:3], short)
    assert model.classes[short[-1].argmax()] == "B"


def test_a_users_language_model_is_converted_and_only_its_matrices_decay(folder):
    (folder / "mine.py").write_text(
        "from torch.nn import *\n"
        "def net(vocab_size):\n"
        "    hidden = Embedding(vocab_size, 8), Linear(8, 8), GELU()\n"
        "    return Sequential(*hidden, Linear(8, vocab_size))\n"
    )
    Path("t.txt").write_text("abc" * 100)
    custom = (*TEXT, "architecture=custom", "architecture._target_=mine.net", "scheme=abs")
    runs = runs_of(*custom, "training.steps=40", "training.lr=0.05")
    assert train_here(runs, options_for(folder))[0].result.scores["test_accuracy"] == 100
    decayed, undecayed, _ = SingleEngine(runs, data_of(*custom)).optimizer.param_groups
    assert [each.ndim for each in decayed["params"]] == [2, 2, 2]
    assert (decayed["weight_decay"], undecayed["weight_decay"]) == (0.1, 0)


def test_mnist1d_is_the_same_every_time_and_a_limit_is_a_fair_subset():
    whole = data_of("dataset=mnist1d", "training.validation=0")
    assert (len(whole.train), len(whole.test), whole.shape) == (4000, 1000, (40,))
    small, larger = (data_of("dataset=mnist1d", f"dataset.limit={count}") for count in (100, 300))
    assert torch.equal(small.test.inputs, whole.test.inputs)
    assert len(small.train) == 100
    assert set(small.train.targets.bincount().tolist()) <= {9, 10, 11}
    assert set(small.train.inputs[:, 0].tolist()) < set(larger.train.inputs[:, 0].tolist())


def md5_of(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def test_cifar100_and_svhn_are_read_from_files_in_their_formats(folder, monkeypatch):
    monkeypatch.setattr("test_data.DATA", folder)
    images, root = IMAGES.repeat(6, 2).repeat(6, 3)[..., :32, :32], folder / "cifar-100-python"
    root.mkdir()
    for name in ("train", "test"):
        batch = {"data": images.reshape(60, -1), "fine_labels": LABELS.tolist()}
        (root / name).write_bytes(pickle.dumps(batch))
        monkeypatch.setattr(datasets.CIFAR100, f"{name}_list", [[name, md5_of(root / name)]])
        file = folder / f"{name}_32x32.mat"  # in which the digit 0 has the label 10
        scipy.io.savemat(
            file, {"X": images.transpose(2, 3, 1, 0), "y": np.where(LABELS, LABELS, 10)[:, None]}
        )
        url = datasets.SVHN.split_list[name][0]
        monkeypatch.setitem(datasets.SVHN.split_list, name, [url, file.name, md5_of(file)])
    (root / "meta").write_bytes(pickle.dumps({"fine_label_names": ["a", "b", "c"]}))
    monkeypatch.setitem(datasets.CIFAR100.meta, "md5", md5_of(root / "meta"))
    for source in ("cifar100", "svhn"):
        data = data_of(f"dataset={source}")
        assert np.array_equal(data.test.inputs, images)
        assert data.test.targets.tolist() == LABELS.tolist()
