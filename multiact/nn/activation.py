"""`MultiActivation`: one site, as an ordinary module."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import lru_cache, partial
from typing import Any, Self, Unpack

import torch
from torch import Tensor, nn

from multiact.errors import InputError
from multiact.nn.arguments import Entry, SchemeSettings, scheme_from
from multiact.nn.functions import Function, built
from multiact.nn.mixing import by_blocks, by_shares
from multiact.nn.randomness import seeded
from multiact.nn.recomputing import rewind_when_recomputed
from multiact.nn.rules import SiteRule
from multiact.spec.scheme import Scheme
from multiact.spec.streams import stream_key

# Passes in evaluation are numbered from here, far from those of training.
FIRST_EVALUATION_PASS = -(2**24)
_PASSES_DRAWN_AT_ONCE = 256


def site_key(seed: int, index: int) -> int:
    return stream_key(seed, "scheme", index)


def sites_of(model: nn.Module) -> list["MultiActivation"]:
    sites = [module for module in model.modules() if isinstance(module, MultiActivation)]
    return sorted(sites, key=lambda site: site.rule.index)


def parameters_of_sites(model: nn.Module) -> set[nn.Parameter]:
    return {parameter for site in sites_of(model) for parameter in site.parameters()}


class MultiActivation(nn.Module):
    """Applies a scheme to `units` neurons or channels.

        MultiActivation("once_triple", 128, palette=["relu", torch.sin, nn.PReLU])
        MultiActivation("x * sigmoid(b * x)", 128, args={"b": 1}, learn=["b"])

    `site` is this layer's position among the model's sites, which the alternating rule needs.
    `dim` is the axis of the units; by default it is axis 1 or the last, whichever has that size.
    Without a `seed`, the draws follow `torch.manual_seed`. `positions` are a sample's other axes,
    such as height and width, for an activation that makes its parameters on its first pass.
    """

    key: Tensor
    sizes: Tensor
    passes: Tensor
    evaluation_passes: Tensor
    mean_shares: Tensor
    host_sizes: list[int]
    replaced = ""  # what stood here, in a model that was converted

    def __init__(
        self,
        scheme: Entry | Scheme,
        units: int,
        *,
        site: int = 0,
        dim: int | None = None,
        seed: int | None = None,
        positions: Sequence[int] = (),
        **settings: Unpack[SchemeSettings],
    ) -> None:
        super().__init__()
        if units < 1:
            raise InputError(f"units should be at least 1, not {units}")
        scheme = scheme_from(scheme, **settings)
        self.rule = SiteRule.of(scheme, units, site)
        self.dim = dim
        self.averages = self.rule.redraws and scheme.at_eval == "mean"
        self.activations = [scheme.activation(entry) for entry in self.rule.palette]
        self.shape = (units, *positions)
        # What the user's constructor draws must not shift the weights, which schemes share.
        is_the_users = any(each.is_imported for each in self.activations) and seed is not None
        with seeded(stream_key(seed or 0, "activation", site)) if is_the_users else nullcontext():
            made = [built(activation, self.shape) for activation in self.activations]
        self.functions: list[Function] = [each.function for each in made]
        self.is_sized = any(each.is_sized for each in made)
        self.learnable = nn.ModuleList(f for f in self.functions if isinstance(f, nn.Module))
        self.learns = any(True for _ in self.learnable.parameters())
        key = torch.randint(2**62, ()) if seed is None else torch.tensor(site_key(seed, site))
        # A rule that draws nothing adds nothing to a model's state_dict.
        draws = scheme.rule not in ("plain", "deterministic", "alternate")
        self.register_buffer("key", key, draws)
        self.register_buffer("passes", torch.tensor(0), draws)
        self.register_buffer("sizes", self.rule.sizes(key, self.passes), draws)
        self.register_buffer("evaluation_passes", torch.tensor(FIRST_EVALUATION_PASS), False)
        if self.averages:
            # Kept as integer bits, which `.half()` or `.float()` cannot round.
            bits = self.rule.expected_shares().view(torch.int64)
            self.register_buffer("mean_shares", bits, persistent=False)
        _mirror_sizes(self)
        nn.Module.register_load_state_dict_post_hook(self, _mirror_sizes)

    def forward(self, x: Tensor) -> Tensor:
        dim = self._axis_of_units(x)
        if self.is_sized and dim > 1:
            return self._mixed(x.movedim(dim, 1), 1).movedim(1, dim)
        return self._mixed(x, dim)

    def train(self, mode: bool = True) -> Self:
        self.evaluation_passes.fill_(FIRST_EVALUATION_PASS)  # every evaluation draws alike
        return super().train(mode)

    @property
    def mean_sizes(self) -> list[float]:
        """How many units each palette entry serves, on average over the passes."""
        count = len(self.functions)
        return [self.rule.units / count] * count if self.rule.redraws else [*self.host_sizes]

    def extra_repr(self) -> str:
        return f"{self.rule.rule}, palette={list(self.rule.palette)}, units={self.rule.units}"

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        for name in self._non_persistent_buffers_set:  # which version 0.1 saved under every rule
            state.pop(prefix + name, None)
        super()._load_from_state_dict(state, prefix, *others)

    def _mixed(self, x: Tensor, dim: int) -> Tensor:
        if not self.rule.redraws:
            if self.is_sized and self.rule.units not in self.host_sizes:
                return self._masked(x, self.sizes, dim)
            return by_blocks(x, self.functions, self.host_sizes, dim)
        if self.averages and not self.training:
            return self._blend(x, self.mean_shares.view(torch.float64), dim)
        counter = self.passes if self.training else self.evaluation_passes
        rewind_when_recomputed(self, lambda: partial(_at, counter, counter.clone()))
        number = counter.clone()
        counter += 1
        # Under a mask, a parameter that sits a pass out gets a zero gradient, as it does in a pack.
        if self.is_sized or self.learns or not x.is_cpu or torch.compiler.is_compiling():
            return self._masked(x, self.rule.sizes(self.key, number), dim)
        batch, offset = divmod(int(number), _PASSES_DRAWN_AT_ONCE)
        sizes = _drawn_ahead(self.rule, int(self.key), batch)[offset]
        return by_blocks(x, self.functions, sizes, dim)

    def _masked(self, x: Tensor, sizes: Tensor, dim: int) -> Tensor:
        ends, unit = sizes.cumsum(0)[:, None], torch.arange(self.rule.units, device=x.device)
        return self._blend(x, (ends - sizes[:, None] <= unit) & (unit < ends), dim)

    def _blend(self, x: Tensor, shares: Tensor, dim: int) -> Tensor:
        trailing = [1] * (x.ndim - 1 - dim)
        return by_shares(x, self.functions, shares.view(*shares.shape, *trailing).unbind())

    def _axis_of_units(self, x: Tensor) -> int:
        candidates = {min(1, x.ndim - 1), x.ndim - 1} if self.dim is None else {self.dim % x.ndim}
        fitting = [dim for dim in sorted(candidates) if x.shape[dim] == self.rule.units]
        if not fitting:
            raise InputError(f"expected {self.rule.units} units, but got shape {tuple(x.shape)}")
        if len(fitting) > 1 and x.ndim == 3 and len(self.functions) > 1:
            raise InputError(f"either axis of {tuple(x.shape)} could hold the units: pass dim")
        return fitting[0]


@contextmanager
def _at(counter: Tensor, number: Tensor) -> Iterator[None]:
    later = counter.clone()
    counter.copy_(number)
    try:
        yield
    finally:
        counter.copy_(later)


def _mirror_sizes(site: MultiActivation, *_: Any) -> None:
    # Slicing by a copy on the host spares a GPU a synchronisation at every pass.
    site.host_sizes = site.sizes.tolist()


@lru_cache(maxsize=1024)
def _drawn_ahead(rule: SiteRule, key: int, batch: int) -> list[list[int]]:
    passes = batch * _PASSES_DRAWN_AT_ONCE + torch.arange(_PASSES_DRAWN_AT_ONCE)
    return rule.sizes(torch.tensor(key), passes).tolist()
