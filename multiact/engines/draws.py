"""Which activation each unit of each member has, pass by pass."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor, nn

from multiact.nn.activation import FIRST_EVALUATION_PASS, MultiActivation
from multiact.nn.models import sites_of


class Draws:
    """Holds `shares`, [members, activations, the units of all sites], for the present pass."""

    def __init__(self, models: Sequence[nn.Module], like: Tensor) -> None:
        self.sites = [sites_of(model) for model in models]
        everywhere = [site for sites in self.sites for site in sites]
        self.activations = sorted({name for site in everywhere for name in site.rule.palette})
        self.redraws = any(site.rule.redraws for site in everywhere)
        self.samples = any(site.rule.redraws and not site.averages for site in everywhere)
        self.edges = list(accumulate((site.rule.units for site in self.sites[0]), initial=0))
        self.kinds = torch.arange(len(self.activations), dtype=torch.uint8).to(like.device)[:, None]
        self.shares = like.new_zeros(len(models), len(self.activations), self.edges[-1])
        self.mean_shares = torch.zeros_like(self.shares)
        self.averaging = torch.zeros_like(self.shares, dtype=torch.bool)
        for member, sites in enumerate(self.sites):
            for site in sites:
                if site.averages:
                    units = self.units_of(site.rule.index)
                    self.averaging[member, :, units] = True
                    expected = site.mean_shares.view(torch.float64).to(like)
                    for code, share in zip(self._codes_of(site), expected, strict=True):
                        self.mean_shares[member, code, units] += share
        self.use(self.table(0, 1)[0])

    def units_of(self, index: int) -> slice:
        return slice(self.edges[index], self.edges[index + 1])

    def shares_at(self, index: int) -> Tensor:
        return self.shares[:, :, self.units_of(index)]

    def table(self, first_pass: int, passes: int) -> Tensor:
        """[passes, members, 1, units] of indices into `activations`."""
        table = np.empty((passes, len(self.sites), 1, self.edges[-1]), np.uint8)
        numbers = first_pass + torch.arange(passes)
        for member, sites in enumerate(self.sites if passes else []):
            for site in sites:
                sizes = (
                    site.rule.sizes(site.key, numbers) if site.rule.redraws else site.sizes[None]
                )
                codes = np.tile(np.array(self._codes_of(site), np.uint8), len(sizes))
                drawn = codes.repeat(sizes.numpy().ravel()).reshape(len(sizes), -1)
                table[:, member, 0, self.units_of(site.rule.index)] = drawn
        return torch.from_numpy(table).to(self.shares.device)

    def evaluation_table(self, passes: int) -> Tensor:
        return self.table(FIRST_EVALUATION_PASS, passes)

    def use(self, codes: Tensor, evaluating: bool = False) -> None:
        """Take a row of a table. The buffer is written in place, since a CUDA graph reads it."""
        self.shares.copy_(codes == self.kinds)
        if evaluating:
            torch.where(self.averaging, self.mean_shares, self.shares, out=self.shares)

    def _codes_of(self, site: MultiActivation) -> list[int]:
        return [self.activations.index(name) for name in site.rule.palette]
