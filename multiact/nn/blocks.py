"""The layers of a layer list that PyTorch has no module for."""

from torch import Tensor, nn


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = self.body(x) + self.shortcut(x)
        return total


class Gated(nn.Module):
    """A gated dense layer. `gate` ends in the activation."""

    def __init__(self, gate: nn.Module, up: nn.Module) -> None:
        super().__init__()
        self.gate, self.up = gate, up

    def forward(self, x: Tensor) -> Tensor:
        product: Tensor = self.gate(x) * self.up(x)
        return product


class UnitNorm(nn.LayerNorm):
    """Layer norm over the units, which in an image are the channels of each pixel."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(1, -1)).movedim(-1, 1)
