"""Folders and .npz files as people really save them."""

import numpy as np
import pytest
import torch
from conftest import TINY, options_for, runs_of, train_here
from PIL import Image
from test_data import IMAGES, LABELS, data_of, refusal

from multiact import load

FOLDER, NPZ = ("dataset=folder", "dataset.path=set"), ("dataset=npz", "dataset.path=d.npz")


def save_images(root, count=6, pixels=IMAGES[0, 0], suffix="png", **how):
    for label in ("ant", "bee"):
        (root / label).mkdir(parents=True)
        for number in range(count):
            Image.fromarray(pixels).save(root / label / f"{number}.{suffix}", **how)


@pytest.mark.parametrize(
    ("names", "sizes"),
    [
        (("Training", "Testing"), (11, 1, 6)),
        (("seg_train", "seg_test"), (11, 1, 6)),
        (("training_set", "valid"), (11, 1, 6)),
        (("train", "val", "test"), (12, 6, 4)),
    ],
)
def test_folders_of_splits_are_no_classes(folder, names, sizes):
    for name, count in zip(names, (6, 3, 2), strict=False):
        save_images(folder / "set" / name, count)
    data = data_of(*FOLDER)
    assert data.classes == ["ant", "bee"]
    assert (len(data.train), len(data.validation), len(data.test)) == sizes
    assert "2 classes: 'ant' 6, 'bee' " in data.note


def test_sixteen_bits_are_kept_and_not_mixed_with_eight(folder):
    dim = IMAGES[0, 0].astype(np.uint16)
    save_images(folder / "set", pixels=dim)
    assert np.array_equal(data_of(*FOLDER).train.inputs[0, 0], dim)
    Image.fromarray(IMAGES[0, 0]).save("set/ant/plain.png")
    assert "plain.png: save all alike" in refusal(*FOLDER, "dataset.seed=1")


def test_a_rotated_photo_is_upright_and_not_squashed(folder):
    exif = Image.Exif()
    exif[0x0112] = 6
    save_images(folder / "set", pixels=IMAGES[0, 0, :2], suffix="jpg", exif=exif)
    assert data_of(*FOLDER).shape == (1, 6, 2)


def test_a_file_counts_once_however_it_is_linked_and_a_dangling_link_is_named(folder):
    save_images(folder / "set")
    (folder / "set/ant/loop").symlink_to("..")
    (folder / "set/ant/bees").symlink_to("../bee")
    data = data_of(*FOLDER, "training.validation=0")
    assert torch.cat([data.train.targets, data.test.targets]).bincount().tolist() == [6, 6]
    (folder / "set/bee/gone.png").symlink_to("moved.png")
    assert "gone.png is a link to moved.png" in refusal(*FOLDER, "dataset.seed=1")


@pytest.mark.parametrize(
    ("names", "sizes"),
    [
        ("x y", (22, 2, 6)),
        ("X y class_names", (22, 2, 6)),
        ("train_images train_labels test_images test_labels", (27, 3, 30)),
        ("x_train y_train x_val y_val", (27, 3, 30)),
        ("X_train Y_train X_valid Y_valid X_test Y_test", (30, 30, 30)),
    ],
)
def test_arrays_under_the_names_that_people_give_them(folder, names, sizes):
    np.savez("d.npz", **dict(zip(names.split(), [IMAGES[:30], LABELS[:30]] * 3, strict=False)))
    data = data_of(*NPZ)
    assert (len(data.train), len(data.validation), len(data.test)) == sizes


def test_time_stamps_keep_their_seconds(folder):
    late = np.arange(600) % 2
    stamps = 1.7e9 + 40 * late + np.random.default_rng(0).normal(0, 4, 600)
    np.savez("d.npz", x_train=stamps, y_train=late)
    runs = runs_of(*NPZ, "architecture.width=50", "training.lr=0.03")
    (record,) = train_here(runs, options_for(folder, save_weights=True))
    model = load(record.folder)
    assert record.score("test") == 100
    assert model(model.preprocess(torch.tensor(stamps[:, None]))).argmax(1).tolist() == [*late]


def test_splits_on_different_scales_and_amounts_are_refused(folder):
    np.savez("d.npz", x_train=IMAGES, y_train=LABELS, x_test=IMAGES / 255, y_test=LABELS)
    assert "uint8 up to 255, but test inputs float32 up to 1" in refusal(*NPZ)
    np.savez("amounts.npz", x_train=IMAGES, y_train=np.arange(60) // 2 * 7.0)
    amounts = ("dataset=npz", "dataset.path=amounts.npz")
    assert "30 different numbers from 0 to 203" in refusal(*amounts)
    assert (
        len(data_of(*amounts, "dataset.task=classification", "training.validation=0").classes) == 30
    )


def test_a_rare_class_shows_what_a_constant_guess_scores(multiact):
    np.savez("d.npz", x_train=np.arange(500.0), y_train=np.arange(500) % 50 == 0)
    assert "A constant guess scores 98.00 on d.npz" in multiact(*NPZ, *TINY).out
