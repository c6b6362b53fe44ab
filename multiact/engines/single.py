"""Plain PyTorch, one model at a time: the oracle for the pack, and the home of any model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from multiact.data.batches import Batches
from multiact.data.resident import Data, Split
from multiact.nn.activation import MultiActivation
from multiact.nn.dropout import KeyedDropout
from multiact.nn.models import build_model, sites_of
from multiact.randomness import stream_key
from multiact.spec.run import Run
from multiact.training.engine import Epoch, Weights, mixed_precision, predicted_classes

_EVALUATION_BATCH = 256


class SingleEngine:
    def __init__(self, runs: Sequence[Run], data: Data) -> None:
        (self.run,), self.data = runs, data
        self.training = self.run.experiment.training
        self.model = build_model(self.run, data.shape, len(data.classes))
        self.model.to(data.device, data.scale.dtype)
        if self.run.experiment.architecture.layers:  # a user's model may rely on `.view`
            self.model.to(memory_format=torch.channels_last)
        self.optimizer = self._fresh_optimizer()
        self.loss = torch.zeros(1, dtype=torch.float64, device=data.device)
        self.autocast = mixed_precision(self.run.experiment.precision, data.device)
        on_gpu = data.device.type == "cuda"
        self.generator = (
            torch.cuda.default_generators[data.device.index] if on_gpu else torch.default_generator
        )

    def begin(self, epoch: Epoch) -> None:
        self.batches = Batches(self.data, self.training, [self.run.seed], epoch.number)
        self.rates = epoch.rates[0].tolist()
        self.first_pass, self.next_step = epoch.number * len(self.rates), -1
        self.model.train()

    def train_step(self, step: int) -> None:
        number = self.first_pass + step
        if step != self.next_step:  # from here on the modules count for themselves
            for module in self.model.modules():
                if isinstance(module, MultiActivation | KeyedDropout):
                    module.passes.fill_(number)
        self.next_step = step + 1
        # For the randomness in a user's model, which must not depend on where a run resumed.
        self.generator.manual_seed(stream_key(self.run.seed, "dropout", number))
        inputs, labels = (each[0] for each in self.batches[step])
        with self.autocast:
            loss = functional.cross_entropy(
                self.model(inputs), labels, label_smoothing=self.training.label_smoothing
            )
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.param_groups[0]["lr"] = self.rates[step]
        self.optimizer.step()
        self.loss.add_(loss.detach(), alpha=len(labels))

    def take_losses(self) -> list[float]:
        losses, self.loss = self.loss, torch.zeros_like(self.loss)
        return losses.tolist()

    def gradient_norms(self) -> list[list[float]]:
        gradients = [p.grad for p in self.model.parameters() if p.ndim > 1]
        return [[0.0 if each is None else float(each.double().norm()) for each in gradients]]

    @torch.no_grad()
    def predict(self, split: Split) -> NDArray[np.int64]:
        self.model.eval()
        draws = any(site.rule.redraws and not site.averages for site in sites_of(self.model))
        size = (
            self.training.batch_size if draws else max(self.training.batch_size, _EVALUATION_BATCH)
        )
        with self.autocast:
            logits = [self.model(self.data.scaled(x))[None] for x in split.inputs.split(size)]
        return predicted_classes(logits)

    def weights(self, member: int) -> Weights:
        # A site's draws follow from the seed. Without them, twins can share these weights.
        draws = {id(buffer) for site in sites_of(self.model) for buffer in site.buffers(False)}
        state = self.model.state_dict(keep_vars=True)
        return {name: _copied(value) for name, value in state.items() if id(value) not in draws}

    def optimizer_state(self, member: int) -> Any:
        state = self.optimizer.state_dict()["state"]
        return {
            index: {key: _copied(value) for key, value in state[index].items()} for index in state
        }

    def restore(self, member: int, weights: Weights, optimizer_state: Any = None) -> None:
        self.model.load_state_dict(weights, strict=False)
        self.optimizer = self._fresh_optimizer()
        self.optimizer.load_state_dict(
            self.optimizer.state_dict() | {"state": optimizer_state or {}}
        )

    def _fresh_optimizer(self) -> torch.optim.Optimizer:
        training, parameters = self.training, self.model.parameters()
        shared: dict[str, Any] = {"weight_decay": training.weight_decay, "fused": True}
        if training.optimizer == "sgd":
            return torch.optim.SGD(parameters, momentum=training.momentum, **shared)
        adam = torch.optim.AdamW if training.optimizer == "adamw" else torch.optim.Adam
        return adam(parameters, eps=training.eps, **shared)


def _copied(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True)
