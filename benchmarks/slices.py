"""A slice of a workload: multiact trains it, and the same jobs are written out for the peers."""

import numpy as np
import torch
from torch import nn

from benchmarks.contenders import timed
from multiact.models.building import build_models
from multiact.nn.activation import FIRST_EVALUATION_PASS, sites_of
from multiact.runs.store import Store
from multiact.spec.run import Experiment, Run
from multiact.spec.streams import generator

TEST_SAMPLES = 3200


def sliced(splits, overrides, samples, device, scratch, seeds=1):
    """One epoch on the first `samples`. Returns the peers' task, and multiact's accuracies."""
    (x, y), (test_x, test_y) = splits
    npz, store = scratch / "slice.npz", Store(scratch / "slice")
    test = {"x_test": test_x[:TEST_SAMPLES], "y_test": test_y[:TEST_SAMPLES]}
    np.savez(npz, x_train=x[:samples], y_train=y[:samples], **test)
    one_epoch = ("training.epochs=1", "training.protocol=fixed", "training.validation=0")
    overrides = [each for each in overrides if not each.startswith("training.rungs")]
    data = ("dataset=npz", f"dataset.path={npz}", f"output_dir={store.root.parent}")
    timed(*overrides, *one_epoch, *data, f"device={device}", f"seed=range({seeds})")

    records = list(map(store.get, store.ids()))
    records.sort(key=lambda record: (record.seed, record.settings["scheme"]["name"]))
    runs = [Run(Experiment.parse(record.settings), record.seed) for record in records]
    architecture = runs[0].experiment.architecture
    side = architecture.pad_to or x.shape[1]
    models = build_models(runs, (x[0].size // x.shape[1] ** 2, side, side), 10)
    arrays = {}  # so that weights which runs share are pickled once
    jobs = [_job(run, model, samples, arrays) for run, model in zip(runs, models, strict=True)]
    task = {
        "npz": str(npz),
        "train_samples": samples,
        "test_samples": TEST_SAMPLES,
        "device": device,
        "margin": (side - x.shape[1]) // 2,
        "raw": architecture.scaling == "raw",
        "seeds": seeds,
        "jobs": jobs,
    }
    return task, {job["name"]: r.score("test") for job, r in zip(jobs, records, strict=True)}


def _job(run, model, samples, arrays):
    training = run.experiment.training

    def sizes(site, first, samples):
        passes = -(-samples // training.batch_size) if site.rule.redraws else 1
        return site.rule.sizes(site.key, first + torch.arange(passes)).numpy()

    return {
        "name": (run.experiment.scheme.name + f" {run.seed}").removesuffix(" 0"),
        "layers": [
            (
                layer.kind,
                module.padding[0]
                if isinstance(module, nn.Conv2d)
                else getattr(layer, "size", None),
            )
            for layer, module in zip(run.experiment.architecture.layers, model, strict=True)
        ],
        "weights": [arrays.setdefault(each, each.detach().numpy()) for each in model.parameters()],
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
