"""Which elementwise functions of a model are sites."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.autograd import Function

from multiact.conversion import elementwise
from multiact.conversion.elementwise import ACTIVATIONS, ARITHMETIC, PRODUCTS, SUMS, Outline
from multiact.conversion.recording import Inputs, Operation, Recording, record, trying
from multiact.conversion.regions import Region, regions_in
from multiact.errors import InputError
from multiact.nn.recomputing import is_checkpoint

_GATES = {"sigmoid", "hardsigmoid", "tanh"}
_RESHAPING = {
    *("chunk", "contiguous", "expand", "expand_as", "getitem", "permute", "repeat", "reshape"),
    *("split", "squeeze", "to", "transpose", "unbind", "unsqueeze", "view", "view_as"),
}
_REDUCTIONS = {"mean", "sum", "var", "std", "norm", "amax", "linalg_vector_norm", "var_mean"}
_UNITS_LAST = {"linear", "matmul", "addmm", "layer_norm", "embedding", "lstm", "gru"}
_UNITS_SECOND = {"batch_norm", "group_norm", "instance_norm"}


@dataclass(eq=False)
class Found:
    """A site, as the passes in evaluation and in training have met it."""

    regions: dict[bool, Region] = field(default_factory=dict)  # by whether the model is training

    @property
    def region(self) -> Region:
        return next(iter(self.regions.values()))

    @property
    def axis_of_units(self) -> int:
        shape, origin = self.region.root.shape, self.region.root
        last = len(shape) - 1
        while origin.sources and not _sets_units(origin):
            origin = origin.sources[0]
        axis = -1 if origin.name in _UNITS_LAST else 1
        if _sets_units(origin) and origin.shape != shape:  # it has been rearranged since
            fitting = [n for n in range(1, last + 1) if shape[n] == origin.shape[axis]]
            if len(fitting) == 1:
                return fitting[0]
        return last if axis == -1 else min(1, last)


class Survey:
    """A model's sites: those of evaluation first, and then those that only training has."""

    def __init__(self, model: nn.Module, inputs: Inputs) -> None:
        self.names: dict[nn.Module, str] = {module: name for name, module in model.named_modules()}
        self.recordings = {False: _recorded(model, inputs, training=False)}
        try:
            self.recordings[True] = _recorded(model, inputs, training=True)
        except Exception:  # it may want targets, and is then taken to train as it evaluates
            self.recordings[True] = self.recordings[False]

        found: dict[tuple[int, int], Found] = {}
        self.has_spelt_out_gates = False
        for training, recording in self.recordings.items():
            uses: Counter[int] = Counter()
            for region in self._sites_in(recording):
                layer = id(weight_before(region.root))  # which both passes have in common
                found.setdefault((layer, uses[layer]), Found()).regions[training] = region
                uses[layer] += 1
        self.sites = list(found.values())

    @property
    def is_as_in_version_0_1(self) -> bool:
        """Which knew only single calls of PyTorch's activations, in evaluation, run once."""
        for site in self.sites:
            names, frames = site.region.names, site.region.result.frames
            is_one_call = len(names) == 1 and names[0] in ACTIVATIONS
            if not is_one_call or False not in site.regions or any(map(is_checkpoint, frames)):
                return False
        return not self.has_spelt_out_gates

    def where(self, operation: Operation) -> str:
        if isinstance(operation.function, nn.Module):
            return self.names[operation.function]
        module, line = operation.calls[-1].module, operation.line
        owner = self.names[module] or type(module).__name__
        return f"{owner}, in {line.function.partition('.<')[0] if line else '?'}"

    def _sites_in(self, recording: Recording) -> list[Region]:
        for calls in filter(None, recording.unseen):
            raise InputError(
                f"cannot see into compiled code that runs before or in "
                f"{self.names[calls[-1].module] or 'the model'}, so an activation there would be "
                "missed: convert the model before it is scripted"
            )
        for operation in recording.operations:
            if operation.name == "setitem" and _masks_by_itself(operation):
                raise self._unsure(operation, "it assigns through a mask")
        in_evaluation = {operation.line for operation in self.recordings[False].operations}

        def can_end(operation: Operation) -> bool:
            """A factor that only training has is a dropout's, and no part of the activation."""
            is_factor = operation.name in ARITHMETIC and len(operation.sources) == 1
            return not is_factor or operation.line in in_evaluation

        before_weights = _before_weights(recording.operations)
        regions = regions_in(recording.operations, can_end)
        return [each for each in regions if each.result in before_weights and self._is_site(each)]

    def _is_site(self, region: Region) -> bool:
        result, (first, *others) = region.result, region.names
        only_multiplies = _leads_only_to(result, _is_product, through=_RESHAPING | {"rsub"})
        if not others and first in ACTIVATIONS:
            is_site = not (first in _GATES and only_multiplies)
        elif region.is_named or _may_be_an_activation(region):
            is_site = self._is_site_by_shape(region, only_multiplies)
        else:
            return False
        caps_scores = _leads_only_to(result, _is_softmax, through=_RESHAPING | SUMS)
        if is_site and any(map(_has_own_backward, region.operations)):
            raise self._unsure(result, "it lies in an autograd.Function")
        return is_site and not (caps_scores and "tanh" in region.names)

    def _is_site_by_shape(self, region: Region, only_multiplies: bool) -> bool:
        outline: Outline = elementwise.outline(region, region.root)
        is_a_scale = not region.is_named and (outline.is_positive or not outline.is_finite)
        if outline.is_linear or (only_multiplies and (outline.levels_off or is_a_scale)):
            self.has_spelt_out_gates |= bool(set(region.names) & ACTIVATIONS - _GATES)
            return False
        if not (outline.is_finite or region.is_named):
            raise self._unsure(region.result, "it is not finite everywhere")
        return True

    def _unsure(self, operation: Operation, reason: str) -> InputError:
        return InputError(
            f"cannot tell whether the {operation.name} at {self.where(operation)} is an "
            f"activation, since {reason}. If it is one, put it in a module of its own"
        )


