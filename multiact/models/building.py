"""A run's initial model, from a layer list or from the user's own module."""

import copy
import inspect
import math
from collections.abc import Iterable, Sequence

import torch
from torch import nn

from multiact.conversion.converting import convert_in_place
from multiact.conversion.recording import Inputs
from multiact.errors import InputError, unknown
from multiact.models.initialising import initialise, match_gains
from multiact.models.layer_lists import Shape, Vacancy, skeleton
from multiact.nn.activation import MultiActivation
from multiact.nn.dropout import KeyedDropout
from multiact.nn.randomness import seeded
from multiact.spec.importing import imported, instantiated
from multiact.spec.run import Architecture, Run
from multiact.spec.streams import stream_key


def build_model(run: Run, input_shape: Shape, classes: int) -> nn.Module:
    """Runs that share a seed and an architecture share their initial weights."""
    (model,) = build_models([run], input_shape, classes)
    return model


def build_models(runs: Sequence[Run], input_shape: Shape, classes: int) -> Iterable[nn.Module]:
    """For runs of one architecture. They may hold the very same tensors, so train only copies."""
    skeletons: dict[tuple[int, bool], nn.Module] = {}
    for run in runs:
        architecture, gated = run.experiment.architecture, run.experiment.scheme.gated
        is_text = run.experiment.dataset.is_text
        if is_text and not architecture.target:
            raise InputError(
                "text needs an output at each position, which a layer list does not give: choose "
                "architecture=transformer, or a model of your own"
            )
        if architecture.target:
            model = _converted(run, input_shape, classes)
        else:
            if (run.seed, gated) not in skeletons:
                skeletons[run.seed, gated] = _initial_skeleton(run, input_shape, classes)
            shared = skeletons[run.seed, gated]
            model = _with_sites(
                copy.deepcopy(shared) if architecture.init == "matched" else shared, run
            )
        if architecture.init == "matched":
            match_gains(model, torch.zeros(2, *input_shape, dtype=torch.int64 if is_text else None))
        yield model


def count_passes_from(model: nn.Module, number: int) -> None:
    """Make the next pass draw the activations and dropout masks of pass `number`."""
    for module in model.modules():
        if isinstance(module, MultiActivation | KeyedDropout):
            module.passes.fill_(number)


def example_inputs(shape: Shape, is_text: bool) -> Inputs:
    return Inputs((torch.randint(2, (2, *shape)) if is_text else torch.randn(2, *shape),), {})


def from_target(
    architecture: Architecture, input_shape: Shape, classes: int, is_text: bool, gated: bool = False
) -> nn.Module:
    """The user's model, as it is before conversion."""
    assert architecture.target is not None
    factory = imported(architecture.target)
    offered: dict[str, object] = {
        "num_classes": classes,
        "in_channels": input_shape[0],
        "in_features": math.prod(input_shape),
    }
    if is_text:
        offered["vocab_size"] = classes
    parameters = inspect.signature(factory).parameters
    # A model may mean something else by these names, so a default of its own is left alone.
    for name, value in {"input_shape": input_shape, "out_features": classes}.items():
        if name in parameters and parameters[name].default is inspect.Parameter.empty:
            offered[name] = value
    wanted = set(parameters)
    if architecture.target.startswith("torchvision.models."):
        wanted.add("num_classes")  # they take it through **kwargs
    if gated and "gated" not in wanted:
        raise InputError("a gated scheme needs a layer list, or a model with the argument `gated`")
    supplied = {key: offered[key] for key in offered.keys() & wanted}
    model = factory(
        **supplied | instantiated(architecture.args) | ({"gated": True} if gated else {})
    )
    if not isinstance(model, nn.Module):
        raise InputError(f"{architecture.target} gave {type(model).__name__}, not an nn.Module")
    return model


def _converted(run: Run, input_shape: Shape, classes: int) -> nn.Module:
    architecture, scheme = run.experiment.architecture, run.experiment.scheme
    is_text = run.experiment.dataset.is_text
    with seeded(stream_key(run.seed, "weights")):
        model = from_target(architecture, input_shape, classes, is_text, scheme.gated)
        initialise(model, architecture.init)
        convert_in_place(model, scheme, example_inputs(input_shape, is_text), run.seed)
    return model


def _initial_skeleton(run: Run, input_shape: Shape, classes: int) -> nn.Module:
    architecture, gated = run.experiment.architecture, run.experiment.scheme.gated
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(stream_key(run.seed, "weights"))
        model = skeleton(architecture, run.seed, input_shape, classes, gated)
        initialise(model, architecture.init)
    return model


def _with_sites(skeleton: nn.Module, run: Run) -> nn.Module:
    """New containers around the skeleton's own layers."""
    scheme = run.experiment.scheme
    labels: list[str] = []

    def filled(module: nn.Module) -> nn.Module:
        if isinstance(module, Vacancy):
            index, (units, *positions) = len(labels), module.shape
            labels.append(module.label or str(index))
            here = scheme.at_site(index, module.label)
            return MultiActivation(
                here, units, site=index, dim=1, seed=run.seed, positions=positions
            )
        if not module._modules:
            return module
        container = copy.copy(module)
        vars(container).update(vars(nn.Module()))  # so that it shares no hooks either
        for name, child in module.named_children():
            container.add_module(name, filled(child))
        return container

    model = filled(skeleton)
    if not labels:
        name = run.experiment.architecture.name
        raise InputError(f"{name} has no `site`, so a scheme would change nothing")
    known = {*labels, *map(str, range(len(labels)))}
    for name in scheme.sites.keys() - known:
        raise unknown("site", name, known)
    return model
