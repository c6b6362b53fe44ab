"""The pack's optimizer rules. Plain arithmetic, so each serves tensors and SIMD vectors alike."""

from typing import Any, NamedTuple

from multiact.kernels import vectors
from multiact.kernels.compiling import inlined, kernel
from multiact.kernels.layout import Array
from multiact.kernels.vectors import LANES, load, store

BETA1, BETA2 = 0.9, 0.999


class Step(NamedTuple):
    """The coefficients of one update."""

    rate: Any  # with Adam's first bias correction in it
    decay: Any  # added to the gradient
    shrink: Any  # AdamW's factor on the weight
    momentum: Any
    correction: Any  # of the root of Adam's second moment
    eps: Any


def sgd(step: Step, weight: Any, gradient: Any) -> Any:
    return weight - step.rate * (gradient + step.decay * weight)


def momentum(step: Step, weight: Any, gradient: Any, velocity: Any) -> tuple[Any, Any]:
    velocity = step.momentum * velocity + (gradient + step.decay * weight)
    return weight - step.rate * velocity, velocity


def adam(
    step: Step, weight: Any, gradient: Any, first: Any, second: Any, sqrt: Any
) -> tuple[Any, Any, Any]:
    gradient = gradient + step.decay * weight
    first = first + (1 - BETA1) * (gradient - first)
    second = BETA2 * second + (1 - BETA2) * gradient * gradient
    change = step.rate * first / (sqrt(second) * step.correction + step.eps)
    return weight * step.shrink - change, first, second


_sgd, _momentum, _adam = inlined(sgd), inlined(momentum), inlined(adam)


@kernel
def update(steps: Array, weights: Array, gradients: Array, moments: Array) -> None:
    """Apply the rule that keeps as many moments as there are, in one pass over memory."""
    members, length = weights.shape
    for member in range(members):
        row = steps[member]
        step = Step(row[0], row[1], row[2], row[3], row[4], row[5])
        for at in range(member * length, (member + 1) * length, LANES):
            weight, gradient = load(weights, at), load(gradients, at)
            if len(moments) == 0:
                weight = _sgd(step, weight, gradient)
            elif len(moments) == 1:
                weight, velocity = _momentum(step, weight, gradient, load(moments, at))
                store(moments, at, velocity)
            else:
                first, second = load(moments, at), load(moments, at + weights.size)
                weight, first, second = _adam(step, weight, gradient, first, second, vectors.sqrt)
                store(moments, at, first)
                store(moments, at + weights.size, second)
            store(weights, at, weight)
