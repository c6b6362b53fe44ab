"""Which block of units each palette entry serves, for each member, site and pass."""

from collections.abc import Sequence

import torch
from torch import Tensor

from multiact.nn.activation import FIRST_EVALUATION_PASS, MultiActivation
from multiact.spec.grouping import grouped


class Draws:
    """Holds `edges`, [sites, members, entries + 1], for the present pass.

    Entry j of a palette serves the units from edge j up to edge j + 1. Short palettes are filled
    up with entries that serve none.
    """

    def __init__(self, sites: Sequence[Sequence[MultiActivation]], device: torch.device) -> None:
        """`sites` has a row for each member."""
        placed = [(member, site) for member, row in enumerate(sites) for site in row]
        self.entries = max(len(site.rule.palette) for _, site in placed)
        self.redraws = any(site.rule.redraws for _, site in placed)
        self.samples = any(site.rule.redraws and not site.averages for _, site in placed)
        self.fixed = torch.zeros(len(sites[0]), len(sites), self.entries + 1, dtype=torch.int64)
        self.redrawing = []
        for alike in grouped(placed, lambda pair: pair[1].rule):
            rule, members = alike[0][1].rule, torch.tensor([member for member, _ in alike])
            sizes = torch.stack([site.sizes for _, site in alike])
            self.fixed[rule.index, members] = self._edges_of(sizes)
            if rule.redraws:
                keys = torch.stack([site.key for _, site in alike])
                self.redrawing.append((rule, members.to(device), keys.to(device)))
        self.fixed = self.fixed.to(device)
        self.edges = self.fixed.clone()
        averaging = [[site.averages for site in row] for row in sites]
        self.averaging = torch.tensor(averaging, device=device).T

    def table(self, first_pass: int, passes: int) -> Tensor:
        """The edges of so many passes."""
        table = self.fixed.repeat(passes, 1, 1, 1)
        numbers = first_pass + torch.arange(passes, device=table.device)[:, None]
        for rule, members, keys in self.redrawing:
            table[:, rule.index, members] = self._edges_of(rule.sizes(keys, numbers))
        return table

    def evaluation_table(self, passes: int) -> Tensor:
        """A site that averages its draws has no blocks in evaluation, but a blend."""
        return self.table(FIRST_EVALUATION_PASS, passes) * ~self.averaging[..., None]

    def _edges_of(self, sizes: Tensor) -> Tensor:
        padding = 1, self.entries - sizes.shape[-1]
        return torch.nn.functional.pad(sizes, padding).cumsum(-1)
