"""The GPU path, timed on random images of the real shapes, so that no data set is needed."""

import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.contenders import timed
from benchmarks.versus import WORKLOADS


def main():
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        files = {}
        for name, shape, count in [("mnist", (28, 28), 60_000), ("cifar10", (32, 32, 3), 50_000)]:
            files[name] = Path(scratch, f"{name}.npz")
            sizes = {"train": count, "test": 10_000}
            arrays = {
                f"x_{k}": random.integers(256, size=(n, *shape), dtype=np.uint8)
                for k, n in sizes.items()
            }
            np.savez(
                files[name],
                **arrays,
                **{f"y_{k}": random.integers(10, size=n) for k, n in sizes.items()},
            )

        def seconds(name, *overrides):
            data = ("dataset=npz", f"dataset.path={files[name]}")
            return timed(*overrides, *data, "device=cuda", f"output_dir={scratch}").seconds

        mlp = seconds("mnist", *WORKLOADS["mlp"].overrides)
        cnn = seconds("cifar10", *WORKLOADS["cnn"].overrides)
        print(f"{torch.cuda.get_device_name()}, on random data")
        print(
            f"mlp grid {mlp:.0f} s, cnn grid {cnn:.0f} s, sweep=paper at most {2 * mlp + cnn:.0f} s"
        )
        ladder = ("sweep=absolute", "seed=range(20)", "training.rungs=1")
        one, three = (seconds("mnist", *ladder, f"training.epochs={n}") for n in (1, 3))
        print(f"20 seeds of sweep=absolute: {(three - one) / 2:.1f} s an epoch")
    print("With the real data at hand: python -m benchmarks.versus --device cuda")


if __name__ == "__main__":
    main()
