"""A site of a packed network, bound to the CPU kernels and to two buffers."""

import math

import numpy as np

from multiact.engines.network import Network
from multiact.engines.sites import PackedSite
from multiact.kernels.cpu import activations
from multiact.kernels.cpu.layout import Array, aligned_zeros
from multiact.kernels.cpu.machine_code import MachineCode
from multiact.kernels.cpu.rendering import rendered

_FEW_IN_AN_EPOCH = 1_000_000  # numbers


class Mixture:
    def __init__(
        self, network: Network, site: PackedSite, x: Array, y: Array, derivatives: bool
    ) -> None:
        """With `derivatives`, a pass in training overwrites `x` with the slope."""
        self.network, self.site, self.x, self.y = network, site, x, y
        self.weights, self.gradients = network.weights.numpy(), network.gradients.numpy()
        self.edges = network.draws.edges[site.index].numpy()
        members, groups, units, length = x.shape
        rows = site.rows if derivatives else 0
        self.partials = aligned_zeros((members, groups, rows, units, length), x.dtype)
        # A site that would spend longer on compiling than on running gets one plain function.
        is_small = network.training_samples * math.prod(site.sites[0].shape) < _FEW_IN_AN_EPOCH
        tuned_to = None if is_small else length
        self.code: list[MachineCode] = []  # to which the palettes point
        self.in_training = self._palettes(derivatives, tuned_to)
        # A blend reads `x` once for each entry, so there it must not be overwritten.
        can_share = is_small and site.blend is None
        self.in_evaluation = self.in_training if can_share else self._palettes(False, tuned_to)

    def forward(self) -> None:
        if self.network.training:
            self._activate(self.y, self.in_training, self.edges)
            return
        self._activate(self.y, self.in_evaluation, self.edges)
        if self.site.blend is not None:
            self._blend(self.site.blend.numpy())

    def learnt_gradients(self, dy: Array) -> None:
        activations.learnt_gradients(
            self.gradients, self.site.offset, dy, self.partials, self.in_training, self.edges
        )

    def _activate(self, y: Array, palettes: Array, edges: Array) -> None:
        start = self.site.offset
        activations.activate(y, self.x, self.partials, palettes, edges, self.weights, start)

    def _blend(self, shares: Array) -> None:
        """Evaluate the members that average their draws, one palette entry at a time."""
        _, entries, units = shares.shape
        averaging, term = shares.any((1, 2)), np.empty_like(self.y)
        self.y[averaging] = 0
        for entry in range(entries):
            serving_all_units = units * np.outer(averaging, np.arange(entries + 1) > entry)
            self._activate(term, self.in_evaluation, serving_all_units)
            activations.add_share(self.y, term, shares[:, entry])

    def _palettes(self, derivatives: bool, length: int | None) -> Array:
        how = self.x.itemsize, derivatives, length
        code = {graph: rendered(graph, *how) for graph in self.site.graphs}
        self.code += code.values()
        return np.array(
            [
                [(code[graph].address, row, len(graph.partials)) for graph, row in slots]
                for slots in self.site.slots
            ]
        )
