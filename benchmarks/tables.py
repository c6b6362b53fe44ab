"""Tables: scores beside scikit-learn's MLP, the time to load, and regression's speed.

python -m benchmarks.tables [scores] [loading] [regression]
"""

import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.neural_network import MLPClassifier, MLPRegressor

import multiact
from multiact.config.reading import read_request
from multiact.data.resident import data_for

SEEDS = 10
# Each is timed in a new process, after the same imports. A virtual machine takes freed memory
# back within seconds, so the one that started sooner would get its pages more cheaply.
SETUP = """
import gc, time, pandas, multiact.data.tables.reading, multiact.data.tables.encoding
from multiact.config.reading import read_request
from multiact.data.resident import data_for
from multiact.identity.fingerprints import identified
arguments = ['dataset=table', f'dataset.path={path}', 'dataset.label=y']
experiment = read_request(arguments).expansion.runs[0].experiment
gc.freeze()  # as a worker does after its imports
"""
PANDAS = "pandas.read_csv(path)"
OURS = "data_for(identified([experiment], None).experiments[0], None, 'cpu')"


def table(path: Path, *others: str) -> list[str]:
    return ["dataset=table", f"dataset.path={path}", *others]


def scores(folder: Path) -> None:
    """Both get the same rows and standardised features, and their own default recipes."""
    warnings.simplefilter("ignore")  # that its 200 epochs are over
    for name in ("diabetes", "wine", "breast_cancer"):
        path, task = (
            folder / f"{name}.csv",
            "regression" if name == "diabetes" else "classification",
        )
        getattr(datasets, f"load_{name}")(as_frame=True).frame.to_csv(path, index=False)
        arguments = table(path, "dataset.label=target", f"dataset.task={task}")
        ours = multiact.sweep(*arguments, f"seed=range({SEEDS})", f"output_dir={folder}").summary
        data = data_for(read_request(arguments).expansion.runs[0].experiment, folder, "cpu")
        theirs = [score_of_scikit_learn(data, seed) for seed in range(SEEDS)]
        print(
            f"{name:14} {ours.metric[0]:9} ours {ours['mean'][0]:.2f} ± {ours['std'][0]:.2f}, "
            f"scikit-learn {np.mean(theirs):.2f} ± {np.std(theirs, ddof=1):.2f}"
        )


def score_of_scikit_learn(data, seed: int) -> float:
    kind = MLPRegressor if data.task.name == "regression" else MLPClassifier
    model = kind(random_state=seed).fit(data.train.inputs, data.train.targets.flatten())
    predictions, targets = model.predict(data.test.inputs), data.test.targets.flatten().numpy()
    if kind is MLPClassifier:
        return 100 * np.mean(predictions == targets)
    return data.task.spreads[0] * np.sqrt(np.mean((predictions - targets) ** 2))


def made_up(rows: int) -> pd.DataFrame:
    """40 columns of fractions, some missing, 5 of counts, 4 of words, and the label."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, 40)).round(5)).add_prefix("x")
    frame.loc[random.random(rows) < 0.05, "x0"] = np.nan
    for number in range(5):
        frame[f"count{number}"] = random.integers(1000, size=rows)
    for number in range(4):
        frame[f"word{number}"] = random.choice(["north", "south", "east", "west"], rows)
    return frame.assign(y=np.where(frame.x1 * frame.x2 > 0, "yes", "no"))


def seconds_of(code: str, path: Path) -> float:
    timed = f"start = time.perf_counter(); kept = {code}; print(time.perf_counter() - start)"
    return float(
        subprocess.check_output([sys.executable, "-c", f"path = {str(path)!r}{SETUP}{timed}"])
    )


def loading(folder: Path) -> None:
    from pyarrow import Table, csv

    for rows in (100_000, 1_000_000):
        csv.write_csv(Table.from_pandas(made_up(rows)), path := folder / "large.csv")
        pairs = [[seconds_of(code, path) for code in (OURS, PANDAS)] for _ in range(5)]
        ours, theirs = np.median(pairs, axis=0)
        print(f"{rows:9,} rows: {ours:.2f} s, pandas {theirs:.2f} s, ratio {ours / theirs:.2f}")


def regression(folder: Path) -> None:
    frame = made_up(20_000)
    frame.assign(amount=frame.x1 * frame.x2).to_csv(path := folder / "both.csv", index=False)
    for label, other in ("y", "amount"), ("amount", "y"):
        arguments = table(path, f"dataset.label={label}", f"dataset.drop={other}")
        start = time.perf_counter()
        sweep = "scheme=relu,gelu,abs,snake", "seed=range(5)", "training.epochs=10"
        runs = multiact.sweep(*arguments, *sweep, f"output_dir={folder}").runs
        seconds = time.perf_counter() - start
        print(f"label {label:7} {runs.seconds.sum():.1f} s of training, {seconds:.1f} s in all")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in scores, loading, regression:
            if part.__name__ in sys.argv or len(sys.argv) == 1:
                part(Path(scratch))
