"""What a run's id covers of the user's code and data, and what tells two cells apart."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import DATA, TINY, expansion_of, forget_users_files, options_for, runs_of, train_here

from multiact.commands import collect
from multiact.errors import InputError
from multiact.identity import fingerprints
from multiact.spec import run as run_module

MODEL = ("architecture=custom", "architecture._target_=mine.net")
NET = """
from torch import nn
def net():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, {0}), nn.ReLU(), nn.Linear({0}, 10))
"""


def save_points(name, seed=0):
    x = np.random.default_rng(seed).normal(size=(80, 3))
    np.savez(name, x_train=x, y_train=x[:, 0] > 0)


@pytest.mark.parametrize(
    ("imports", "width"),
    [
        ("from parts.inner import deep", "deep.WIDTH"),
        ("import sys; sys.path.insert(0, 'parts'); import deep", "deep.WIDTH"),
        ("import importlib", "importlib.import_module('parts.' + 'deep').WIDTH"),
    ],
)
def test_the_id_covers_what_is_really_imported(folder, monkeypatch, imports, width):
    monkeypatch.setattr("sys.path", [*sys.path])
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    (folder / "parts").mkdir()
    (folder / "parts/inner.py").write_text("from . import deep")
    (folder / "mine.py").write_text(imports + NET.format(width))
    ids = []
    for edit in ("WIDTH = 4", "WIDTH = 4", "WIDTH = 5"):
        (folder / "parts/deep.py").write_text(edit)
        forget_users_files(folder)
        (record,) = train_here(expansion_of(*MODEL).runs, options_for(folder))
        assert not record.failed
        ids.append(record.id)
    assert ids[0] == ids[1] != ids[2]


def test_code_that_is_edited_after_the_launch_is_not_stored_under_the_old_id(folder):
    (folder / "mine.py").write_text(NET.format(4))
    (experiment,), files = fingerprints.identified([expansion_of(*MODEL).runs[0].experiment], DATA)
    (folder / "mine.py").write_text(NET.format(5))
    with pytest.raises(InputError, match=r"mine\.py has changed since"):
        fingerprints.check_unchanged(experiment.dataset, files, DATA)


def test_the_id_covers_the_shape_of_a_datasets_samples(folder):
    ids = set()
    for shape in ("1, 3", "3"):
        (folder / "mine.py").write_text(
            "import torch\n"
            f"def points(): return [(torch.ones(3).reshape({shape}), n % 2) for n in range(20)]"
        )
        forget_users_files(folder)
        ids.add(runs_of("dataset=custom", "dataset._target_=mine.points")[0].id)
    assert len(ids) == 2


def test_the_seed_fixes_weights_that_are_drawn_with_numpy(folder):
    (folder / "mine.py").write_text(
        "import numpy, random\n" + NET.format(4).replace("def net", "def plain") + "def net():\n"
        "    model = plain()\n"
        "    model[1].bias.data += numpy.random.normal() + random.random()\n"
        "    return model"
    )
    first, second = (train_here(runs_of(*MODEL), options_for(folder / n))[0] for n in "ab")
    assert first.result.scores == second.result.scores


def test_an_argument_that_is_named_like_a_path_keeps_its_type():
    (run,) = expansion_of(*MODEL, "architecture.skip_path=false", "architecture.a_path=é/b").runs
    assert run.experiment.architecture.args == {"skip_path": False, "a_path": "é/b"}


def test_a_changed_copy_of_an_experiment_has_a_new_id():
    experiment = runs_of()[0].experiment
    assert experiment.id != experiment.model_copy(update={"precision": "float64"}).id


def test_data_that_was_moved_is_one_column(multiact, folder):
    save_points("a.npz")
    multiact("dataset=npz", "dataset.path=a.npz", "scheme=relu", "seed=0,1", *TINY)
    (folder / "a.npz").rename("b.npz")
    multiact("dataset=npz", "dataset.path=b.npz", "scheme=relu,sigmoid,tanh", "seed=0,1", *TINY)
    multiact("outputs", "--out", "all", main=collect.main)
    assert list(pd.read_csv("all/table.csv").columns) == ["scheme", "npz"]
    assert pd.read_csv("all/summary.csv").query("verdict == 'baseline'").scheme.item() == "relu"


def test_columns_are_headed_by_file_names(multiact):
    for seed, name in enumerate("abc"):
        save_points(name, seed)
    multiact("dataset=npz", "dataset.path=a.npz,b.npz,c.npz", *TINY, "name=t")
    headings = pd.read_csv("outputs/t/table.csv").columns[1:]
    assert list(headings) == [f"npz dataset.path={name}.npz" for name in "abc"]
    assert Path("outputs/t/table.md").read_text().startswith("| scheme | a.npz | b.npz | c.npz |")


def test_runs_from_before_a_change_of_semantics_stay_apart(multiact, monkeypatch):
    multiact(*TINY)
    monkeypatch.setattr(run_module, "SEMANTICS", 2)
    multiact(*TINY)
    multiact("outputs", "--out", "all", main=collect.main)
    assert pd.read_csv("all/table.csv").select_dtypes("number").size == 2


def test_no_row_has_a_plain_name_unless_it_is_plain(multiact):
    deep = (*TINY, "architecture.depth=2")
    multiact(*deep, "scheme=relu", "scheme.sites.1=sigmoid")
    multiact(*deep, "scheme=tanh")
    assert "relu scheme.sites.1=sigmoid" in multiact("outputs", main=collect.main).out


def test_a_stray_run_of_one_seed_cannot_win_the_tuning(multiact):
    multiact(*TINY, "scheme=relu,tanh", "seed=range(4)", "training.lr=1e-4,1e-3")
    multiact(*TINY, "scheme=relu", "training.lr=3e-2")
    multiact(*TINY, "scheme=abs", "seed=9")
    shown = multiact("outputs", "--tune", "training.lr", "--out", "all", main=collect.main).out
    chosen = pd.read_csv("all/summary.csv").query("selected").set_index("scheme")
    assert chosen["training.lr"]["relu"] == 1e-3
    assert chosen.p_adjusted.notna().to_dict() == {"relu": False, "tanh": True, "abs": False}
    assert "untested" in shown


def test_a_group_can_be_tuned_and_the_rows_cannot(multiact):
    recipes = ("training=default,flags", "training.validation=0.1", *TINY, "name=t")
    assert multiact(*recipes, "sweep.tune=[training]").status == 0
    summary = pd.read_csv("outputs/t/summary.csv")
    assert summary.query("selected").validation_mean.item() == summary.validation_mean.max()
    for key in ("scheme", "scheme.activation"):
        assert "cannot be tuned" in multiact("scheme=relu,abs", f"sweep.tune=[{key}]").err


def test_an_override_applies_to_the_options_that_it_fits():
    runs = runs_of("architecture=mlp,cnn", "architecture.width=32")
    assert [run.experiment.architecture.width for run in runs] == [32, None]
