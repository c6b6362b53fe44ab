"""A module as a list of layers that can be packed, from watching it train and evaluate."""

import random
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from multiact.conversion.recording import Inputs, Operation, Recording, record, trying
from multiact.engines.layers import Layer, Unpackable, Value
from multiact.engines.recognising import WHOLE_MODULES, layer_of_function, layer_of_module
from multiact.models.layer_lists import Shape
from multiact.nn.activation import parameters_of_sites
from multiact.nn.graphing import python_state
from multiact.nn.recomputing import is_checkpoint
from multiact.spec.run import Experiment

Blueprint = tuple[Layer, ...]
_QUESTIONS_OF_SHAPE = {"get", "size", "dim", "len", "numel", "ndimension", "is_floating_point"}
_of_layer_lists: dict[object, Blueprint] = {}  # which are the same for every scheme and seed


def blueprint_of(model: nn.Module, shape: Shape, experiment: Experiment) -> Blueprint:
    """Raises Unpackable, with the reason."""
    architecture = experiment.architecture
    if experiment.dataset.is_text:
        raise Unpackable("reads text")
    if architecture.target and experiment.precision == "bfloat16":
        raise Unpackable("runs under PyTorch's autocast")
    if architecture.target:
        return traced(model, shape)
    key = architecture, shape, tuple(each.shape for each in _weights_of_layers(model))
    if key not in _of_layer_lists:
        _of_layer_lists[key] = traced(model, shape)
    return _of_layer_lists[key]


def traced(model: nn.Module, shape: Shape) -> Blueprint:
    """The last layer's output is the model's."""
    _check_modules(model)
    like = next(model.parameters())
    blueprints = []
    # Two sizes of batch show what depends on the size, and which axis holds the samples.
    for training, samples in (False, 2), (True, 3):
        with trying(model, training):
            model.train(training)  # which a model may have its own way of doing
            before = _state_of(model)
            inputs = Inputs((torch.randn(samples, *shape).to(like),), {})
            recording = record(model, inputs, lambda module, *_: isinstance(module, WHOLE_MODULES))
            if _state_of(model) != before:
                raise Unpackable("keeps state, or draws numbers of its own")
        blueprints.append(_layers_in(recording, model, samples, training))
    if blueprints[0] != blueprints[1]:
        raise Unpackable("is another network in training, or for another size of batch")
    return blueprints[0]


def _weights_of_layers(model: nn.Module) -> list[nn.Parameter]:
    of_sites = parameters_of_sites(model)
    return [each for each in model.parameters() if each not in of_sites]


def _check_modules(model: nn.Module) -> None:
    if not all(each.requires_grad for each in _weights_of_layers(model)):
        raise Unpackable("has frozen parameters")
    hooked: list[Any] = [*model.modules(), *model.parameters()]
    if any(each._backward_hooks or getattr(each, "_backward_pre_hooks", None) for each in hooked):
        raise Unpackable("has hooks on its gradients")
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._NormBase) and module.momentum is None:
            raise Unpackable("has a batch norm with no momentum")


def _state_of(model: nn.Module) -> list[object]:
    generators = random.getstate(), np.random.get_state(legacy=False)["state"]["pos"]
    return [generators, *python_state(model)]


def _layers_in(recording: Recording, model: nn.Module, samples: int, training: bool) -> Blueprint:
    if unknown := sorted(recording.others - _QUESTIONS_OF_SHAPE):
        raise Unpackable(f"uses {unknown[0]} other than in a layer")
    if recording.unseen or recording.outputs != recording.operations[-1:]:
        raise Unpackable("computes more than its output")

    names: dict[Any, str] = {module: name for name, module in model.named_modules()}
    names |= {each: name for name, each in [*model.named_parameters(), *model.named_buffers()]}
    start = recording.operations[0].sources[0]
    values = {start: Value(0, tuple(start.shape[1:]))}
    blueprint = []
    for operation in recording.operations:
        _check_plain(operation, samples, start.dtype)
        layer = _layer_of(operation, values, names)
        if layer.training not in (None, training):
            raise Unpackable(f"calls {operation.name} in a mode that is not its own")
        blueprint.append(replace(layer, shape=tuple(operation.shape[1:])))
        values[operation] = Value(len(blueprint), blueprint[-1].shape)
    return tuple(blueprint)


def _check_plain(operation: Operation, samples: int, dtype: torch.dtype) -> None:
    name = operation.name
    if not (operation.consumers or operation.is_output):
        raise Unpackable(f"drops the result of {name}")
    if operation.shape[:1] != (samples,) or len(operation.shape) < 2:
        raise Unpackable(f"moves its samples off the first axis, in {name}")
    if operation.dtype != dtype:
        raise Unpackable(f"changes type, in {name}")
    if operation.changes_a_view:
        raise Unpackable(f"changes a view in place, in {name}")
    if any(map(is_checkpoint, operation.frames)):
        raise Unpackable("uses gradient checkpointing")
    if not operation.has_gradients:
        raise Unpackable(f"takes over or turns off the gradient of {name}")


def _layer_of(operation: Operation, values: dict[Operation, Value], names: dict[Any, str]) -> Layer:
    if isinstance(operation.function, nn.Module):
        module = operation.function
        return layer_of_module(module, names[module], values[operation.sources[0]])
    if not all(each in names for each in operation.constants):
        raise Unpackable(f"gives {operation.name} a tensor that is no parameter or buffer")
    buffers = [each for each in operation.constants if not isinstance(each, nn.Parameter)]
    if len(buffers) > 2 * (operation.name == "batch_norm"):
        raise Unpackable(f"gives {operation.name} a buffer")
    with_names = tree_map_only(Tensor, names.__getitem__, tuple(operation.inputs))
    args, kwargs = tree_map_only(Operation, values.__getitem__, with_names)
    return layer_of_function(operation, args, kwargs)
