import math

import numpy as np
import pytest
import torch
from conftest import options_for, runs_of, train_here

from multiact.runs.record import WEIGHTS
from multiact.spec.run import Training
from multiact.training.protocols import Standing, decide, pessimistic_score, rates

NAN = math.nan


def story(scores, **settings):
    """For each epoch: k if it keeps, r if it restores, f if it finishes, and . for none."""
    training = Training(name="", **{"protocol": "ladder", "epochs": 1000} | settings)
    standing, told = Standing(), []
    for value in scores:
        standing, *flags = decide(training, standing, value, diverged=math.isnan(value))
        told.append(
            "".join(letter * flag for letter, flag in zip("krf", flags, strict=True)) or "."
        )
    return " ".join(told)


def test_a_rung_ends_once_the_epoch_is_past_the_best_by_more_than_ten():
    assert story([0.5] + [0.4] * 11) == "k " + ". " * 10 + "r"


def test_a_tie_is_no_improvement_and_an_improvement_restarts_the_wait():
    assert story([0.5, 0.5, 0.5], patience=1) == "k . r"
    assert story([0.5, 0.5, 0.6, 0.6, 0.6], patience=1) == "k . k . r"


def test_a_new_rung_forgets_the_best_score_and_the_last_finishes():
    assert story([0.9, 0.1, 0.2, 0.1], patience=0, rungs=2) == "k r k rf"


def test_a_rung_ends_at_its_most_epochs_even_while_improving():
    assert story([0.1, 0.2, 0.3, 0.4], epochs=2, rungs=2) == "k kr k krf"


def test_divergence_falls_back_on_kept_weights_if_there_are_any():
    assert story([0.5, NAN, NAN, 0.6], rungs=3) == "k r r k"
    assert story([NAN]) == "f"


def test_fixed_epochs_keep_nothing():
    assert story([0.9, 0.1, 0.2], protocol="fixed", epochs=3) == ". . f"
    assert story([NAN], protocol="fixed") == "f"


def test_each_rung_has_a_tenth_of_the_rate():
    training = Training(name="", protocol="ladder")
    assert [rates(training, Standing(rung), 1)[0] for rung in range(4)] == pytest.approx(
        [1e-3, 1e-4, 1e-5, 1e-6]
    )


def test_scores_worked_by_hand():
    def score(kind):
        return pessimistic_score(kind, np.array([1.0, 1, 1, 1, 1, 0, 1, 0]))

    deviation = math.sqrt(0.75 * 0.25 / 8)
    assert score("min_halves") == 0.5
    assert score("bootstrap") == pytest.approx(0.75 - deviation)
    assert score("min_halves_bootstrap") == pytest.approx(0.5 - deviation)


@pytest.mark.parametrize("schedule", ["cosine", "one_cycle"])
def test_schedules_are_those_of_pytorch(schedule):
    optimizer, kinds = torch.optim.SGD([torch.zeros(1)], lr=0.1), torch.optim.lr_scheduler
    if schedule == "cosine":
        scheduler = kinds.CosineAnnealingLR(optimizer, 21)
    else:
        scheduler = kinds.OneCycleLR(optimizer, 0.1, total_steps=21, cycle_momentum=False)
    training = Training(name="", lr=0.1, epochs=3, schedule=schedule)
    for rate in np.concatenate([rates(training, Standing(epoch=epoch), 7) for epoch in range(3)]):
        assert rate == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()


def test_test_labels_change_no_trained_weight(folder):
    random = np.random.default_rng(0)
    x, trained = random.normal(size=(300, 5)), []
    y = (x[:, 0] > 0).astype(int)
    for name, labels in [("true", y[200:]), ("false", 1 - y[200:])]:
        np.savez(name, x_train=x[:200], y_train=y[:200], x_test=x[200:], y_test=labels)
        ladder = ("training=ladder", "training.patience=2", "training.lr=0.03")
        runs = runs_of("dataset=npz", f"dataset.path={name}.npz", "architecture.width=6", *ladder)
        trained += train_here(runs, options_for(folder, save_weights=True))
    assert [run.score("test") > 50 for run in trained] == [True, False]
    first, second = (torch.load(run.read(WEIGHTS))["weights"] for run in trained)
    torch.testing.assert_close(first, second, atol=0, rtol=0)
