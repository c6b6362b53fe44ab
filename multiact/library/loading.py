"""A stored run's model, back as an `nn.Module`."""

import os
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from multiact.data.resident import padded
from multiact.errors import InputError
from multiact.nn.models import build_model
from multiact.runs.record import WEIGHTS, Record
from multiact.spec.run import Experiment, Run


def load(folder: str | os.PathLike[str]) -> nn.Module:
    """The trained model, on the CPU and in evaluation mode.

    It takes inputs as they were in training. `model.preprocess(x)` pads and scales raw ones, and
    `model.classes` names its outputs.
    """
    record = Record.open(Path(folder))
    if not record.has(WEIGHTS):
        raise InputError(f"{folder} has no weights: repeat its command with save_weights=true")
    saved = torch.load(record.read(WEIGHTS), weights_only=True)
    run = Run(Experiment.parse(record.settings), record.seed)
    model = build_model(run, tuple(saved["input_shape"]), len(saved["classes"]))
    model.to(saved["scale"].dtype).load_state_dict(saved["weights"])
    pad_to = run.experiment.architecture.pad_to
    vars(model)["preprocess"] = partial(_preprocess, pad_to, saved["scale"], saved["shift"])
    vars(model)["classes"] = saved["classes"]
    return model.eval()


def _preprocess(pad_to: int | None, scale: Tensor, shift: Tensor, inputs: Tensor) -> Tensor:
    scale, shift = scale.to(inputs.device), shift.to(inputs.device)
    return padded(inputs, pad_to).to(scale.dtype) * scale + shift
