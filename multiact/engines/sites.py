"""One site of all of a pack's members: their palettes, and where their learnt numbers are kept."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from multiact.graphs.nodes import Graph
from multiact.graphs.tracing import learnt_parameters
from multiact.nn.activation import MultiActivation
from multiact.nn.graphing import graph_of


class Slot(NamedTuple):
    """A palette entry of one member."""

    graph: Graph
    first_row: int


class _Place(NamedTuple):
    rows: slice
    shape: torch.Size


class PackedSite:
    """Learnt numbers lie in the flat weights from `offset` on, as [rows, units].

    A number that the whole site shares is kept once for each unit. Every copy is given the sum of
    the copies' gradients, so they stay equal, and the kernels need to know only one case.
    """

    def __init__(self, sites: Sequence[MultiActivation], entries: int, like: Tensor) -> None:
        self.sites, self.index, self.units = sites, sites[0].rule.index, sites[0].rule.units
        self.offset = 0
        self.slots: list[list[Slot]] = []
        self.places: list[dict[str, _Place]] = []
        for site in sites:
            self._add(site, entries)
        self.rows = max(
            sum(p.rows.stop - p.rows.start for p in own.values()) for own in self.places
        )
        shared = torch.zeros(len(sites), self.rows, 1, dtype=torch.bool)
        for member, places in enumerate(self.places):
            for rows, shape in places.values():
                shared[member, rows] = shape.numel() == rows.stop - rows.start
        self.shared = shared.to(like.device) if shared.any() else None
        self.blend = self._mean_shares(entries).to(like) if any(s.averages for s in sites) else None

    @property
    def graphs(self) -> set[Graph]:
        return {slot.graph for slots in self.slots for slot in slots}

    def learnt(self, flat: Tensor) -> Tensor:
        """This site's part of [members, all parameters], as [members, rows, units]."""
        part = flat[:, self.offset : self.offset + self.rows * self.units]
        return torch.unflatten(part, 1, (self.rows, self.units))

    def sum_shared(self, gradients: Tensor) -> None:
        if self.shared is not None:
            each = self.learnt(gradients)
            each.copy_(torch.where(self.shared, each.sum(2, keepdim=True), each))

    def squared_norms(self, gradients: Tensor) -> Tensor:
        """For each member. The copies of a shared number count as one."""
        squares = self.learnt(gradients).square()
        if self.shared is not None:
            squares = torch.where(self.shared, squares / self.units, squares)
        return squares.sum((1, 2))

    def read(self, flat: Tensor, member: int) -> dict[str, Tensor]:
        """One member's parameters, under the names and in the shapes that its module has."""
        learnt, parameters = self.learnt(flat[None])[0], {}
        for name, (rows, shape) in self.places[member].items():
            columns = shape.numel() // len(learnt[rows])
            parameters[name] = learnt[rows, :columns].reshape(shape)
        return parameters

    def write(self, flat: Tensor, member: int, parameters: dict[str, Tensor]) -> None:
        learnt = self.learnt(flat[None])[0]
        for name, (rows, _) in self.places[member].items():
            learnt[rows] = parameters[name].reshape(len(learnt[rows]), -1)

    def _add(self, site: MultiActivation, entries: int) -> None:
        names: dict[Tensor, str] = {parameter: name for name, parameter in site.named_parameters()}
        slots, places, row = [], {}, 0
        for activation, function in zip(site.activations, site.functions, strict=True):
            graph, parameters = graph_of(activation, site.shape), learnt_parameters(function)
            slots.append(Slot(graph, row))
            for name, count in graph.parameters:
                parameter = parameters[name]
                places[names[parameter]] = _Place(slice(row, row + count), parameter.shape)
                row += count
        self.slots.append(slots + slots[:1] * (entries - len(slots)))
        self.places.append(places)

    def _mean_shares(self, entries: int) -> Tensor:
        """[members, entries, units], for the members that evaluate by the mean of their draws."""
        shares = torch.zeros(len(self.sites), entries, self.units, dtype=torch.float64)
        for member, site in enumerate(self.sites):
            if site.averages:
                shares[member, : len(site.mean_shares)] = site.mean_shares.view(torch.float64)
        return shares
