"""Runs a packed network on the GPU kernels. Activations are [members, units, ..., samples]."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from multiact.engines import layers
from multiact.engines.autograd_backend import BorrowedLayer
from multiact.engines.network import Network, Stage
from multiact.engines.sites import PackedSite
from multiact.engines.windows import Window, window_of
from multiact.kernels.gpu import activations, convolutions, pooling, products, updates
from multiact.kernels.gpu.activations import Palettes
from multiact.kernels.gpu.sums import sum_rows
from multiact.training.optimizers import Optimizer

# From the gradient of a layer's output, which it may overwrite, it fills that of the parameters.
# It returns those of the inputs, though it may leave out the ones that nothing needs.
Backward = Callable[[Tensor], Sequence[Tensor]]
# It is given its inputs, and then the row of the first that each member is to read.
Forward = Callable[..., tuple[Tensor, Backward]]
_MOST_ELEMENTS = 2**31  # of one member's layer, which the kernels count in 32 bits


class TritonBackend:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.own = torch.arange(network.members, device=network.weights.device)
        self.slots = {site: self._slots(site) for site in network.sites}
        self.layers = [self._layer(stage) for stage in network.stages]
        self.backwards: list[Backward] = []

    def forward(self, inputs: Tensor, sources: Tensor) -> Tensor:
        values, self.backwards = [(inputs.movedim(1, -1).contiguous(), sources)], []
        for stage, layer in zip(self.network.stages, self.layers, strict=True):
            (x, rows), *others = (values[source] for source in stage.sources)
            if x[0].numel() >= _MOST_ELEMENTS:
                raise OverflowError("the kernels cannot count so large a batch")
            y, backward = layer(x, *(self._spread(*other) for other in others), rows=rows)
            values.append((y, rows if isinstance(stage.layer, layers.Reshape) else self.own))
            if self.network.training:
                self.backwards.append(backward)
        return values[-1][0].movedim(-1, 1)

    def backward(self, output_gradient: Tensor) -> None:
        stages, needs_gradient = self.network.stages, self.network.needs_gradient
        gradients = {len(stages): output_gradient.movedim(1, -1).contiguous()}
        for position in range(len(stages), 0, -1):
            backward = self.backwards.pop()
            if not needs_gradient[position]:
                continue
            found = backward(gradients.pop(position))
            for source, dx in zip(stages[position - 1].sources, found, strict=False):
                gradients[source] = gradients[source] + dx if source in gradients else dx

    def update(self, optimizer: Optimizer, coefficients: Tensor, moments: Tensor) -> None:
        weights, gradients = self.network.weights, self.network.gradients
        updates.update(
            optimizer, coefficients, weights, gradients, moments, self.network.first_learnt
        )

    def _layer(self, stage: Stage) -> Forward:
        window = window_of(stage.layer, stage.shapes.get("weight"))
        match stage.layer:
            case layers.Site() if stage.site:
                return partial(self._site, stage.site)
            case layers.Reshape():
                return partial(self._reshape, stage)
            case layers.Dense() if window:
                return partial(self._dense, stage)
            case layers.Convolution(groups=1) if window and not stage.rounds:
                return partial(self._convolution, stage, window)
            case layers.Pooling():
                return partial(self._pooling, stage, stage.layer)
            case layers.Sum():
                return self._sum
        return partial(self._in_pytorch, BorrowedLayer(self.network, stage))

    def _reshape(self, stage: Stage, x: Tensor, rows: Tensor) -> tuple[Tensor, Backward]:
        y = x.view(len(x), *stage.layer.shape, x.shape[-1])
        return y, lambda dy: [dy.view(len(dy), *x.shape[1:])]

    def _sum(self, x: Tensor, other: Tensor, rows: Tensor) -> tuple[Tensor, Backward]:
        return self._spread(x, rows) + other, lambda dy: [dy, dy.clone()]

    def _dense(self, stage: Stage, x: Tensor, rows: Tensor) -> tuple[Tensor, Backward]:
        parameters, y = stage.views(self.network.weights), self._output(stage, x)
        multiply = partial(products.multiply, rounds=stage.rounds)
        multiply(y, parameters["weight"], x, rows, parameters.get("bias"))

        def backward(dy: Tensor) -> list[Tensor]:
            multiply(self._weight_gradient(stage, dy), dy, x.mT, rows)
            if not self.network.needs_gradient[stage.sources[0]]:
                return []
            dx = torch.empty_like(x)
            multiply(dx, parameters["weight"].mT, dy, self.own)
            return [dx]

        return y, backward

    def _convolution(
        self, stage: Stage, window: Window, x: Tensor, rows: Tensor
    ) -> tuple[Tensor, Backward]:
        parameters, y = stage.views(self.network.weights), self._output(stage, x)
        convolutions.convolve(y, x, rows, parameters["weight"], parameters.get("bias"), window)

        def backward(dy: Tensor) -> list[Tensor]:
            convolutions.weight_gradient(self._weight_gradient(stage, dy), x, rows, dy, window)
            if not self.network.needs_gradient[stage.sources[0]]:
                return []
            dx = torch.empty_like(x)
            convolutions.input_gradient(dx, dy, self.own, parameters["weight"], window)
            return [dx]

        return y, backward

    def _weight_gradient(self, stage: Stage, dy: Tensor) -> Tensor:
        """Where it goes. That of the bias is filled here."""
        gradients = stage.views(self.network.gradients)
        if "bias" in gradients:
            sum_rows(gradients["bias"], dy)
        return gradients["weight"]

    def _pooling(
        self, stage: Stage, layer: layers.Pooling, x: Tensor, rows: Tensor
    ) -> tuple[Tensor, Backward]:
        size, x, y = layer.size, self._spread(x, rows), self._output(stage, x)
        winners = None
        if layer.largest:
            winners = torch.empty_like(y, dtype=torch.uint8 if size**2 <= 256 else torch.int32)
        ranked_by = self._palettes(stage.ranked_by) if stage.ranked_by else None
        pooling.pool(y, winners, x, size, ranked_by)
        shape = x.shape

        def backward(dy: Tensor) -> list[Tensor]:
            dx = dy.new_empty(shape)
            pooling.unpool(dx, winners, dy, size)
            return [dx]

        return y, backward

    def _site(self, site: PackedSite, x: Tensor, rows: Tensor) -> tuple[Tensor, Backward]:
        x, palettes = self._spread(x, rows), self._palettes(site)
        y = torch.empty_like(x)
        activations.activate(y, x, palettes)

        def backward(dy: Tensor) -> list[Tensor]:
            activations.apply_slopes(dy, x, palettes, site.learnt(self.network.gradients))
            return [dy]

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
        self, layer: BorrowedLayer, x: Tensor, *others: Tensor, rows: Tensor
    ) -> tuple[Tensor, Backward]:
        y = layer.forward([each.movedim(-1, 1) for each in (self._spread(x, rows), *others)])

        def backward(dy: Tensor) -> list[Tensor]:
            # Copies, since autograd may give one tensor as the gradient of several inputs.
            found = layer.backward(dy.movedim(-1, 1))
            return [dx.movedim(1, -1).clone(memory_format=torch.contiguous_format) for dx in found]

        return y.movedim(1, -1).contiguous(), backward

    def _output(self, stage: Stage, x: Tensor) -> Tensor:
        return x.new_empty(self.network.members, *stage.layer.shape, x.shape[-1])

    def _spread(self, x: Tensor, rows: Tensor) -> Tensor:
        """A row for each member, for the layers that cannot read another's."""
        return x if rows is self.own else x.index_select(0, rows)