def _recorded(model: nn.Module, inputs: Inputs, training: bool) -> Recording:
    with trying(model, training):
        return record(model, inputs, elementwise.is_activation_module)


def weight_before(operation: Operation) -> Tensor | None:
    """Of the nearest layer on the way back to the input."""
    waiting, seen = [operation], {operation}
    for each in waiting:
        if each.weights:
            return each.weights[0]
        waiting += [source for source in each.sources if source not in seen]
        seen.update(each.sources)
    return None


def _before_weights(operations: list[Operation]) -> set[Operation]:
    """The others lead only to outputs. A learnt temperature or offset makes no hidden layer."""
    before: set[Operation] = set()
    for operation in reversed(operations):
        if operation in before or (operation.weights and operation.name not in ARITHMETIC):
            before.update(operation.sources)
    return before


def _may_be_an_activation(region: Region) -> bool:
    """Whether plain mathematics is neither a preparation of the input nor a part of a norm."""
    consumers = region.result.consumers
    rescaling = [each.name in _REDUCTIONS and _rescales(each) for each in consumers]
    is_summed_up = all(rescaling) or ("exp" in region.names and any(rescaling))
    is_of_a_statistic = region.root.name in _REDUCTIONS
    return not (is_summed_up or is_of_a_statistic or weight_before(region.root) is None)


def _rescales(statistic: Operation) -> bool:
    """Whether it is spread out again over a larger tensor."""
    return any(
        each.shape.numel() > statistic.shape.numel() or _rescales(each)
        for each in statistic.consumers
        if not each.weights
        and (each.name in ARITHMETIC | _RESHAPING or elementwise.is_elementwise(each))
    )


def _leads_only_to(start: Operation, test: Callable[[Operation], bool], through: set[str]) -> bool:
    return all(
        test(each)
        or (each.name in through and bool(each.consumers) and _leads_only_to(each, test, through))
        for each in start.consumers
    )


def _is_product(operation: Operation) -> bool:
    """With other features, or with noise."""
    with_noise = not operation.weights and any(
        c.shape == operation.shape for c in operation.constants
    )
    return operation.name in PRODUCTS and (len(operation.sources) > 1 or with_noise)


def _is_softmax(operation: Operation) -> bool:
    return operation.name == "softmax"


def _sets_units(operation: Operation) -> bool:
    return operation.name in _UNITS_LAST | _UNITS_SECOND or operation.name.startswith("conv")


def _masks_by_itself(assignment: Operation) -> bool:
    target, index = assignment.inputs.args[:2]
    if not isinstance(index, Operation) or not isinstance(target, Operation):
        return False
    is_of_the_target = not set(index.sources).isdisjoint([target, *target.sources])
    return index.dtype == torch.bool and is_of_the_target and weight_before(index) is not None


def _has_own_backward(operation: Operation) -> bool:
    """Replacing a part of a custom forward would leave its backward as it was."""
    if isinstance(operation.function, nn.Module) or operation.has_gradients:
        return False
    forwards = {getattr(each.forward, "__code__", None) for each in _subclasses(Function)}
    return any(frame.f_code in forwards and not is_checkpoint(frame) for frame in operation.frames)


def _subclasses(base: type[Function]) -> list[type[Function]]:
    return [each for child in base.__subclasses__() for each in (child, *_subclasses(child))]
