"""Many copies of one layer list as one network, on activations of [members, samples, ...]."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional

from multiact.engines.draws import Draws
from multiact.nn.activation import MultiActivation
from multiact.nn.dropout import KeyedDropout, dropped
from multiact.nn.mixing import activation_named, by_shares
from multiact.nn.models import Shape, shape_after
from multiact.training.engine import Weights

# Activations that never fall, so that it is all the same whether a maximum is taken before them.
MONOTONE = {"relu", "relu6", "sigmoid", "tanh", "selu", "elu", "leaky_relu", "softplus", "identity"}
_ALIGNMENT = 16


@dataclass
class Stage:
    """One layer of all members. `module` is the first member's, and stands for their shape."""

    name: str
    module: nn.Module
    input_shape: Shape
    output_shape: Shape
    offsets: dict[str, int] = field(default_factory=dict)
    buffers: dict[str, Tensor] = field(default_factory=dict)

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        """This layer's part of [members, all parameters]."""
        shapes = {name: parameter.shape for name, parameter in self.module.named_parameters()}
        return {
            name: flat[:, start : start + shapes[name].numel()].unflatten(1, shapes[name])
            for name, start in self.offsets.items()
        }


class Network:
    def __init__(self, models: Sequence[nn.Sequential], shape: Shape, like: Tensor) -> None:
        """The members' weights get the device and type of `like`."""
        self.members, self.training = len(models), True
        self.draws = Draws(models, like)
        self.functions = [activation_named(name) for name in self.draws.activations]
        self.pass_number = torch.zeros((), dtype=torch.int64, device=like.device)
        self.stages, size = [], 0
        for position in _pooling_first(models[0], set(self.draws.activations) <= MONOTONE):
            module = models[0][position]
            stage = Stage(str(position), module, shape, shape_after(module, shape))
            for name, parameter in module.named_parameters():
                stage.offsets[name] = size
                size += -(-parameter.numel() // _ALIGNMENT) * _ALIGNMENT
            for name, _ in module.named_buffers():
                if name in ("running_mean", "running_var") or isinstance(module, KeyedDropout):
                    stacked = torch.stack([model[position].get_buffer(name) for model in models])
                    stage.buffers[name] = stacked.to(
                        like if stacked.is_floating_point() else like.device
                    )
            self.stages.append(stage)
            shape = stage.output_shape
        self.weights = like.new_zeros(self.members, size)
        self.gradients = torch.zeros_like(self.weights)
        self.state = {
            f"{stage.name}.{name}": tensor
            for stage in self.stages
            for name, tensor in (stage.views(self.weights) | stage.buffers).items()
        }
        for member, model in enumerate(models):
            self.load(member, model.state_dict())

    def state_dict(self, member: int) -> Weights:
        return {name: value[member].to("cpu", copy=True) for name, value in self.state.items()}

    def load(self, member: int, weights: Weights) -> None:
        for name, tensor in self.state.items():
            tensor[member] = weights[name]

    def apply(self, stage: Stage, x: Tensor, parameters: dict[str, Tensor]) -> Tensor:
        """One layer in PyTorch's operations. `x` may have one row that all members share."""
        module, members = stage.module, self.members
        match module:
            case nn.Flatten():
                return x.flatten(2)
            case nn.Conv2d(stride=stride, padding=padding):
                weight, bias = (each.flatten(0, 1) for each in parameters.values())
                y = functional.conv2d(_folded(x), weight, bias, stride, padding, groups=len(x))
                return _unfolded(y, members)
            case nn.MaxPool2d() | nn.AvgPool2d():
                return _unfolded(module(_folded(x)), len(x))
        x = x.expand(members, *x.shape[1:])
        match module:
            case nn.Linear():
                return torch.baddbmm(parameters["bias"][:, None], x, parameters["weight"].mT)
            case MultiActivation():
                return self._mixed(x, self.draws.shares_at(module.rule.index))
            case KeyedDropout(rate=rate):
                keys = stage.buffers["key"]
                return dropped(x, rate, keys, self.pass_number) if self.training else x
            case nn.BatchNorm1d() | nn.BatchNorm2d():
                mean, variance = (statistic.view(-1) for statistic in stage.buffers.values())
                weight, bias = (each.flatten() for each in parameters.values())
                y = functional.batch_norm(_folded(x), mean, variance, weight, bias, self.training)
                return _unfolded(y, members)
        raise TypeError(f"{type(module).__name__} cannot be packed")

    def _mixed(self, x: Tensor, shares: Tensor) -> Tensor:
        if len(self.functions) == 1:
            return self.functions[0](x)
        spread = shares.reshape(*shares.shape[:2], 1, -1, *[1] * (x.ndim - 3))
        return by_shares(x, self.functions, spread.unbind(1))


def _pooling_first(model: nn.Sequential, monotone: bool) -> list[int]:
    """The order in which to run the layers: pooling first quarters the cost of a site."""
    order = list(range(len(model)))
    for position in range(len(model) - 1):
        site, following = model[position], model[position + 1]
        if monotone and isinstance(site, MultiActivation) and isinstance(following, nn.MaxPool2d):
            order[position : position + 2] = position + 1, position
    return order


def _folded(x: Tensor) -> Tensor:
    """Members join the channels, as grouped convolutions want them."""
    folded = x.transpose(0, 1).flatten(1, 2)
    return folded.contiguous(memory_format=torch.channels_last) if folded.ndim == 4 else folded


def _unfolded(x: Tensor, members: int) -> Tensor:
    return torch.unflatten(x, 1, (members, -1)).transpose(0, 1)
