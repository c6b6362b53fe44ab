"""What the peers share: reading their jobs, and reporting accuracy and the time in each phase.

A job is a dict: `layers` (kind and settings), initial `weights`, the batch `order`, for each site
its palette and block sizes by pass, and the recipe. So every contender does the very same sums.
"""

import json
import pickle
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np


def read_task(path, tuned=True):
    task = pickle.loads(Path(path).read_bytes())
    for job in task["jobs"] if tuned else []:
        if any("." in name for site in job["sites"] for name in site["palette"]):
            continue  # the users' activations are not monotone
        # As an expert would, pool before the activation.
        layers = job["layers"]
        for at in range(1, len(layers)):
            if (layers[at - 1][0], layers[at][0]) == ("site", "max_pool"):
                layers[at - 1], layers[at] = layers[at], layers[at - 1]
    return task


def torchvision_arrays(task):
    """The whole data set, loaded as a PyTorch user loads it, and then cut to the slice."""
    if "torchvision" not in task:  # made-up data
        with np.load(task["npz"]) as file:
            return [file[name] for name in ("x_train", "y_train", "x_test", "y_test")]
    from torchvision import datasets

    arrays = []
    for train, count in [(True, task["train_samples"]), (False, task["test_samples"])]:
        split = getattr(datasets, task["torchvision"])(task["data_dir"], train=train)
        arrays += [np.asarray(split.data)[:count], np.asarray(split.targets)[:count]]
    return arrays


def prepared(images, task):
    """Channels last, padded and scaled."""
    images = images.reshape(*images.shape[:3], -1).astype(np.float32)
    margin = task["margin"]
    images = np.pad(images, [(0, 0), (margin, margin), (margin, margin), (0, 0)])
    return images if task["raw"] else images / np.float32(127.5) - 1


def orders(task):
    """[steps, seeds, samples]. Jobs are sorted by seed, and those of one seed share an order."""
    jobs = task["jobs"][:: len(task["jobs"]) // task["seeds"]]
    return np.stack([job["order"].reshape(-1, job["batch_size"]) for job in jobs], 1)


def codes(site, table):
    """[passes, units] of positions in the palette."""
    sizes = site[table]
    return np.stack([np.repeat(np.arange(len(row), dtype=np.int8), row) for row in sizes])


class Report:
    def __init__(self):
        self.seconds, self.accuracies = {"train": 0.0, "evaluate": 0.0}, {}

    @contextmanager
    def timing(self, phase):
        start = time.perf_counter()
        yield
        self.seconds[phase] += time.perf_counter() - start

    def print(self):
        print("REPORT", json.dumps(vars(self)), flush=True)


def microseconds_per_sample(step, batch, seconds=4):
    """The median step. Processes wait for each other, so that all cores are busy throughout."""
    for number in range(3):
        step(number)
    print("ready", flush=True)
    input()
    times = []
    while sum(times) < seconds:
        start = time.perf_counter()
        step(3 + len(times))
        times.append(time.perf_counter() - start)
    return 1e6 * float(np.median(times)) / batch
