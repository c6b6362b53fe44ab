"""Runs a packed network on the GPU kernels. Activations are [members, units, ..., samples]."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from multiact.engines.autograd_backend import AutogradBackend
from multiact.engines.network import Network, Stage
from multiact.engines.sites import PackedSite
from multiact.kernels.gpu import activations, convolutions, pooling, products, updates
from multiact.kernels.gpu.activations import Palettes
from multiact.kernels.gpu.sums import sum_rows
from multiact.training.optimizers import Optimizer

# From the gradient of a layer's output, it fills that of the parameters. It returns that of the
# input if the second argument asks for it.
Backward = Callable[[Tensor, bool], Tensor | None]
_MOST_ELEMENTS = 2**31  # of one member's layer, which the kernels count in 32 bits


class TritonBackend:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.own = torch.arange(network.members, device=network.weights.device)
        self.slots = {site: self._slots(site) for site in network.sites}
        self.layers = [self._layer(stage) for stage in network.stages]
        self.first_learning = [stage.learns for stage in network.stages].index(True)
        self.backwards: list[Backward] = []

    def forward(self, inputs: Tensor, sources: Tensor) -> Tensor:
        x, self.backwards = inputs.movedim(1, -1).contiguous(), []
        for stage, layer in zip(self.network.stages, self.layers, strict=True):
            if x[0].numel() >= _MOST_ELEMENTS:
                raise OverflowError(f"the kernels cannot count the batch at layer {stage.name}")
            x, backward = layer(x, sources)
            if not isinstance(stage.module, nn.Flatten):
                sources = self.own
            if self.network.training:
                self.backwards.append(backward)
        return x.movedim(-1, 1)

    def backward(self, output_gradient: Tensor) -> None:
        gradient: Tensor | None = output_gradient.movedim(1, -1).contiguous()
        while len(self.backwards) > self.first_learning:
            assert gradient is not None
            backward = self.backwards.pop()
            gradient = backward(gradient, len(self.backwards) > self.first_learning)

    def update(self, optimizer: Optimizer, coefficients: Tensor, moments: Tensor) -> None:
        weights, gradients = self.network.weights, self.network.gradients
        updates.update(
            optimizer, coefficients, weights, gradients, moments, self.network.first_learnt
        )

    def _layer(self, stage: Stage) -> Callable[[Tensor, Tensor], tuple[Tensor, Backward]]:
        if stage.site:
            return partial(self._site, stage.site)
        match stage.module:
            case nn.Flatten():
                return lambda x, _: (x.flatten(1, -2), lambda dy, _: dy.view(len(dy), *x.shape[1:]))
            case nn.Linear():
                return partial(self._dense, stage)
            case nn.Conv2d() if not stage.rounds:
                return partial(self._convolution, stage)
            case nn.MaxPool2d() | nn.AvgPool2d():
                return partial(self._pooling, stage)
        return partial(self._in_pytorch, AutogradBackend(self.network, [stage]))

    def _dense(self, stage: Stage, x: Tensor, sources: Tensor) -> tuple[Tensor, Backward]:
        weight, bias = stage.views(self.network.weights).values()
        multiply = partial(products.multiply, rounds=stage.rounds)
        y = self._output(stage, x)
        multiply(y, weight, x, sources, bias)

        def backward(dy: Tensor, passes_on: bool) -> Tensor | None:
            weight_gradient, bias_gradient = stage.views(self.network.gradients).values()
            multiply(weight_gradient, dy, x.mT, sources)
            sum_rows(bias_gradient, dy)
            if not passes_on:
                return None
            dx = torch.empty_like(x)
            multiply(dx, weight.mT, dy, self.own)
            return dx

        return y, backward

    def _convolution(self, stage: Stage, x: Tensor, sources: Tensor) -> tuple[Tensor, Backward]:
        module = stage.module
        assert isinstance(module, nn.Conv2d)
        window = convolutions.Window(
            module.kernel_size[0], module.stride[0], int(module.padding[0])
        )
        weight, bias = stage.views(self.network.weights).values()
        y = self._output(stage, x)
        convolutions.convolve(y, x, sources, weight, bias, window)

        def backward(dy: Tensor, passes_on: bool) -> Tensor | None:
            weight_gradient, bias_gradient = stage.views(self.network.gradients).values()
            convolutions.weight_gradient(weight_gradient, x, sources, dy, window)
            sum_rows(bias_gradient, dy)
            if not passes_on:
                return None
            dx = torch.empty_like(x)
            convolutions.input_gradient(dx, dy, self.own, weight, window)
            return dx

        return y, backward

    def _pooling(self, stage: Stage, x: Tensor, sources: Tensor) -> tuple[Tensor, Backward]:
        size, x, y = stage.module.kernel_size, self._spread(x, sources), self._output(stage, x)
        assert isinstance(size, int)
        winners = None
        if isinstance(stage.module, nn.MaxPool2d):
            winners = torch.empty_like(y, dtype=torch.uint8 if size**2 <= 256 else torch.int32)
        ranked_by = self._palettes(stage.ranked_by) if stage.ranked_by else None
        pooling.pool(y, winners, x, size, ranked_by)
        shape = x.shape

        def backward(dy: Tensor, passes_on: bool) -> Tensor:
            dx = dy.new_empty(shape)
            pooling.unpool(dx, winners, dy, size)
            return dx

        return y, backward

    def _site(self, site: PackedSite, x: Tensor, sources: Tensor) -> tuple[Tensor, Backward]:
        x, palettes = self._spread(x, sources), self._palettes(site)
        y = torch.empty_like(x)
        activations.activate(y, x, palettes)

        def backward(dy: Tensor, passes_on: bool) -> Tensor:
            activations.apply_slopes(dy, x, palettes, site.learnt(self.network.gradients))
            return dy

        return y, backward

    def _slots(self, site: PackedSite) -> Tensor:
        kinds = {graph: kind for kind, graph in enumerate(self.network.graphs)}
        return self.own.new_tensor([[(kinds[g], row) for g, row in own] for own in site.slots])

    def _palettes(self, site: PackedSite) -> Palettes:
        network = self.network
        edges, learnt = network.draws.edges[site.index], site.learnt(network.weights)
        blend = None if network.training else site.blend
        return Palettes(tuple(network.graphs), self.slots[site], edges, learnt, blend)

    def _in_pytorch(
        self, layer: AutogradBackend, x: Tensor, sources: Tensor
    ) -> tuple[Tensor, Backward]:
        y = layer.forward(self._spread(x, sources).movedim(-1, 1).detach().requires_grad_())

        def backward(dy: Tensor, passes_on: bool) -> Tensor:
            dx = layer.backward(dy.movedim(-1, 1))
            assert dx is not None
            return dx.movedim(1, -1).contiguous()

        return y.movedim(1, -1).contiguous(), backward

    def _output(self, stage: Stage, x: Tensor) -> Tensor:
        return x.new_empty(self.network.members, *stage.output_shape, x.shape[-1])

    def _spread(self, x: Tensor, sources: Tensor) -> Tensor:
        """A row for each member, for the layers that cannot read another's."""
        return x if sources is self.own else x.index_select(0, sources)
