"""Telling, before any training, which formulas are the same function and which are no use."""

import hashlib

import numpy as np
import torch

from multiact.nn.formula import Formula
from multiact.spec.activation import Activation
from multiact.worker.messages import Mark

# Uneven, so that no period or symmetry of a formula hides between the points.
_USUAL = torch.sinh(torch.linspace(-2.61, 2.57, 47, dtype=torch.float64))
_RARE = torch.tensor([-30.0, -12.0, 0.0, 12.0, 30.0])
_TYPICAL = 1.5 * torch.special.ndtri((torch.arange(32) + 0.5) / 32)  # a normal's quantiles
_LARGEST_USUAL_VALUE = 1e4
_LEAST_BEND = 1e-3


def mark_of(formula: str) -> Mark | None:
    """None for one that is constant, linear, huge or not finite, or has no slope to learn by."""
    function = Formula(Activation.of(formula), units=1)
    values = function(_USUAL)
    with torch.enable_grad():
        x = torch.cat([_TYPICAL, _USUAL.float(), _RARE]).requires_grad_()
        y = function(x)
        if not y.requires_grad or y.shape != x.shape:
            return None
        (slopes,) = torch.autograd.grad(y.sum(), x)
    if not (y.isfinite().all() and slopes.isfinite().all() and slopes.any()):
        return None

    inputs, outputs = _USUAL.numpy(), values.numpy()
    slope, offset = np.polyfit(inputs, outputs, 1)
    bend = np.abs(outputs - slope * inputs - offset).max()
    if bend < _LEAST_BEND or np.abs(outputs).max() > _LARGEST_USUAL_VALUE:
        return None
    digest = hashlib.sha256((np.arcsinh(outputs).round(5) + 0.0).tobytes()).hexdigest()
    return Mark(digest[:16], slopes[: len(_TYPICAL)].tolist())
