"""Many copies of one blueprint as one network, whose parameters lie in one flat tensor."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from multiact.engines import layers
from multiact.engines.blueprint import Blueprint
from multiact.engines.draws import Draws
from multiact.engines.layers import Layer, Value
from multiact.engines.precision import reads_bfloat16
from multiact.engines.sites import PackedSite
from multiact.graphs.checking import never_falls
from multiact.nn.activation import sites_of
from multiact.nn.dropout import key_of_dropout
from multiact.training.engine import Weights

_ALIGNMENT = 16


@dataclass(eq=False)
class Stage:
    """One layer of all members."""

    layer: Layer
    offsets: dict[str, int] = field(default_factory=dict)  # of its parameters, by role
    shapes: dict[str, torch.Size] = field(default_factory=dict)
    buffers: dict[str, Tensor] = field(default_factory=dict)
    site: PackedSite | None = None
    # For max-pooling that runs before its site: the site whose values pick each window's winner.
    # It is needed only if one of the site's activations can fall.
    ranked_by: PackedSite | None = None
    rounds: bool = False  # whether its products read bfloat16
    # For a dense layer whose inputs are mostly this. Its weights then lie input by input.
    background: Tensor | None = None

    @property
    def sources(self) -> list[int]:
        return [value.position for value in self.layer.inputs]

    @property
    def learns(self) -> bool:
        return bool(self.shapes or (self.site and self.site.rows))

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        """This layer's part of [members, all parameters], by role."""
        if self.site:
            return {"learnt": self.site.learnt(flat)} if self.site.rows else {}
        views = {}
        for role, start in self.offsets.items():
            stored = self.stored_shape(role)
            views[role] = flat[:, start : start + stored.numel()].unflatten(1, stored)
        if self.background is not None:
            units, inputs = self.shapes["weight"]
            views["weight"] = views["weight"][:, :inputs, :units].mT
        return views

    def stored_shape(self, role: str) -> torch.Size:
        if role == "weight" and self.background is not None:
            units, inputs = self.shapes[role]
            return torch.Size([_aligned(inputs), _aligned(units)])
        return self.shapes[role]


