"""What training leaves on disk: checkpoints on the way, and a run's files at the end."""

import io
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from multiact.data.resident import Data
from multiact.nn.activation import sites_of
from multiact.runs.record import (
    HISTORY,
    LOSSES,
    PLANE,
    PORTRAIT,
    PREDICTIONS,
    WEIGHTS,
    Result,
    Site,
)
from multiact.spec.run import Run
from multiact.tasks.metrics import SPLITS
from multiact.tasks.regression import Regression
from multiact.training.fit import Member, Outcome
from multiact.training.protocols import Standing
from multiact.worker.health import health_of
from multiact.worker.portraits import portrait_of


def checkpoint_of(member: Member) -> bytes:
    state = vars(member) | {"run": None, "standing": tuple(member.standing)}
    return _written(torch.save, state | {"history": torch.from_numpy(np.array(member.history))})


def member_from(checkpoint: bytes, run: Run) -> Member:
    state = torch.load(io.BytesIO(checkpoint), weights_only=True)
    standing, history = Standing(*state["standing"]), state["history"].tolist()
    return Member(**state | {"run": run, "standing": standing, "history": history})


def result_of(outcome: Outcome, model: nn.Module, data: Data, **circumstances: Any) -> Result:
    """`model` is a run's initial model. That run may be a twin of the one that was trained."""
    return Result(
        status="diverged" if outcome.diverged else "done",
        scores=outcome.scores,
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        epochs=len(outcome.member.history),
        seconds=round(outcome.member.seconds, 3),
        task=data.task.name,
        classes=data.task.outputs,
        samples={name: len(split) for name, split in data.splits.items() if name in SPLITS},
        sites=[Site(list(s.rule.palette), s.host_sizes, s.rule.redraws) for s in sites_of(model)],
        **circumstances,
    )


def files_of(outcome: Outcome, data: Data) -> dict[str, bytes]:
    predictions, targets, losses = outcome.answers["test"]
    files = {
        HISTORY: _history(outcome.member, data),
        PREDICTIONS: _npy(data.task.for_storing(np.stack([predictions, targets]))),
        LOSSES: _npy(losses),
    }
    if "plane" in outcome.answers:
        files[PLANE] = _npy(data.task.for_storing(outcome.answers["plane"].predictions))
    return files


def portrait_file(outcome: Outcome, model: nn.Module, data: Data) -> dict[str, bytes]:
    batch = min(outcome.member.run.experiment.training.batch_size, len(data.train))
    weights, portrait = outcome.member.weights, None
    with suppress(Exception):  # trying the user's code on other inputs must not cost a trained run
        portrait = portrait_of(model, weights, batch, data.scale)
        if outcome.is_examined and weights and not outcome.diverged:
            portrait = replace(portrait, health=health_of(model, weights, data))
    return {PORTRAIT: portrait.as_stored()} if portrait else {}


def weights_of(outcome: Outcome, model: nn.Module, data: Data) -> dict[str, bytes]:
    assert outcome.member.weights is not None
    # A tensor that has several names is trained under one of them.
    initial = model.state_dict(keep_vars=True)
    trained = {id(initial[name]): each for name, each in outcome.member.weights.items()}
    saved: dict[str, Any] = {
        "weights": {name: trained.get(id(each), each.detach()) for name, each in initial.items()},
        "classes": data.classes,
        "input_shape": data.shape,
        "scale": data.scale.cpu(),
        "shift": data.shift.cpu(),
        "offsets": data.offsets,
        "encoding": data.encoding and data.encoding.as_stored(),
    }
    if isinstance(data.task, Regression):
        saved |= {"means": data.task.means, "spreads": data.task.spreads}
    return {WEIGHTS: _written(torch.save, saved)}


def _history(member: Member, data: Data) -> bytes:
    norms = [f"gradient_norm_{layer + 1}" for layer in range(len(member.gradient_norms))]
    lines = [",".join(["epoch", "lr", "loss", data.task.metric.column("validation"), *norms])]
    for epoch, row in enumerate(member.history, 1):
        lines.append(",".join(f"{value:.7g}" for value in (epoch, *row)))
    return "\n".join([*lines, ""]).encode()


def _npy(array: Any) -> bytes:
    return _written(lambda value, file: np.save(file, value), array)


def _written(save: Callable[[Any, io.BytesIO], None], value: Any) -> bytes:
    file = io.BytesIO()
    save(value, file)
    return file.getvalue()
