"""Putting sites into a model: modules are replaced where they stand, and functions intercepted."""

from collections import defaultdict
from collections.abc import Mapping
from types import FrameType
from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from multiact.conversion.elementwise import ACTIVATIONS
from multiact.conversion.finding import Found, Survey, weight_before
from multiact.conversion.intercepting import Intercepted, Script, Substitute
from multiact.conversion.places import Method, method_of
from multiact.conversion.recording import Operation
from multiact.conversion.turns import InTurn, Turns
from multiact.nn.activation import MultiActivation

Substitutes = Mapping[Operation, nn.Module]


class WritingBack(nn.Module):
    """For a model that drops the result of an in-place activation, and goes on with its input."""

    def __init__(self, site: nn.Module) -> None:
        super().__init__()
        self.site = site

    def forward(self, x: Tensor) -> Tensor:
        return x.copy_(self.site(x.clone()))


class Skipped(nn.Module):
    """Stands for each operation of a site but its last, which is then given the site's input."""

    def __init__(self, copies: bool) -> None:
        super().__init__()
        self.copies = copies  # so that writing back cannot reach the input itself

    def forward(self, x: Tensor) -> Tensor:
        return x.clone() if self.copies else x


def replace_sites(model: nn.Module, survey: Survey, sites: Mapping[Found, MultiActivation]) -> None:
    substitutes: dict[Operation, nn.Module] = {}
    for found, site in sites.items():
        writes_back = any(region.result.writes_back for region in found.regions.values())
        skipped, last = Skipped(writes_back), WritingBack(site) if writes_back else site
        for region in found.regions.values():
            substitutes |= dict.fromkeys(region.operations, skipped) | {region.result: last}
    _replace_modules(model, survey, substitutes)
    _intercept_methods(model, survey, substitutes)

    in_model = set(model.modules())
    for found, site in sites.items():
        if site not in in_model:
            _layer_before(found, model).add_module(f"site_{site.rule.index}", site)
            nn.Module.register_load_state_dict_pre_hook(site, _taking_the_originals_state)
    for module in model.modules():  # or their fused paths would skip the sites
        if isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0
        if isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False


def _replace_modules(model: nn.Module, survey: Survey, substitutes: Substitutes) -> None:
    uses: dict[nn.Module, dict[bool, list[Operation]]] = defaultdict(lambda: defaultdict(list))
    for training, recording in survey.recordings.items():
        for operation in recording.operations:
            if isinstance(operation.function, nn.Module):
                uses[operation.function][training].append(operation)

    replacements: dict[nn.Module, nn.Module] = {}
    for original, by_mode in uses.items():
        turns = {m: [substitutes.get(o, original) for o in each] for m, each in by_mode.items()}
        first, *others = dict.fromkeys(turn for each in turns.values() for turn in each)
        replacement = InTurn({**turns}, _owner_of(by_mode, model)) if others else first
        if replacement is not original:
            replacement.register_load_state_dict_pre_hook(_taking_the_originals_state)
            replacements[original] = replacement.train(original.training)
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if child in replacements:
                setattr(parent, name, replacements[child])


def _intercept_methods(model: nn.Module, survey: Survey, substitutes: Substitutes) -> None:
    calls: dict[Method, dict[bool, dict[FrameType, list[Operation]]]] = defaultdict(dict)
    for training, recording in survey.recordings.items():
        for operation in recording.operations:
            if operation.line:
                method, frame = _method_around(operation)
                calls[method].setdefault(training, {}).setdefault(frame, []).append(operation)

    for method, by_mode in calls.items():
        operations = {
            m: [o for each in frames.values() for o in each] for m, frames in by_mode.items()
        }
        if any(operation in substitutes for each in operations.values() for operation in each):
            scripts = {
                m: [_script(each, substitutes) for each in frames.values()]
                for m, frames in by_mode.items()
            }
            turns = Turns(scripts, _owner_of(operations, model))
            vars(method.module)[method.name] = Intercepted(method, turns)


def _script(operations: list[Operation], substitutes: Substitutes) -> Script:
    wanted = {each.line for each in operations if each in substitutes or each.name in ACTIVATIONS}
    script: Script = {}
    for operation in operations:
        if operation.line and operation.line in wanted:
            substitute = None
            if operation in substitutes:
                operand = [isinstance(each, Operation) for each in tree_leaves(operation.inputs)]
                substitute = Substitute(substitutes[operation], operand.index(True))
            script.setdefault(operation.line, []).append(substitute)
    return script


def _method_around(operation: Operation) -> tuple[Method, FrameType]:
    """The innermost, and the frame of its call. One that calls `super()` has several in a row."""
    methods = ((method, frame) for frame in operation.frames if (method := method_of(frame)))
    innermost, frame = next(methods)
    for method, outer in methods:
        if method != innermost:
            break
        frame = outer
    return innermost, frame


def _owner_of(uses: Mapping[bool, list[Operation]], model: nn.Module) -> nn.Module:
    """The innermost module in one call of which all the uses lie."""
    chains = []
    for operations in uses.values():
        shared = set.intersection(*(set(operation.calls) for operation in operations))
        chains.append([call.module for call in operations[0].calls if call in shared])
    return next((m for m in reversed(chains[0]) if all(m in chain for chain in chains)), model)


def _layer_before(found: Found, model: nn.Module) -> nn.Module:
    """A home for a site that replaces no module. A container would run it as one of its layers."""
    weight = weight_before(found.region.root)
    layers = [each for each in model.modules() if next(each.parameters(False), None) is not None]
    owners = (each for each in layers if any(p is weight for p in each.parameters(False)))
    return next(owners, layers[0])


def _taking_the_originals_state(
    module: nn.Module, state: dict[str, Any], prefix: str, *_: Any
) -> None:
    """A checkpoint of the original model knows nothing of this site, which then stays as it is."""
    own = module.state_dict(prefix=prefix)
    if own.keys().isdisjoint(state):
        for key in [key for key in state if key.startswith(prefix)]:
            del state[key]
        state.update(own)
