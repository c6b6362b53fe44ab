"""What training leaves on disk: checkpoints on the way, and a run's files at the end."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from multiact.data.resident import Data
from multiact.nn.models import build_model, sites_of
from multiact.runs import store
from multiact.spec.run import Run
from multiact.training.fit import Member, Outcome
from multiact.training.protocols import Standing


def checkpoint_of(member: Member) -> bytes:
    state = vars(member) | {"run": None, "standing": tuple(member.standing)}
    return _written(torch.save, state | {"history": torch.from_numpy(np.array(member.history))})


def member_from(checkpoint: bytes, run: Run) -> Member:
    state = torch.load(io.BytesIO(checkpoint), weights_only=True)
    standing, history = Standing(*state["standing"]), state["history"].tolist()
    return Member(**state | {"run": run, "standing": standing, "history": history})


def record_of(
    run: Run, outcome: Outcome, data: Data, with_weights: bool
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The result and the files of `run`, which may be a twin of the run that was trained."""
    member, model = outcome.member, build_model(run, data.shape, len(data.classes))
    result = {
        "status": "diverged" if outcome.diverged else "done",
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "epochs": len(member.history),
        **{f"{split}_accuracy": accuracy for split, accuracy in outcome.accuracies.items()},
        "seconds": round(member.seconds, 3),
        "classes": len(data.classes),
        "sites": [
            {"palette": site.rule.palette, "sizes": site.host_sizes, "redraws": site.rule.redraws}
            for site in sites_of(model)
        ],
    }
    small = np.min_scalar_type(-len(data.classes))
    answers = np.stack([outcome.predictions["test"], data.test.labels.cpu().numpy()])
    files = {store.HISTORY: _history(member), store.PREDICTIONS: _npy(answers.astype(small))}
    if "plane" in outcome.predictions:
        files[store.PLANE] = _npy(outcome.predictions["plane"].astype(small))
    if with_weights:
        assert member.weights is not None
        weights = model.state_dict() | member.weights
        inputs = {"input_shape": data.shape, "scale": data.scale.cpu(), "shift": data.shift.cpu()}
        files[store.WEIGHTS] = _written(
            torch.save, {"weights": weights, "classes": data.classes, **inputs}
        )
    return result, files


def _history(member: Member) -> bytes:
    norms = [f"gradient_norm_{layer + 1}" for layer in range(len(member.gradient_norms))]
    lines = [",".join(["epoch", "lr", "loss", "validation_accuracy", *norms])]
    for epoch, row in enumerate(member.history, 1):
        lines.append(",".join(f"{value:.7g}" for value in (epoch, *row)))
    return "\n".join([*lines, ""]).encode()


def _npy(array: Any) -> bytes:
    return _written(lambda value, file: np.save(file, value), array)


def _written(save: Callable[[Any, io.BytesIO], None], value: Any) -> bytes:
    file = io.BytesIO()
    save(value, file)
    return file.getvalue()
