"""Two activations as a user would write them."""

import torch
from torch import nn


def telu(x):
    return x * torch.tanh(torch.exp(x))


class Swish(nn.Module):
    def __init__(self):
        super().__init__()
        self.beta = nn.Parameter(torch.ones(1))

    def forward(self, x):
        return x * torch.sigmoid(self.beta * x)
