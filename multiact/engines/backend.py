"""What a pack needs of the code that does its arithmetic."""

from typing import Protocol

from torch import Tensor

from multiact.training.optimizers import Optimizer


class Backend(Protocol):
    def forward(self, inputs: Tensor, sources: Tensor) -> Tensor:
        """[members, samples, outputs], where member m reads the batch inputs[sources[m]]."""

    def backward(self, output_gradient: Tensor) -> object:
        """Fill the network's gradients."""

    def update(self, optimizer: Optimizer, coefficients: Tensor, moments: Tensor) -> None:
        """`coefficients` is [members, 2, the fields of Step]: for weights, and for activations."""


def by_member(inputs: Tensor, sources: Tensor) -> Tensor:
    """A batch for each member, or just one if they all share it."""
    return inputs if len(inputs) in (1, len(sources)) else inputs.index_select(0, sources)
