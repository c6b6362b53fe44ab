"""How often the verdicts are false, how often they come, and how many runs seed=auto saves.

python -m benchmarks.error_rates [sweeps for each figure]
"""

import sys
import tempfile
from statistics import fmean

import numpy as np

import multiact
from benchmarks import simulating
from benchmarks.simulating import auto_verdicts, fixed_verdicts, names_a_winner

SWEEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
SEEDS, MOST_SEEDS, ROWS = (2, 3, 5, 10, 30, 100), 100, 4
RANDOM = np.random.default_rng(0)


def real_scores(*arguments: str) -> np.ndarray:
    """[cells, 400 seeds]."""
    with tempfile.TemporaryDirectory() as store:
        runs = multiact.sweep(*arguments, "seed=range(400)", f"output_dir={store}").runs
    return runs.test_accuracy.to_numpy().reshape(-1, 400)


def sources() -> dict[str, tuple[simulating.Noise, int, str]]:
    """Each with its rows, and their rule."""
    small = ("architecture.width=32", "training.epochs=5")
    pair = real_scores(
        *small, "scheme=once_layerwise_double", "scheme.palette=[sigmoid,tanh],[tanh,sigmoid]"
    )
    (flag,) = real_scores("sweep=flags", "dataset=cross", "scheme=relu")

    def mirrored(random, shape):
        # Either palette may be the baseline's, so that the 400 seeds favour neither.
        drawn = pair[:, random.integers(400, size=shape[1])]
        return np.where(random.random(shape[1]) < 0.5, drawn, drawn[::-1])

    return {
        "normal": (simulating.normal, ROWS, "plain"),
        "rounded": (lambda random, shape: (0.5 * random.normal(size=shape)).round(), ROWS, "plain"),
        "two-humped": (simulating.two_humped, ROWS, "plain"),
        "a tenth fail": (simulating.rare_failures, ROWS, "plain"),
        "real: ReLU on cross": (lambda random, shape: random.choice(flag, shape), ROWS, "plain"),
        "real: the seed picks sigmoid or tanh": (mirrored, 2, "once_layerwise"),
    }


def show(name: str, noise, rows: int, is_wrong, **question) -> None:
    def rate(verdicts) -> str:
        return f"{100 * fmean(is_wrong(verdicts()) for _ in range(SWEEPS)):5.1f}"

    fixed = [
        rate(lambda n=n: fixed_verdicts(noise(RANDOM, (rows, n)), n, **question)) for n in SEEDS
    ]
    auto = rate(lambda: auto_verdicts(noise(RANDOM, (rows, MOST_SEEDS)), **question)[0])
    print(f"{name:40}", *fixed, auto, flush=True)


def shifted(noise, by: float):
    return lambda random, shape: noise(random, shape) + by * (np.arange(shape[0]) > 0)[:, None]


def savings() -> None:
    """Twelve rows: eight are far from the baseline, two near, and one close."""
    gains = np.array([0, 12, 10, 8, 8, -8, -8, -10, -20, 3, -3, 0.7])[:, None]
    sweeps = [RANDOM.normal(size=(len(gains), 400)) + gains for _ in range(SWEEPS // 10)]
    found = [auto_verdicts(scores) for scores in sweeps]
    runs = fmean(count for _, count in found)

    def agreeing(seeds: int) -> list[bool]:
        pairs = zip(sweeps, found, strict=True)
        return [fixed_verdicts(scores, seeds) == verdicts for scores, (verdicts, _) in pairs]

    counts = range(5, 101, 5)
    agreements = np.array([agreeing(seeds) for seeds in counts])
    print(f"seed=auto takes {runs:.0f} runs. The same verdicts take, with fixed seeds:")
    for share in (0.5, 0.8, 0.95):
        fixed = len(gains) * counts[np.argmax(agreements.mean(axis=1) >= share)]
        print(f"  {fixed} runs in {share:.0%} of sweeps, of which auto takes {runs / fixed:.2f}")


def main() -> None:
    print(f"{'% of sweeps, by seeds':40}", *(f"{n:5}" for n in SEEDS), " auto")
    print("Any better or worse, where all are alike")
    for name, (noise, rows, rule) in sources().items():
        show(f"  {name}", noise, rows, names_a_winner, rule=rule)
    print("Any equivalent, where the rows differ from the baseline by the margin")
    apart = shifted(simulating.normal, 0.5)
    rounded = {"normal": apart, "rounded": lambda random, shape: apart(random, shape).round()}
    for name, noise in rounded.items():
        show(f"  {name}", noise, ROWS, lambda verdicts: "equivalent" in verdicts, margin=0.5)
    print("Better, where one row leads by so many standard deviations of a run")
    for lead in (1, 3, 6):
        show(f"  {lead}", shifted(simulating.normal, lead), 2, lambda each: each == ["better"])
    savings()
    print("Any better or worse, in a table of three columns or in its overall answer")
    show("  normal", simulating.normal, 3 * ROWS, names_a_winner, columns=3)


if __name__ == "__main__":
    main()
