"""The rules. Each gives a site's units to the palette as contiguous blocks, in palette order."""

from dataclasses import dataclass
from math import comb
from typing import Self

import torch
from torch import Tensor

from multiact.nn.randomness import RANGE, random_bits
from multiact.spec.scheme import Rule, Scheme


@dataclass(frozen=True)
class SiteRule:
    """A scheme as it applies at site number `index`."""

    rule: Rule
    palette: tuple[str, ...]
    units: int
    index: int
    redraws: bool

    @classmethod
    def of(cls, scheme: Scheme, units: int, index: int) -> Self:
        splits_units = scheme.rule in ("deterministic", "once", "everytime")
        palette = scheme.palette[:units] if splits_units else scheme.palette
        return cls(scheme.rule, palette, units, index, scheme.redraws and len(palette) > 1)

    def sizes(self, key: Tensor, passes: Tensor) -> Tensor:
        """Block sizes, [..., palette], for each stream key and pass number."""
        key, passes = torch.broadcast_tensors(key, passes if self.redraws else passes * 0)
        count = len(self.palette)
        slots = torch.arange(count, device=key.device).expand(*key.shape, count)
        if self.rule in ("plain", "deterministic"):
            return self.units // count + (slots < self.units % count)
        if self.rule == "alternate":
            return self.units * (slots == self.index % count)
        bits = random_bits(key[..., None], passes[..., None] * count + slots)
        if self.rule in ("once_layerwise", "everytime_layerwise"):
            return self.units * (slots == bits[..., :1] * count // RANGE)
        return self._sizes_between_cuts(bits)

    def _sizes_between_cuts(self, bits: Tensor) -> Tensor:
        cuts = bits[..., :0]
        for drawn in range(len(self.palette) - 1):
            # Draw among the points still free, then step over those that are taken.
            cut = 1 + bits[..., drawn : drawn + 1] * (self.units - 1 - drawn) // RANGE
            for taken in range(drawn):
                cut = cut + (cut >= cuts[..., taken : taken + 1])
            cuts = torch.cat([cuts, cut], -1).sort(-1).values
        start = torch.zeros_like(bits[..., :1])
        return torch.cat([start, cuts, start + self.units], -1).diff()

    def expected_shares(self) -> Tensor:
        """The chance that a redrawing rule gives each unit to each entry, as [palette, units]."""
        count, points = len(self.palette), self.units - 1
        if self.rule == "everytime_layerwise":
            return torch.full((count, self.units), 1 / count, dtype=torch.float64)
        # A unit is in block b when exactly b of the cuts fall before it: hypergeometric.
        ways = comb(points, count - 1)
        shares = [
            [
                comb(unit, b) * comb(points - unit, count - 1 - b) / ways
                for unit in range(self.units)
            ]
            for b in range(count)
        ]
        return torch.tensor(shares, dtype=torch.float64)
