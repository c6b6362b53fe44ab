"""The update of all of a pack's parameters, in one pass."""

from multiact.kernels.cpu.compiling import inlined, kernel
from multiact.kernels.cpu.layout import Array
from multiact.kernels.cpu.vectors import LANES, load, sqrt, store
from multiact.training.optimizers import MOMENTUM, OPTIMIZERS, SGD, Step, adam, momentum, sgd

_SGD, _MOMENTUM = OPTIMIZERS.index(SGD), OPTIMIZERS.index(MOMENTUM)
_sgd, _momentum, _adam = inlined(sgd), inlined(momentum), inlined(adam)


@kernel
def update(
    optimizer: int,
    coefficients: Array,
    weights: Array,
    gradients: Array,
    moments: Array,
    first_learnt: int,
) -> None:
    """Each member has two rows of `coefficients`. The second holds from `first_learnt` on."""
    members, length = weights.shape
    edges = 0, first_learnt, length
    for member in range(members):
        for part in range(2):
            row, start = coefficients[member, part], member * length
            step = Step(row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7])
            for at in range(start + edges[part], start + edges[part + 1], LANES):
                weight, gradient = load(weights, at), load(gradients, at)
                if optimizer == _SGD:
                    (weight,) = _sgd(step, sqrt, weight, gradient)
                elif optimizer == _MOMENTUM:
                    weight, velocity = _momentum(step, sqrt, weight, gradient, load(moments, at))
                    store(moments, at, velocity)
                else:
                    first, second = load(moments, at), load(moments, at + weights.size)
                    weight, first, second = _adam(step, sqrt, weight, gradient, first, second)
                    store(moments, at, first)
                    store(moments, at + weights.size, second)
                store(weights, at, weight)
