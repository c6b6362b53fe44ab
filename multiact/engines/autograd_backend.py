"""Runs a packed network on PyTorch's own operations, on any device.

Activations are [members, samples, ...].
"""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from multiact.engines import layers
from multiact.engines.backend import by_member
from multiact.engines.network import Network, Stage
from multiact.engines.precision import mixed_precision
from multiact.engines.sites import PackedSite, Slot
from multiact.graphs.tensors import Differentiable
from multiact.nn.functions import Function
from multiact.nn.mixing import by_shares
from multiact.training.optimizers import Optimizer, Step


class AutogradBackend:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.layers = [_InPyTorch(network, stage) for stage in network.stages]

    def forward(self, inputs: Tensor, sources: Tensor) -> Tensor:
        values = [by_member(inputs, sources).expand(self.network.members, *inputs.shape[1:])]
        for layer in self.layers:
            values.append(layer.apply([values[source] for source in layer.stage.sources]))
        self.outputs = values[-1]
        return self.outputs.detach()

    def backward(self, output_gradient: Tensor) -> None:
        _fill_gradients(self.layers, self.outputs, output_gradient, inputs=[])

    def update(self, optimizer: Optimizer, coefficients: Tensor, moments: Tensor) -> None:
        network = self.network
        state = network.weights, network.gradients, moments
        update_tensors(optimizer, coefficients, *state, network.first_learnt)


class BorrowedLayer:
    """One layer, for a backend that has no kernel for it."""

    def __init__(self, network: Network, stage: Stage) -> None:
        self.layer = _InPyTorch(network, stage)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        self.inputs = [each.detach().requires_grad_() for each in inputs]
        self.output = self.layer.apply(self.inputs)
        return self.output.detach()

    def backward(self, output_gradient: Tensor) -> Sequence[Tensor]:
        """Fills the gradients of its parameters, and returns those of its inputs."""
        return _fill_gradients([self.layer], self.output, output_gradient, self.inputs)


class _InPyTorch:
    def __init__(self, network: Network, stage: Stage) -> None:
        self.network, self.stage = network, stage
        views = stage.views(network.weights.data)
        self.parameters = {role: view.requires_grad_() for role, view in views.items()}
        site = stage.site or stage.ranked_by
        self.mixture = _Mixture(site, network) if site else None

    def apply(self, inputs: Sequence[Tensor]) -> Tensor:
        network, stage, x = self.network, self.stage, inputs[0]
        with torch.set_grad_enabled(network.training), mixed_precision(stage.rounds, x.device):
            if self.mixture and stage.site:
                return self.mixture(x, self.parameters.get("learnt")).to(x.dtype)
            if self.mixture:
                return self._pooled_by_rank(x, self.mixture)
            tensors = self.parameters | stage.buffers
            now = layers.Pass(network.members, network.training, network.pass_number, tensors)
            return stage.layer.apply(now, *inputs).to(x.dtype)

    def _pooled_by_rank(self, x: Tensor, mixture: "_Mixture") -> Tensor:
        layer = self.stage.layer
        assert isinstance(layer, layers.Pooling)
        with torch.no_grad():
            ranks = mixture(x, mixture.site.learnt(self.network.weights)).flatten(0, 1)
        _, winners = functional.max_pool2d(ranks, layer.size, return_indices=True)
        picked = x.flatten(0, 1).flatten(2).gather(2, winners.flatten(2))
        return picked.view(len(x), -1, *layer.shape)


def _fill_gradients(
    applied: Sequence[_InPyTorch], output: Tensor, gradient: Tensor, inputs: list[Tensor]
) -> Sequence[Tensor]:
    leaves = [leaf for layer in applied for leaf in layer.parameters.values()]
    targets = [g for layer in applied for g in layer.stage.views(layer.network.gradients).values()]
    found = torch.autograd.grad(output, leaves + inputs, gradient, materialize_grads=True)
    for target, each in zip(targets, found, strict=False):
        target.copy_(each)
    return found[len(leaves) :]


def update_tensors(
    optimizer: Optimizer,
    coefficients: Tensor,
    weights: Tensor,
    gradients: Tensor,
    moments: Tensor,
    first_learnt: int,
) -> None:
    parts = [slice(first_learnt), slice(first_learnt, None)]
    for part, rows in zip(parts, coefficients.unbind(1), strict=True):
        state = [each[:, part] for each in (weights, gradients, *moments)]
        if state[0].numel():
            updated = optimizer.rule(Step(*rows.T[:, :, None]), torch.sqrt, *state)
            for target, value in zip([state[0], *state[2:]], updated, strict=True):
                target.copy_(value)


class _Mixture:
    """A site, as a masked sum of every activation that any member has there."""

    def __init__(self, site: PackedSite, network: Network) -> None:
        self.site, self.network, like = site, network, network.weights
        self.originals: dict[Slot, Function] = {}
        for slots, module in zip(site.slots, site.sites, strict=True):
            for slot, function in zip(slots, module.functions, strict=False):
                if isinstance(function, nn.Module) and slot not in self.originals:
                    self.originals[slot] = copy.deepcopy(function).to(like)
                self.originals.setdefault(slot, function)
        uses = [[[own == slot for own in slots] for slots in site.slots] for slot in self.originals]
        self.uses = torch.tensor(uses).to(like)[..., None]  # [distinct slots, members, entries, 1]
        self.unit = torch.arange(site.units, device=like.device)

    def __call__(self, x: Tensor, learnt: Tensor | None) -> Tensor:
        by_unit = len(x), 1, -1, *[1] * (x.ndim - 3)
        numbers = [] if learnt is None else [row.view(by_unit) for row in learnt.unbind(1)]
        functions = [self._function(slot, numbers) for slot in self.originals]
        if len(functions) == 1:
            return functions[0](x)
        edges = self.network.draws.edges[self.site.index, :, :, None]
        shares = (edges[:, :-1] <= self.unit) & (self.unit < edges[:, 1:])
        if self.site.blend is not None and not self.network.training:
            shares = shares + self.site.blend
        return by_shares(x, functions, [each.view(by_unit) for each in (self.uses * shares).sum(2)])

    def _function(self, slot: Slot, numbers: list[Tensor]) -> Function:
        own = numbers[slot.first_row : slot.first_row + len(slot.graph.partials)]
        if own:
            return lambda x: Differentiable.apply(slot.graph, x, *own)
        return lambda x: self.originals[slot](x.flatten(0, 1).clone()).view(x.shape)
