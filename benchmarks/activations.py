"""A user's activation beside ReLU, as whole commands, and on `cnn` beside the peers."""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks.contenders import PEERS, run_peer, timed
from benchmarks.slices import sliced
from benchmarks.versus import DATA_DIR, MOST_DISAGREEMENT, show
from multiact.data.official import CLASS_NAMES, read

SEEDS, REPEATS = 6, 3
USERS = ("users.telu", "users.Swish")
SCHEMES = ("relu", "gelu", "mish", "prelu", "x*tanh(exp(x))", *USERS)
RIVALS = {"tuned PyTorch": "torch_loop", "torch.compile": "torch_loop compile", "JAX": "jax_loop"}
SLICE, TRAINED, EVALUATED = 6400, 45_000, 60_000  # samples; the last two are of one epoch's run


def whole_commands(dataset, epochs, scratch):
    """The least seconds of each scheme, timed in turns."""
    seconds = {scheme: [] for scheme in SCHEMES}
    for repeat in range(REPEATS if epochs == 1 else 1):
        for scheme in SCHEMES:
            sweep = f"dataset={dataset}", f"training.epochs={epochs}", f"seed=range({SEEDS})"
            place = "device=cpu", f"output_dir={scratch}/{repeat}"
            seconds[scheme].append(timed(*sweep, f"scheme={scheme}", *place).seconds)
    least = {scheme: min(times) for scheme, times in seconds.items()}
    ratios = (f"{name} {s:.1f} s ({s / least['relu']:.2f}×)" for name, s in least.items())
    print(f"{dataset}, {SEEDS} seeds, {epochs} epochs:", *ratios, sep="\n    ", flush=True)
    return least


def against_peers(scheme, ours_by_epochs, scratch):
    overrides = "architecture=cnn", f"scheme={scheme}"
    task, ours = sliced(read("cifar10", DATA_DIR), overrides, SLICE, "cpu", scratch, seeds=2)
    task |= {"torchvision": CLASS_NAMES["cifar10"], "data_dir": str(DATA_DIR), "seeds": 1}
    peers = {label: run_peer(script, task, scratch) for label, script in RIVALS.items()}
    for label, peer in peers.items():
        if max(abs(peer.accuracies[job] - ours[job]) for job in ours) > MOST_DISAGREEMENT:
            sys.exit(f"{label} did not do the same work: {peer.accuracies} against {ours}")
    for epochs, seconds in ours_by_epochs.items():
        times = {"multiact": seconds[scheme]}
        for label, peer in peers.items():
            per_run = epochs * TRAINED * peer.train + EVALUATED * peer.evaluate
            times[label] = peer.overhead + SEEDS * per_run / peer.processes
        show(f"{scheme} on cnn, {epochs} epochs", times)


def main():
    os.environ["PYTHONPATH"] = str(PEERS)
    sys.path.append(str(PEERS))
    with tempfile.TemporaryDirectory() as scratch:
        on_cnn = {epochs: whole_commands("cifar10", epochs, scratch) for epochs in (1, 5)}
        for epochs in (1, 5):
            whole_commands("mnist", epochs, scratch)
    for scheme in USERS:
        with tempfile.TemporaryDirectory() as scratch:
            against_peers(scheme, on_cnn, Path(scratch))


if __name__ == "__main__":
    main()
