"""Many copies of one layer list as one network, whose parameters lie in one flat tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import torch
from torch import Tensor, nn

from multiact.engines.draws import Draws
from multiact.engines.precision import reads_bfloat16
from multiact.engines.sites import PackedSite
from multiact.graphs.checking import never_falls
from multiact.nn.activation import MultiActivation
from multiact.nn.dropout import KeyedDropout
from multiact.nn.models import Shape, shape_after, sites_of
from multiact.training.engine import Weights

_ALIGNMENT = 16


@dataclass
class Stage:
    """One layer of all members. `module` is the first member's, and stands for their shape."""

    name: str
    module: nn.Module
    input_shape: Shape
    output_shape: Shape
    offsets: dict[str, int] = field(default_factory=dict)
    buffers: dict[str, Tensor] = field(default_factory=dict)
    site: PackedSite | None = None
    # For max-pooling that runs before its site: the site whose values pick each window's winner.
    # It is needed only if one of the site's activations can fall.
    ranked_by: PackedSite | None = None
    rounds: bool = False  # whether its products read bfloat16

    @property
    def learns(self) -> bool:
        return bool(self.offsets or (self.site and self.site.rows))

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        """This layer's part of [members, all parameters]."""
        if self.site:
            return {"learnt": self.site.learnt(flat)} if self.site.rows else {}
        shapes = {name: self.module.get_parameter(name).shape for name in self.offsets}
        return {
            name: flat[:, start : start + shapes[name].numel()].unflatten(1, shapes[name])
            for name, start in self.offsets.items()
        }


class Network:
    """`weights` and `gradients` are [members, all parameters].

    The activations' own parameters come last, from `first_learnt` on.
    """

    def __init__(
        self, models: Sequence[nn.Sequential], shape: Shape, like: Tensor, precision: str = ""
    ) -> None:
        """The members' weights get the device and type of `like`."""
        self.members, self.training = len(models), True
        by_member = [sites_of(model) for model in models]
        self.draws = Draws(by_member, like.device)
        self.sites = [
            PackedSite(sites, self.draws.entries, like) for sites in zip(*by_member, strict=True)
        ]
        self.graphs = sorted({g for site in self.sites for g in site.graphs}, key=lambda g: g.key)
        self.pass_number = torch.zeros((), dtype=torch.int64, device=like.device)
        self.stages: list[Stage] = []
        size = 0
        for position in _pooling_first(models[0]):
            stage = self._stage(models, position, shape, like)
            for name, parameter in () if stage.site else stage.module.named_parameters():
                stage.offsets[name], size = size, size + _aligned(parameter.numel())
            stage.rounds = reads_bfloat16(stage.module, precision, like.device)
            self.stages.append(stage)
            shape = stage.output_shape
        if not all(map(never_falls, self.graphs)):
            for pooling, following in pairwise(self.stages):
                if int(pooling.name) > int(following.name):
                    pooling.ranked_by = following.site
        self.first_learnt = size
        for site in self.sites:
            site.offset, size = size, size + _aligned(site.rows * site.units)
        self.weights = like.new_zeros(self.members, size)
        self.gradients = torch.zeros_like(self.weights)
        self._load_initial(models)

    def read(self, flat: Tensor, member: int) -> Weights:
        """One member's row of weights, gradients or moments, by name and on the CPU."""
        row = flat[member].to("cpu", copy=True)
        named: Weights = {}
        for stage in self.stages:
            if stage.site:
                parts = stage.site.read(row, member)
            else:
                parts = {name: view[0] for name, view in stage.views(row[None]).items()}
            named |= {f"{stage.name}.{name}": part for name, part in parts.items()}
        return named

    def write(self, flat: Tensor, member: int, named: Weights) -> None:
        for stage in self.stages:
            if stage.site:
                own = {name: named[f"{stage.name}.{name}"] for name in stage.site.places[member]}
                stage.site.write(flat[member], member, own)
            else:
                for name, view in stage.views(flat[member, None]).items():
                    view[0] = named[f"{stage.name}.{name}"]

    def state_dict(self, member: int) -> Weights:
        buffers = {
            name: each[member].to("cpu", copy=True) for name, each in self._buffers().items()
        }
        return self.read(self.weights, member) | buffers

    def load(self, member: int, weights: Weights) -> None:
        self.write(self.weights, member, weights)
        for name, buffer in self._buffers().items():
            buffer[member] = weights[name]

    def _buffers(self) -> dict[str, Tensor]:
        return {f"{s.name}.{name}": each for s in self.stages for name, each in s.buffers.items()}

    def _load_initial(self, models: Sequence[nn.Sequential]) -> None:
        """Members that hold the same tensors share one transfer to the device."""
        holders: dict[tuple[int, ...], int] = {}
        for member, model in enumerate(models):
            identity = tuple(map(id, model.parameters()))
            if identity in holders:
                self.weights[member] = self.weights[holders[identity]]
            else:
                holders[identity] = member
                self.write(self.weights, member, model.state_dict())

    def _stage(
        self, models: Sequence[nn.Sequential], position: int, shape: Shape, like: Tensor
    ) -> Stage:
        module = models[0][position]
        stage = Stage(str(position), module, shape, shape_after(module, shape))
        if isinstance(module, MultiActivation):
            stage.site = self.sites[module.rule.index]
            return stage
        for name, _ in module.named_buffers():
            if name in ("running_mean", "running_var") or isinstance(module, KeyedDropout):
                stacked = torch.stack([model[position].get_buffer(name) for model in models])
                stage.buffers[name] = stacked.to(
                    like if stacked.is_floating_point() else like.device
                )
        return stage


def _pooling_first(model: nn.Sequential) -> list[int]:
    """The order in which to run the layers.

    Max-pooling passes on one number of each window. If it picks that number before the site, then
    the site and its derivatives cost a quarter.
    """
    order = list(range(len(model)))
    for position, (site, following) in enumerate(pairwise(model)):
        if isinstance(site, MultiActivation) and isinstance(following, nn.MaxPool2d):
            order[position : position + 2] = position + 1, position
    return order


def _aligned(count: int) -> int:
    return math.ceil(count / _ALIGNMENT) * _ALIGNMENT
