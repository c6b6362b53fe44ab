"""Which units of a trained model have stopped learning."""

from contextlib import ExitStack

import torch
from torch import Tensor, nn

from multiact.conversion.converting import copied
from multiact.data.resident import Data
from multiact.nn.activation import MultiActivation, sites_of
from multiact.nn.randomness import seeded
from multiact.runs.portrait import Health
from multiact.training.engine import Weights

_SAMPLES = 256
_FLAT = 0.01  # a slope, or an output, below this counts as none
_NEARLY_ALWAYS = 0.9


def health_of(initial: nn.Module, trained: Weights, data: Data) -> list[Health]:
    """For each site, on samples from all over the training split."""
    model = copied(initial).to(data.device, data.scale.dtype).eval()
    model.load_state_dict(trained, strict=False)
    inputs = data.train.inputs
    # Each position of an image or a window is a sample for its channel, so fewer will do.
    has_positions = all(len(site.shape) > 1 for site in sites_of(model)[:1])
    count = _SAMPLES // 4 if has_positions else _SAMPLES
    seen: dict[nn.Module, Tensor] = {}

    def keep(site: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        seen[site] = arguments[0].clone()

    with ExitStack() as hooks, torch.no_grad(), seeded(0):
        for site in sites_of(model):
            hooks.enter_context(site.register_forward_pre_hook(keep))
        model(data.scaled(inputs[:: max(1, len(inputs) // count)][:count]))
    with seeded(0):
        return [_health(site, seen[site]) for site in sites_of(model) if site in seen]


def _health(site: MultiActivation, x: Tensor) -> Health:
    with torch.enable_grad():
        y = site(x.requires_grad_().clone())
        slopes = torch.autograd.grad(y.sum(), x)[0] if y.requires_grad else torch.zeros_like(x)
    is_flat, is_silent = (
        each.detach().movedim(site.dim or 1, 0).flatten(1).abs() < _FLAT for each in (slopes, y)
    )
    is_dead = (is_flat & is_silent).all(1)
    # A ReLU that is seldom on is flat nearly always too, but never at a value other than 0.
    is_saturated = (is_flat.float().mean(1) >= _NEARLY_ALWAYS) & (is_flat & ~is_silent).any(1)
    return Health(*(round(float(each.float().mean()), 4) for each in (is_dead, is_saturated)))
