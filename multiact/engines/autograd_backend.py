"""Runs a packed network on PyTorch's own operations, on any device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from multiact.engines.network import Network, Stage
from multiact.kernels import optimizers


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

    def forward(self, inputs: Tensor) -> Tensor:
        self.inputs = self.outputs = inputs
        with torch.set_grad_enabled(self.network.training):
            for stage, parameters in zip(self.stages, self.parameters, strict=True):
                self.outputs = self.network.apply(stage, self.outputs, parameters)
        return self.outputs.detach()

    def backward(self, output_gradient: Tensor) -> Tensor | None:
        """Fill the network's gradients. Returns that of the inputs, if they asked for one."""
        wanted = [self.inputs] if self.inputs.requires_grad else []
        found = torch.autograd.grad(self.outputs, self.leaves + wanted, output_gradient)
        for target, gradient in zip(self.gradients, found, strict=False):
            target.copy_(gradient)
        return found[-1] if wanted else None

    def update(self, coefficients: Tensor, moments: Tensor) -> None:
        step = optimizers.Step(*coefficients.T[:, :, None])
        weights, gradients = self.network.weights, self.network.gradients
        if len(moments) == 0:
            updated: Sequence[Tensor] = [optimizers.sgd(step, weights, gradients)]
        elif len(moments) == 1:
            updated = optimizers.momentum(step, weights, gradients, moments[0])
        else:
            updated = optimizers.adam(step, weights, gradients, moments[0], moments[1], torch.sqrt)
        for target, value in zip([weights, *moments], updated, strict=True):
            target.copy_(value)
