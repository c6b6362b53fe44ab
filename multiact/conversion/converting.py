"""`convert`: putting a scheme into an existing model."""

import copy
import logging
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, TypeVar, Unpack

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from multiact.conversion.elementwise import ACTIVATION_MODULES
from multiact.conversion.finding import Found, Survey
from multiact.conversion.recording import Inputs, trying
from multiact.conversion.replacing import replace_sites
from multiact.errors import InputError, unknown
from multiact.nn.activation import MultiActivation, sites_of
from multiact.nn.arguments import Entry, SchemeSettings, scheme_from
from multiact.spec.scheme import Scheme

log = logging.getLogger(__name__)
Model = TypeVar("Model", bound=nn.Module)


def convert(
    model: Model,
    scheme: Entry | Scheme,
    *,
    example_input: Tensor | tuple[Any, ...] | Mapping[str, Any],
    seed: int | None = None,
    **settings: Unpack[SchemeSettings],
) -> Model:
    """A copy of `model` with `scheme` at every hidden activation that `example_input` passes.

        model = convert(resnet18(), "x * tanh(exp(x))", example_input=torch.randn(1, 3, 64, 64))
        model = convert(gpt2, nn.ReLU, example_input={"input_ids": ids})

    A tuple holds positional inputs, and a dict keywords. Gates, norms and outputs stay as they are.
    """
    scheme, model = scheme_from(scheme, **settings), copied(model)
    if isinstance(example_input, Mapping):
        inputs = Inputs((), dict(example_input))
    else:
        inputs = Inputs(example_input if isinstance(example_input, tuple) else (example_input,), {})
    survey = convert_in_place(model, scheme, inputs, seed)
    log.info("%s", listed_sites(model))
    if idle := _activations_never_called(survey):
        log.warning(
            "These stay, since no input of the example flows through them: %s", ", ".join(idle)
        )
    return model


def convert_in_place(model: nn.Module, scheme: Scheme, inputs: Inputs, seed: int | None) -> Survey:
    if sites_of(model):
        raise InputError("this model has MultiActivation sites already: convert the original")
    survey = Survey(model, inputs)
    if not survey.sites:
        raise InputError(
            f"found no site in {type(model).__name__}: it calls no hidden activation, such as "
            "nn.ReLU or F.gelu, on the example input"
        )
    indices = [str(index) for index in range(len(survey.sites))]
    for name in scheme.sites.keys() - set(indices):
        raise unknown("site", name, indices)

    sites = {}
    for index, found in enumerate(survey.sites):
        root, dim = found.region.root, found.axis_of_units
        positions = [size for axis, size in enumerate(root.shape) if axis not in (0, dim)]
        here, units = scheme.at_site(index), root.shape[dim]
        site = MultiActivation(here, units, site=index, dim=dim, seed=seed, positions=positions)
        site.replaced = _described(found, survey)
        sites[found] = site.to(root.device, next(model.parameters()).dtype).train(model.training)
    replace_sites(model, survey, sites)
    _check_sites_are_reached(model, inputs, [s for f, s in sites.items() if False in f.regions])
    return survey


def listed_sites(model: nn.Module) -> str:
    lines = (f"  {s.rule.index}: {s.replaced}, {s.rule.units} units" for s in sites_of(model))
    return "\n".join([f"The sites of {type(model).__name__}, and what each replaces:", *lines])


def copied(model: Model) -> Model:
    # Weight norm keeps its computed weight as an attribute, which deepcopy refuses.
    attributes = (value for module in model.modules() for value in vars(module).values())
    computed = (each for each in attributes if isinstance(each, Tensor) and not each.is_leaf)
    return copy.deepcopy(model, {id(each): each.detach().clone() for each in computed})


def _described(found: Found, survey: Survey) -> str:
    names = ", ".join(operation.name for operation in found.region.operations)
    only = "" if False in found.regions else ", in training only"
    return f"{names} at {survey.where(found.region.result)}{only}"


def _check_sites_are_reached(
    model: nn.Module, inputs: Inputs, sites: list[MultiActivation]
) -> None:
    """A model can hold an activation where replacing does not reach, as in a plain list."""
    reached: list[nn.Module] = []
    with ExitStack() as hooks, trying(model, training=False), torch.no_grad():
        for site in sites:
            hooks.enter_context(site.register_forward_pre_hook(lambda s, _: reached.append(s)))
        args, kwargs = tree_map_only(Tensor, torch.clone, inputs)
        model(*args, **kwargs)
    for site in sites:
        if reached.count(site) != 1:
            raise InputError(
                f"cannot replace {site.replaced}, which the model calls in a way that cannot be "
                "redirected: make it a module, and an attribute of the model"
            )


def _activations_never_called(survey: Survey) -> list[str]:
    operations = [each for recording in survey.recordings.values() for each in recording.operations]
    called = {each.function for each in operations}
    called.update(part.function for each in operations for part in each.parts)
    names = survey.names
    return [names[m] for m in names if type(m) in ACTIVATION_MODULES and m not in called]
