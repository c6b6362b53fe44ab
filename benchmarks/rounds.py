"""What a run costs under seed=auto, over what it costs in a fixed sweep of as many runs.

python -m benchmarks.rounds
"""

import tempfile
import time

import multiact

# Rows that stay open to the limit, so that both commands train the very same runs.
SWEEPS = {
    "digits": ("dataset=digits", 50),
    "mnist1d": ("dataset=mnist1d", 28),
    "mnist": ("dataset=mnist architecture.width=100 training.epochs=3", 14),
}
SCHEMES = "scheme=relu,leaky_relu(x,1e-4),leaky_relu(x,2e-4),leaky_relu(x,3e-4)"


def seconds_per_run(*arguments: str) -> float:
    with tempfile.TemporaryDirectory() as store:
        start = time.perf_counter()
        results = multiact.sweep(*arguments, SCHEMES, f"output_dir={store}")
        return (time.perf_counter() - start) / len(results.runs)


if __name__ == "__main__":
    seconds_per_run("seed=0")  # which compiles the kernels
    for name, (arguments, seeds) in SWEEPS.items():
        fixed = seconds_per_run(*arguments.split(), f"seed=range({seeds})")
        auto = seconds_per_run(*arguments.split(), "seed=auto", f"max_seeds={seeds}")
        print(f"{name:8} {fixed:.3f} s a run, {auto:.3f} s with seed=auto: {auto / fixed:.2f}×")
