"""A stored run's model, back as an `nn.Module`."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from multiact.data.resident import padded
from multiact.errors import InputError
from multiact.identity.probing import Model
from multiact.models.building import build_model
from multiact.nn.activation import sites_of
from multiact.runs.record import WEIGHTS, Record
from multiact.spec.run import Experiment, Run


def load(folder: str | os.PathLike[str]) -> nn.Module:
    """The trained model, on the CPU and in evaluation mode.

    It takes inputs as they were in training. `model.preprocess(x)` makes those of raw ones: a
    tensor, a DataFrame for a table, or a string for text. `model.classes` names its outputs, which
    for a regression are in the targets' own units.
    """
    record = Record.open(Path(folder))
    if not record.has(WEIGHTS):
        raise InputError(f"{folder} has no weights: repeat its command with save_weights=true")
    saved = torch.load(record.read(WEIGHTS), weights_only=True)
    run = Run(Experiment.parse(record.settings), record.seed)
    architecture, weights = run.experiment.architecture, saved["weights"]
    shape, classes = tuple(saved["input_shape"]), len(saved["classes"])
    model = build_model(run, shape, classes)
    if architecture.target and record.result.versions["multiact"].startswith("0.1."):
        if not Model(architecture, shape, classes).is_converted_as_in_version_0_1():
            raise InputError(
                f"version 0.1 converted the model of {folder} wrongly: repeat its command"
            )
        weights = _unwrapped(weights, model)
    model.to(saved["scale"].dtype).load_state_dict(weights)
    if "means" in saved:
        model.register_forward_hook(partial(_in_own_units, saved["means"], saved["spreads"]))
    if saved.get("encoding"):
        preprocess = partial(_features, saved["encoding"], saved["scale"].dtype)
    elif run.experiment.dataset.is_text:
        preprocess = partial(_tokens, saved["classes"])
    else:
        scaling = saved.get("offsets"), saved["scale"], saved["shift"]
        preprocess = partial(_scaled, architecture.pad_to, *scaling)
    vars(model)["preprocess"] = preprocess
    vars(model)["classes"] = saved["classes"]
    return model.eval()


def _unwrapped(weights: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """Version 0.1 kept a model that calls functions as `model`, beside a list of its `sites`."""
    if "sites.0.key" not in weights or "sites.0.key" in model.state_dict():
        return weights
    names = {module: name for name, module in model.named_modules()}
    renamed = {}
    for key, tensor in weights.items():
        part, _, rest = key.partition(".")
        if part == "sites":
            index, _, own = rest.partition(".")
            rest = f"{names[sites_of(model)[int(index)]]}.{own}"
        renamed[rest] = tensor
    return renamed


def _in_own_units(
    means: list[float], spreads: list[float], model: nn.Module, inputs: object, outputs: Tensor
) -> Tensor:
    return outputs * outputs.new_tensor(spreads) + outputs.new_tensor(means)


def _features(encoding: dict[str, Any], dtype: torch.dtype, frame: Any) -> Tensor:
    import pandas as pd

    from multiact.data.tables.encoding import Encoding

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"this model was trained on a table, and needs a DataFrame: {type(frame)}")
    return torch.from_numpy(Encoding.from_stored(encoding).features_of_raw(frame)).to(dtype)


def _tokens(characters: list[str], text: str) -> Tensor:
    """A batch of one window."""
    index = {character: position for position, character in enumerate(characters)}
    if strangers := set(text) - index.keys():
        raise InputError(f"the model's text has no {min(strangers)!r}")
    return torch.tensor([[index[character] for character in text]])


def _scaled(
    pad_to: int | None, offsets: Tensor | None, scale: Tensor, shift: Tensor, inputs: Tensor
) -> Tensor:
    scale, shift = scale.to(inputs.device), shift.to(inputs.device)
    if offsets is not None:
        inputs = inputs - offsets.to(inputs.device)
    return padded(inputs, pad_to).to(scale.dtype) * scale + shift
