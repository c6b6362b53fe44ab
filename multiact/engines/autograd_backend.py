"""Runs a packed network on PyTorch's own operations, on any device.

Activations are [members, samples, ...], and members join the channels of grouped convolutions.
"""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from multiact.engines.backend import by_member
from multiact.engines.network import Network, Stage
from multiact.engines.precision import mixed_precision
from multiact.engines.sites import PackedSite, Slot
from multiact.graphs.tensors import Differentiable
from multiact.nn.dropout import KeyedDropout, dropped
from multiact.nn.functions import Function
from multiact.nn.mixing import by_shares
from multiact.training.optimizers import Optimizer, Step


class AutogradBackend:
    """`stages` may be a part of the network, which lets kernels hand over what they cannot do."""

    def __init__(self, network: Network, stages: Sequence[Stage]) -> None:
        self.network, self.stages = network, stages
        self.parameters = [
            {
                name: view.requires_grad_()
                for name, view in stage.views(network.weights.data).items()
            }
            for stage in stages
        ]
        self.leaves = [leaf for named in self.parameters for leaf in named.values()]
        self.gradients = [g for stage in stages for g in stage.views(network.gradients).values()]
        self.mixtures = {s.site: _Mixture(s.site, network) for s in stages if s.site}

    def forward(self, inputs: Tensor, sources: Tensor | None = None) -> Tensor:
        self.inputs = self.outputs = inputs if sources is None else by_member(inputs, sources)
        with torch.set_grad_enabled(self.network.training):
            for stage, parameters in zip(self.stages, self.parameters, strict=True):
                with mixed_precision(stage.rounds, inputs.device):
                    self.outputs = self._apply(stage, self.outputs, parameters).to(inputs.dtype)
        return self.outputs.detach()

    def backward(self, output_gradient: Tensor) -> Tensor | None:
        """Fill the network's gradients. Returns that of the inputs, if they asked for one."""
        wanted = [self.inputs] if self.inputs.requires_grad else []
        found = torch.autograd.grad(self.outputs, self.leaves + wanted, output_gradient)
        for target, gradient in zip(self.gradients, found, strict=False):
            target.copy_(gradient)
        return found[-1] if wanted else None

    def update(self, optimizer: Optimizer, coefficients: Tensor, moments: Tensor) -> None:
        network = self.network
        update_tensors(
            optimizer,
            coefficients,
            network.weights,
            network.gradients,
            moments,
            network.first_learnt,
        )

    def _apply(self, stage: Stage, x: Tensor, parameters: dict[str, Tensor]) -> Tensor:
        """One layer. `x` may have one row that all members share."""
        module, members, training = stage.module, self.network.members, self.network.training
        match module:
            case nn.Flatten():
                return x.flatten(2)
            case nn.Conv2d(stride=stride, padding=padding):
                weight, bias = (each.flatten(0, 1) for each in parameters.values())
                y = functional.conv2d(_folded(x), weight, bias, stride, padding, groups=len(x))
                return _unfolded(y, members)
            case nn.MaxPool2d() | nn.AvgPool2d() if not stage.ranked_by:
                return _unfolded(module(_folded(x)), len(x))
        x = x.expand(members, *x.shape[1:])
        if stage.site:
            return self.mixtures[stage.site](x, parameters.get("learnt"))
        match module:
            case nn.MaxPool2d(kernel_size=size) if site := stage.ranked_by:
                with torch.no_grad():
                    ranks = self.mixtures[site](x, site.learnt(self.network.weights))
                _, winners = functional.max_pool2d(ranks.flatten(0, 1), size, return_indices=True)
                picked = x.flatten(0, 1).flatten(2).gather(2, winners.flatten(2))
                return picked.view(members, -1, *stage.output_shape)
            case nn.Linear():
                return torch.baddbmm(parameters["bias"][:, None], x, parameters["weight"].mT)
            case KeyedDropout(rate=rate):
                keys = stage.buffers["key"]
                return dropped(x, rate, keys, self.network.pass_number) if training else x
            case nn.BatchNorm1d() | nn.BatchNorm2d():
                mean, variance = (statistic.view(-1) for statistic in stage.buffers.values())
                weight, bias = (each.flatten() for each in parameters.values())
                y = functional.batch_norm(_folded(x), mean, variance, weight, bias, training)
                return _unfolded(y, members)
        raise TypeError(f"{type(module).__name__} cannot be packed")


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


def _folded(x: Tensor) -> Tensor:
    folded = x.transpose(0, 1).flatten(1, 2)
    return folded.contiguous(memory_format=torch.channels_last) if folded.ndim == 4 else folded


def _unfolded(x: Tensor, members: int) -> Tensor:
    return torch.unflatten(x, 1, (members, -1)).transpose(0, 1)
