"""Trying each experiment before anything trains, and measuring what planning needs to know."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import torch
from torch import nn

from multiact.conversion.converting import listed_sites
from multiact.data.resident import Data
from multiact.engines.blueprint import blueprint_of
from multiact.engines.layers import Layer, Unpackable
from multiact.engines.network import pooled_sites
from multiact.engines.single import with_an_axis_of_outputs
from multiact.engines.windows import Window, window_of
from multiact.errors import InputError
from multiact.graphs.nodes import Graph
from multiact.graphs.tracing import Untraceable
from multiact.models.building import build_model
from multiact.nn.activation import sites_of
from multiact.nn.graphing import graph_of
from multiact.nn.randomness import seeded
from multiact.nn.rules import SiteRule
from multiact.spec.activation import is_import_path
from multiact.spec.run import Experiment, Run


@dataclass(frozen=True)
class Profile:
    """Of one model. Activations and multiplications are per sample, in the forward pass."""

    sites: Sequence[SiteRule]
    parameters: int
    activations: int
    multiplications: int
    graphs: frozenset[Graph] = frozenset()
    untraceable: str | None = None  # which activation has no graph, and why
    unpackable: str | None = None  # why the model has no blueprint
    layers: Sequence[tuple[Layer, Window | None]] = ()
    note: str | None = None

    @property
    def pools_after_sites(self) -> bool:
        return bool(pooled_sites(tuple(layer for layer, _ in self.layers)))


def check_data(experiment: Experiment, data: Data) -> None:
    training = experiment.training
    if (training.flip or training.crop) and len(data.shape) != 3:
        raise InputError(f"flip and crop need images, but {experiment.dataset.name} has none")
    if training.label_smoothing and data.task.name == "regression":
        raise InputError(f"label_smoothing needs classes, but {experiment.dataset.name} has none")
    if training.protocol == "ladder" and len(data.validation) < 2:
        raise InputError(
            "the ladder needs at least 2 validation samples: raise training.validation"
        )


def profile(run: Run, data: Data) -> Profile:
    architecture, dataset = run.experiment.architecture, run.experiment.dataset
    subject = f"{architecture.target or architecture.name} on {dataset.path or dataset.name}"
    if any(map(is_import_path, run.experiment.scheme.entries)):
        subject = f"{run.experiment.scheme.name} in {subject}"
    inputs = data.scaled(data.train.inputs[:2])
    try:
        model = build_model(run, data.shape, data.task.outputs).to(data.scale.dtype).eval()
        with torch.no_grad(), seeded(0), _counting(model) as counts:
            output = model(inputs)
    except Exception as error:
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{subject}: {cause}") from error
    if not isinstance(output, torch.Tensor):
        raise InputError(f"{subject}: the output is a {type(output).__name__}, and no tensor")
    size, needed = with_an_axis_of_outputs(output).shape[1:], data.task.output_shape(data.shape)
    if size != needed:
        what = "targets" if data.task.name == "regression" else "classes"
        wanted = f"{needed[0]} {what}" if len(needed) == 1 else f"{needed} positions and characters"
        raise InputError(f"{subject}: the output size is {tuple(size)}, for {wanted}")
    if len(output) != len(inputs):
        raise InputError(f"{subject}: {len(inputs)} samples give {len(output)} outputs")
    parameters = sum(parameter.numel() for parameter in model.parameters())
    if not parameters:
        raise InputError(f"{subject}: there is no layer with weights to train")
    rules = [site.rule for site in sites_of(model)]
    multiplications = counts["all"] or parameters
    found = Profile(rules, parameters, counts["activations"], multiplications, *_graphs(model))
    if architecture.target:
        found = replace(found, note=listed_sites(model))
    return found if found.untraceable else _with_layers(found, run.experiment, model, data)


def _with_layers(found: Profile, experiment: Experiment, model: nn.Module, data: Data) -> Profile:
    try:
        blueprint = blueprint_of(model, data.shape, experiment)
    except Unpackable as reason:
        return replace(found, unpackable=f"{experiment.architecture.name} {reason}")
    shapes = {name: parameter.shape for name, parameter in model.named_parameters()}
    windows = [window_of(each, shapes.get(each.parameters.get("weight", ""))) for each in blueprint]
    return replace(found, layers=list(zip(blueprint, windows, strict=True)))


def _graphs(model: nn.Module) -> tuple[frozenset[Graph], str | None]:
    graphs = set()
    for site in sites_of(model):
        for activation in site.activations:
            try:
                graphs.add(graph_of(activation, site.shape))
            except Untraceable as reason:
                return frozenset(), f"{activation.entry} {reason}"
    return frozenset(graphs), None


@contextmanager
def _counting(model: nn.Module) -> Iterator[Counter[str]]:
    counts: Counter[str] = Counter()

    def count(layer: nn.Module, _: object, output: object) -> None:
        size = output.shape[1:].numel() if isinstance(output, torch.Tensor) else 0
        counts["activations"] += size
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d):
            counts["all"] += size * layer.weight[0].numel()

    with ExitStack() as hooks:
        for layer in model.modules():
            hooks.enter_context(layer.register_forward_hook(count))
        yield counts