class Network:
    """`weights` and `gradients` are [members, all parameters].

    A parameter that several layers use is kept once for each. Every copy is given the sum of the
    copies' gradients, so they stay equal. The activations' own parameters come last, from
    `first_learnt` on.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        models: Sequence[nn.Module],
        like: Tensor,
        precision: str = "",
        seeds: Sequence[int] = (),
        background: Tensor | None = None,
        training_samples: float = math.inf,
    ) -> None:
        """The weights get the device and type of `like`. `seeds` serve PyTorch's own dropout.

        `background` is what the inputs mostly are, for a backend that can make use of that.
        """
        self.members, self.training = len(models), True
        self.training_samples = training_samples
        self.input_shape = blueprint[0].inputs[0].shape
        by_member = [sites_of(model) for model in models]
        self.draws = Draws(by_member, like.device)
        self.sites = [
            PackedSite(sites, self.draws.entries, like) for sites in zip(*by_member, strict=True)
        ]
        self.graphs = sorted({g for site in self.sites for g in site.graphs}, key=lambda g: g.key)
        self.pass_number = torch.zeros((), dtype=torch.int64, device=like.device)
        self.buffers: dict[str, Tensor] = {}
        self.copies: dict[str, list[tuple[Stage, str]]] = defaultdict(list)  # by name, with roles

        self.stages = [self._stage(layer, models, like, precision) for layer in blueprint]
        self._key_dropouts(seeds, like.device)
        for position in pooled_sites(blueprint):
            self._pool_first(position)
        first = self.sole_reader_of_inputs()
        if background is not None and first and _gains_from_a_background(first):
            first.background = background.flatten()
        # Whether the loss has a gradient to pass back through the value at each position.
        self.needs_gradient = [False]
        for stage in self.stages:
            passes_on = any(self.needs_gradient[source] for source in stage.sources)
            self.needs_gradient.append(stage.learns or passes_on)

        self.weights = like.new_zeros(self.members, self._laid_out())
        self.gradients = torch.zeros_like(self.weights)
        self._load_initial(models)

    def sole_reader_of_inputs(self) -> Stage | None:
        """Reshaping does not count."""
        readers = Counter(source for stage in self.stages for source in stage.sources)
        for position, stage in enumerate(self.stages):
            if readers[position] != 1:
                break
            if not isinstance(stage.layer, layers.Reshape):
                return stage
        return None

    def read(self, flat: Tensor, member: int) -> Weights:
        """One member's row of weights, gradients or moments, by name and on the CPU."""
        row = flat[member].to("cpu", copy=True)
        named = {name: self.view(row[None], name)[0] for name in self.copies}
        for prefix, site in self._named_sites():
            named |= {f"{prefix}.{name}": part for name, part in site.read(row, member).items()}
        return named

    def write(self, flat: Tensor, member: int, named: Weights) -> None:
        for stage in self.stages:
            for role, view in () if stage.site else stage.views(flat[member, None]).items():
                view[0] = named[stage.layer.parameters[role]]
        for prefix, site in self._named_sites():
            own = {name: named[f"{prefix}.{name}"] for name in site.places[member]}
            site.write(flat[member], member, own)

    def view(self, flat: Tensor, name: str) -> Tensor:
        stage, role = self.copies[name][0]
        return stage.views(flat)[role]

    def state_dict(self, member: int) -> Weights:
        buffers = {name: each[member].to("cpu", copy=True) for name, each in self.buffers.items()}
        return self.read(self.weights, member) | buffers

    def load(self, member: int, weights: Weights) -> None:
        self.write(self.weights, member, weights)
        for name, buffer in self.buffers.items():
            buffer[member] = weights[name]

    def sum_shared_gradients(self) -> None:
        for site in self.sites:
            site.sum_shared(self.gradients)
        for copies in self.tied:
            views = [stage.views(self.gradients)[role] for stage, role in copies]
            total = sum(views[1:], views[0])
            for view in views:
                view.copy_(total)

    def clip_gradients(self, limits: Tensor) -> None:
        """As PyTorch's `clip_grad_norm_`, in which a shared parameter counts once."""
        squares = torch.linalg.vector_norm(self.gradients[:, : self.first_learnt], dim=1) ** 2
        for stage, role in (copy for copies in self.tied for copy in copies[1:]):
            squares -= stage.views(self.gradients)[role].flatten(1).square().sum(1)
        for site in self.sites:
            if site.rows:
                squares += site.squared_norms(self.gradients)
        factors = (limits / (squares.sqrt() + 1e-6)).clamp(max=1)
        self.gradients *= factors.where(limits.isfinite(), 1)[:, None]

    def _stage(
        self, layer: Layer, models: Sequence[nn.Module], like: Tensor, precision: str
    ) -> Stage:
        stage = Stage(
            layer, site=self.sites[layer.index] if isinstance(layer, layers.Site) else None
        )
        for role, name in layer.parameters.items():
            stage.shapes[role] = models[0].get_parameter(name).shape
            self.copies[name].append((stage, role))
        for role, name in layer.buffers.items():
            if name not in self.buffers:
                stacked = torch.stack([model.get_buffer(name) for model in models])
                self.buffers[name] = stacked.to(
                    like if stacked.is_floating_point() else like.device
                )
            stage.buffers[role] = self.buffers[name]
        if isinstance(layer, layers.Dense | layers.Convolution):
            stage.rounds = reads_bfloat16(stage.shapes["weight"], precision, like.device)
        return stage

    def _key_dropouts(self, seeds: Sequence[int], device: torch.device) -> None:
        keyless = (s for s in self.stages if isinstance(s.layer, layers.Dropout) and not s.buffers)
        for number, stage in enumerate(keyless):
            keys = [key_of_dropout(seed, number) for seed in seeds]
            stage.buffers["key"] = torch.tensor(keys, device=device)

    def _pool_first(self, position: int) -> None:
        """Max-pooling passes on one number of each window. If it picks that number before the
        site, then the site and its derivatives cost a quarter."""
        site, pooling = self.stages[position : position + 2]
        pooled = Value(position + 1, pooling.layer.shape)
        pooling.layer = replace(pooling.layer, inputs=site.layer.inputs)
        site.layer = replace(site.layer, inputs=(pooled,), shape=pooled.shape)
        pooling.ranked_by = None if all(map(never_falls, self.graphs)) else site.site
        self.stages[position : position + 2] = pooling, site

    def _laid_out(self) -> int:
        """Returns the length of a member's row."""
        size = 0
        for stage in self.stages:
            for role in stage.shapes:
                stage.offsets[role], size = size, size + _aligned(stage.stored_shape(role).numel())
        self.first_learnt = size
        for site in self.sites:
            site.offset, size = size, size + _aligned(site.rows * site.units)
        self.tied = [copies for copies in self.copies.values() if len(copies) > 1]
        return size

    def _named_sites(self) -> Iterator[tuple[str, PackedSite]]:
        for stage in self.stages:
            if stage.site and stage.site.rows and isinstance(stage.layer, layers.Site):
                yield stage.layer.name, stage.site

    def _load_initial(self, models: Sequence[nn.Module]) -> None:
        """Members that hold the same tensors share one transfer to the device."""
        holders: dict[tuple[int, ...], int] = {}
        for member, model in enumerate(models):
            identity = tuple(map(id, model.parameters()))
            if identity in holders:
                self.weights[member] = self.weights[holders[identity]]
            else:
                holders[identity] = member
                self.write(self.weights, member, model.state_dict())


def pooled_sites(blueprint: Blueprint) -> list[int]:
    """The positions of the sites that nothing but the max-pooling after them reads."""
    readers = Counter(value.position for layer in blueprint for value in layer.inputs)
    positions = []
    for position, following in enumerate(blueprint[1:]):
        is_max_pooling = isinstance(following, layers.Pooling) and following.largest
        is_sole_reader = following.inputs[0].position == position + 1 and readers[position + 1] == 1
        if isinstance(blueprint[position], layers.Site) and is_max_pooling and is_sole_reader:
            positions.append(position)
    return positions


def _gains_from_a_background(stage: Stage) -> bool:
    """Finding the departures from it costs as much as a narrow layer does."""
    is_dense = isinstance(stage.layer, layers.Dense) and len(stage.layer.shape) == 1
    return is_dense and not stage.rounds and stage.layer.shape[0] >= 128


def _aligned(count: int) -> int:
    return math.ceil(count / _ALIGNMENT) * _ALIGNMENT
