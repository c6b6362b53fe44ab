"""Made-up images in the shapes and numbers of the paper's data sets, so that none is needed."""

import numpy as np
import yaml

from multiact.spec.shipped import SWEEPS

SIZES = {
    "mnist": (60_000, (28, 28)),
    "fashion_mnist": (60_000, (28, 28)),
    "cifar10": (50_000, (32, 32, 3)),
}


def splits_like(name, samples=None):
    """Noise over a faint pattern for each class, so that there is something to learn."""
    random, (count, shape) = np.random.default_rng(list(SIZES).index(name)), SIZES[name]
    coarse = random.integers(
        64, size=(10, shape[0] // 4, shape[1] // 4, *shape[2:]), dtype=np.uint8
    )
    patterns = coarse.repeat(4, 1).repeat(4, 2)
    splits = []
    for size in (samples or count, samples or 10_000):
        labels = random.integers(10, size=size)
        noise = random.integers(192, size=(size, *shape), dtype=np.uint8)
        splits.append((noise + patterns[labels], labels))
    return splits


def write_like(name, folder, samples=None):
    """Returns the settings that stand for `dataset=name`."""
    (x, y), (test_x, test_y) = splits_like(name, samples)
    np.savez(folder / f"{name}.npz", x_train=x, y_train=y, x_test=test_x, y_test=test_y)
    net = "cnn" if name == "cifar10" else "mlp"
    return {
        "dataset": "npz",
        "dataset.path": str(folder / f"{name}.npz"),
        "dataset.name": name,
        "architecture": net,
        "training": f"paper_{net}",
    }


def write_paper(grids, folder):
    """Returns the arguments for sweep=paper on these `grids`."""
    sweep = yaml.safe_load((SWEEPS / "paper.yaml").read_bytes()) | {"grids": grids}
    (folder / "sweeps").mkdir()
    (folder / "sweeps/made_up.yaml").write_text(yaml.safe_dump(sweep))
    return "--config-dir", folder, "sweep=made_up"


def as_overrides(settings):
    return [f"{key}={value}" for key, value in settings.items()]
