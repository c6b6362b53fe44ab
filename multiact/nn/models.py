"""An architecture, a scheme and a seed become an ordinary `nn.Module`."""

import copy
import inspect
from collections.abc import Iterable, Sequence

import torch
from torch import nn

from multiact.errors import InputError, unknown
from multiact.nn.activation import MultiActivation
from multiact.nn.conversion import convert
from multiact.nn.dropout import KeyedDropout
from multiact.nn.initialising import initialise, match_gains
from multiact.nn.randomness import seeded
from multiact.spec import layers
from multiact.spec.importing import imported, instantiated
from multiact.spec.run import Architecture, Run
from multiact.spec.streams import stream_key

Shape = tuple[int, ...]
_MOST_WEIGHTS = 10**9  # in one layer


def build_model(run: Run, input_shape: Shape, classes: int) -> nn.Module:
    """The initial model. Runs that share a seed and an architecture share its weights."""
    architecture = run.experiment.architecture
    if architecture.target is None:
        return build_layer_lists([run], input_shape, classes)[0]
    with seeded(stream_key(run.seed, "weights")):
        model = from_target(architecture, input_shape, classes)
        initialise(model, architecture.init)
        example = torch.randn(2, *input_shape)
        model = convert(model, run.experiment.scheme, example_input=example, seed=run.seed)
    if architecture.init == "matched":
        match_gains(model, example)
    return model


def build_models(runs: Sequence[Run], input_shape: Shape, classes: int) -> Iterable[nn.Module]:
    """For runs of one architecture, to be looked at and not trained."""
    if runs[0].experiment.architecture.target is None:
        return build_layer_lists(runs, input_shape, classes)
    return (build_model(run, input_shape, classes) for run in runs)


def build_layer_lists(runs: Sequence[Run], input_shape: Shape, classes: int) -> list[nn.Sequential]:
    """Initial models of one architecture. Equal weights are the very same tensors."""
    architecture = runs[0].experiment.architecture
    skeletons = {
        seed: _skeleton(architecture, seed, input_shape, classes)
        for seed in {run.seed for run in runs}
    }
    if architecture.init != "matched":
        return [_with_sites(skeletons[run.seed], run, input_shape) for run in runs]
    models = [_with_sites(copy.deepcopy(skeletons[run.seed]), run, input_shape) for run in runs]
    for model in models:
        match_gains(model, torch.zeros(2, *input_shape))
    return models


def sites_of(model: nn.Module) -> list[MultiActivation]:
    sites = [module for module in model.modules() if isinstance(module, MultiActivation)]
    return sorted(sites, key=lambda site: site.rule.index)


def count_passes_from(model: nn.Module, number: int) -> None:
    """Make the next pass draw the activations and dropout masks of pass `number`."""
    for module in model.modules():
        if isinstance(module, MultiActivation | KeyedDropout):
            module.passes.fill_(number)


