"""A slice of a workload: multiact trains it, and the same jobs are written out for the peers."""

import json

import numpy as np
import torch
from torch import nn

from benchmarks.contenders import timed
from multiact.data.official import CLASS_NAMES, read
from multiact.nn.activation import FIRST_EVALUATION_PASS
from multiact.nn.models import build_model, sites_of
from multiact.randomness import generator
from multiact.spec.run import Experiment, Run

TEST_SAMPLES = 3200


def sliced(source, overrides, samples, data_dir, device, scratch):
    """One epoch on the first `samples`. Returns the peers' task, and multiact's accuracies."""
    (x, y), (test_x, test_y) = read(source, data_dir)
    npz, store = scratch / "slice.npz", scratch / "slice"
    test = {"x_test": test_x[:TEST_SAMPLES], "y_test": test_y[:TEST_SAMPLES]}
    np.savez(npz, x_train=x[:samples], y_train=y[:samples], **test)
    one_epoch = ("training.epochs=1", "training.protocol=fixed", "training.validation=0")
    overrides = [each for each in overrides if not each.startswith("training.rungs")]
    data = ("dataset=npz", f"dataset.path={npz}", f"output_dir={store}", f"device={device}")
    timed(*overrides, *one_epoch, *data, "seed=0")

    jobs, accuracies = [], {}
    for folder in sorted(store.glob("runs/*")):
        settings = json.loads((folder / "config.json").read_text())
        run = Run(seed=settings.pop("seed"), experiment=Experiment.parse(settings))
        architecture = run.experiment.architecture
        side = architecture.pad_to or x.shape[1]
        jobs.append(_job(run, (x[0].size // x.shape[1] ** 2, side, side), samples))
        accuracies[jobs[-1]["name"]] = json.loads((folder / "result.json").read_text())[
            "test_accuracy"
        ]
    task = {
        "torchvision": CLASS_NAMES[source],
        "data_dir": str(data_dir),
        "npz": str(npz),
        "train_samples": samples,
        "test_samples": TEST_SAMPLES,
        "device": device,
        "margin": (side - x.shape[1]) // 2,
        "raw": architecture.scaling == "raw",
        "jobs": sorted(jobs, key=lambda job: job["name"]),
    }
    return task, accuracies


def _job(run, shape, samples):
    model, training = build_model(run, shape, 10), run.experiment.training

    def sizes(site, first, samples):
        passes = -(-samples // training.batch_size) if site.rule.redraws else 1
        return site.rule.sizes(site.key, first + torch.arange(passes)).numpy()

    return {
        "name": run.experiment.scheme.name,
        "layers": [
            (
                layer.kind,
                module.padding[0]
                if isinstance(module, nn.Conv2d)
                else getattr(layer, "size", None),
            )
            for layer, module in zip(run.experiment.architecture.layers, model, strict=True)
        ],
        "weights": [parameter.detach().numpy() for parameter in model.parameters()],
        "sites": [
            {
                "palette": site.rule.palette,
                "training": sizes(site, 0, samples),
                "evaluation": sizes(site, FIRST_EVALUATION_PASS, TEST_SAMPLES),
            }
            for site in sites_of(model)
        ],
        "redraws": run.experiment.scheme.redraws,
        "order": generator(run.seed, "order", 0).permutation(samples),
        **training.model_dump(include={"optimizer", "lr", "eps", "batch_size"}),
    }
