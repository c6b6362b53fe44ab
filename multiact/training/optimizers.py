"""The optimizer rules of a pack. Plain arithmetic, so each serves tensors, vectors and graphs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from multiact.spec.run import Training

BETA1 = 0.9


class Step(NamedTuple):
    """The coefficients of one update."""

    rate: Any  # with Adam's first bias correction in it
    decay: Any  # added to the gradient
    shrink: Any  # AdamW's factor on the weight
    momentum: Any
    correction: Any  # of the root of Adam's second moment
    eps: Any
    beta2: Any
    news: Any  # 1 − beta2, which float32 could not work out as exactly


def sgd(step: Step, sqrt: Any, weight: Any, gradient: Any) -> tuple[Any]:
    return (weight - step.rate * (gradient + step.decay * weight),)


def momentum(step: Step, sqrt: Any, weight: Any, gradient: Any, velocity: Any) -> tuple[Any, Any]:
    velocity = step.momentum * velocity + (gradient + step.decay * weight)
    return weight - step.rate * velocity, velocity


def adam(
    step: Step, sqrt: Any, weight: Any, gradient: Any, first: Any, second: Any
) -> tuple[Any, Any, Any]:
    gradient = gradient + step.decay * weight
    first = first + (1 - BETA1) * (gradient - first)
    second = step.beta2 * second + step.news * gradient * gradient
    change = step.rate * first / (sqrt(second) * step.correction + step.eps)
    return weight * step.shrink - change, first, second


class Optimizer(NamedTuple):
    rule: Callable[..., tuple[Any, ...]]  # gives the new weight, then the new moments
    moments: int


SGD, MOMENTUM, ADAM = OPTIMIZERS = Optimizer(sgd, 0), Optimizer(momentum, 1), Optimizer(adam, 2)


def optimizer_of(training: Training) -> Optimizer:
    if training.optimizer != "sgd":
        return ADAM
    return MOMENTUM if training.momentum else SGD


def coefficients(
    trainings: list[Training],
    rates: NDArray[np.float64],
    earlier_updates: NDArray[np.int64],
    decays: bool,
) -> NDArray[np.float64]:
    """[steps, members, the fields of Step], from `rates` of [members, steps]."""

    def setting(name: str) -> NDArray[Any]:
        return np.array([getattr(training, name) for training in trainings])

    rates, decay = rates.T, setting("weight_decay") * decays
    decoupled = setting("optimizer") == "adamw"
    updates = earlier_updates + np.arange(1, len(rates) + 1)[:, None]
    step = Step(
        rate=rates / (1 - BETA1**updates) if optimizer_of(trainings[0]) is ADAM else rates,
        decay=decay * ~decoupled,
        shrink=1 - rates * decay * decoupled,
        momentum=setting("momentum"),
        correction=(1 - setting("beta2") ** updates) ** -0.5,
        eps=setting("eps"),
        beta2=setting("beta2"),
        news=1 - setting("beta2"),
    )
    return np.stack(np.broadcast_arrays(*step), axis=-1)