def shape_after(module: nn.Module, shape: Shape) -> Shape:
    """What a layer of a layer list makes of one sample's shape."""
    if isinstance(module, nn.Linear):
        return (module.out_features,)
    if isinstance(module, nn.Flatten):
        return (torch.Size(shape).numel(),)
    if isinstance(module, nn.Conv2d):
        reach = module.kernel_size[0] - 2 * int(module.padding[0])
        return (module.out_channels, *((n - reach) // module.stride[0] + 1 for n in shape[1:]))
    if isinstance(module, nn.MaxPool2d | nn.AvgPool2d):
        assert isinstance(module.kernel_size, int)
        return (shape[0], *(side // module.kernel_size for side in shape[1:]))
    return shape


def _skeleton(architecture: Architecture, seed: int, shape: Shape, classes: int) -> nn.Sequential:
    """The layers, with an `nn.Identity` at each site."""
    model = nn.Sequential()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(stream_key(seed, "weights"))
        for position, layer in enumerate(architecture.layers):
            where = f"layer {position + 1} of {architecture.name} ({layer.kind})"
            if isinstance(layer, layers.Site):
                module: nn.Module = nn.Identity()
            elif isinstance(layer, layers.Dropout):
                module = KeyedDropout(layer.rate, stream_key(seed, "dropout", position))
            else:
                module = _module(layer, shape, classes, where)
            if min(shape_after(module, shape)) < 1:
                raise InputError(f"the input is too small: {where} gets only {_written(shape)}")
            shape = shape_after(module, shape)
            model.append(module)
        initialise(model, architecture.init)
    return model


def _with_sites(skeleton: nn.Sequential, run: Run, shape: Shape) -> nn.Sequential:
    architecture, scheme = run.experiment.architecture, run.experiment.scheme
    modules = list(skeleton)
    site_names: list[set[str]] = []
    for position, layer in enumerate(architecture.layers):
        if isinstance(layer, layers.Site):
            index = len(site_names)
            site_names.append({str(index), layer.label or str(index)})
            here = scheme.at_site(index, layer.label)
            modules[position] = MultiActivation(
                here, shape[0], site=index, dim=1, seed=run.seed, positions=shape[1:]
            )
        shape = shape_after(modules[position], shape)
    if not site_names:
        raise InputError(f"{architecture.name} has no `site`, so a scheme would change nothing")
    for name in scheme.sites.keys() - set().union(*site_names):
        raise unknown("site", name, set().union(*site_names))
    return nn.Sequential(*modules)


def _module(layer: layers.Layer, shape: Shape, classes: int, where: str) -> nn.Module:
    if isinstance(layer, layers.Dense):
        if len(shape) != 1:
            raise InputError(f"{where} gets {_written(shape)}: put `flatten` before it")
        units = classes if layer.units == "classes" else layer.units
        _check_room(shape[0] * units, where)
        return nn.Linear(shape[0], units)
    if layer.kind == "flatten":
        return nn.Flatten()
    if layer.kind == "batch_norm" and len(shape) == 1:
        return nn.BatchNorm1d(shape[0])
    if len(shape) != 3:
        raise InputError(f"{where} needs images, but gets {_written(shape)} features")
    if isinstance(layer, layers.Pooling):
        return nn.MaxPool2d(layer.size) if layer.kind == "max_pool" else nn.AvgPool2d(layer.size)
    if isinstance(layer, layers.Convolution):
        if layer.padding == "same" and layer.kernel % 2 == 0:
            raise InputError(f"{where}: `same` padding needs an odd kernel")
        padding = layer.kernel // 2 if layer.padding == "same" else layer.padding
        _check_room(shape[0] * layer.channels * layer.kernel**2, where)
        return nn.Conv2d(shape[0], layer.channels, layer.kernel, layer.stride, padding)
    return nn.BatchNorm2d(shape[0])


def _check_room(weights: int, where: str) -> None:
    if weights > _MOST_WEIGHTS:
        raise InputError(f"{where} has {weights:,} weights, and the limit is {_MOST_WEIGHTS:,}")


def from_target(architecture: Architecture, input_shape: Shape, classes: int) -> nn.Module:
    """The user's model, as it is before conversion."""
    assert architecture.target is not None
    factory = imported(architecture.target)
    offered = {
        "num_classes": classes,
        "in_channels": input_shape[0],
        "in_features": torch.Size(input_shape).numel(),
    }
    wanted = set(inspect.signature(factory).parameters)
    if architecture.target.startswith("torchvision.models."):
        wanted.add("num_classes")  # they take it through **kwargs
    supplied = {key: offered[key] for key in offered.keys() & wanted}
    model = factory(**supplied | instantiated(architecture.args))
    if not isinstance(model, nn.Module):
        raise InputError(f"{architecture.target} gave {type(model).__name__}, not an nn.Module")
    return model


def _written(shape: Shape) -> str:
    return "×".join(map(str, shape))
