"""Plain PyTorch, one model at a time: the oracle for the pack, and the home of any model."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

import torch
from torch import Tensor, nn

from multiact.data.batches import Batches
from multiact.data.resident import Data, Split
from multiact.engines.blueprint import blueprint_of
from multiact.engines.layers import Dropout, Unpackable
from multiact.engines.precision import mixed_precision, round_products
from multiact.engines.tuning import put_channels_last, tune_for_the_cpu
from multiact.models.building import build_model, count_passes_from
from multiact.nn.activation import parameters_of_sites, sites_of
from multiact.nn.dropout import KeyedPass
from multiact.nn.randomness import seed_global_generators
from multiact.spec.run import Run
from multiact.spec.streams import stream_key
from multiact.training.engine import Epoch, Evaluation, Weights, evaluation_of
from multiact.training.optimizers import BETA1

_EVALUATION_BATCH = 256


class SingleEngine:
    def __init__(self, runs: Sequence[Run], data: Data) -> None:
        (self.run,), self.data = runs, data
        self.training = self.run.experiment.training
        self.model = build_model(self.run, data.shape, data.task.outputs)
        is_the_users = bool(self.run.experiment.architecture.target)
        self.drops_as_a_pack = is_the_users and self._could_drop_in_a_pack()
        self.autocasts = is_the_users and self.run.experiment.precision == "bfloat16"
        self.model.to(data.device, data.scale.dtype)
        if not is_the_users:
            round_products(self.model, self.run.experiment.precision)
            put_channels_last(self.model)
        elif data.device.type == "cpu":
            tune_for_the_cpu(self.model, data.scaled(data.train.inputs[:2]))
        of_sites = parameters_of_sites(self.model)
        self.of_sites = [each for each in self.model.parameters() if each in of_sites]
        self.of_layers = [each for each in self.model.parameters() if each not in of_sites]
        self.optimizer = self._fresh_optimizer()
        self.loss = torch.zeros(1, dtype=torch.float64, device=data.device)

    def begin(self, epoch: Epoch) -> None:
        only = torch.zeros(1, dtype=torch.int64)
        self.batches = Batches(self.data, self.training, [self.run.seed], epoch.number, only)
        self.rates = epoch.rates[0].tolist()
        self.first_pass, self.next_step = epoch.number * len(self.rates), -1
        self.model.train()

    def train_step(self, step: int) -> None:
        number = self.first_pass + step
        if step != self.next_step:  # from here on the modules count for themselves
            count_passes_from(self.model, number)
        self.next_step = step + 1
        self._seed_users_code(stream_key(self.run.seed, "dropout", number))
        inputs, targets = (each[0] for each in self.batches[step])
        with KeyedPass(self.run.seed, number) if self.drops_as_a_pack else nullcontext():
            outputs = self._outputs(inputs)
        loss = self.data.task.mean_loss(outputs, targets, self.training.label_smoothing)
        self.optimizer.zero_grad()
        loss.backward()
        if self.training.clip:
            nn.utils.clip_grad_norm_(self.model.parameters(), self.training.clip)
        decayed, undecayed, sites = self.optimizer.param_groups
        decayed["lr"] = undecayed["lr"] = self.rates[step]
        sites["lr"] = self.rates[step] * self.run.experiment.scheme.lr_factor
        self.optimizer.step()
        self.loss.add_(loss.detach(), alpha=len(targets))

    def take_losses(self) -> list[float]:
        losses, self.loss = self.loss, torch.zeros_like(self.loss)
        return losses.tolist()

    def gradient_norms(self) -> Tensor:
        gradients = [each.grad for each in self.of_layers if each.ndim > 1]
        norms = self.loss.new_zeros(1, len(gradients))
        for index, gradient in enumerate(gradients):
            if gradient is not None:
                norms[0, index] = gradient.double().norm()
        return norms

    @torch.no_grad()
    def evaluate(self, split: Split) -> Evaluation:
        self.model.eval()
        self._seed_users_code(stream_key(self.run.seed, "evaluation"))
        size = self.training.batch_size
        if not any(site.rule.redraws and not site.averages for site in sites_of(self.model)):
            size = max(size, _EVALUATION_BATCH)
        outputs = (self._outputs(self.data.scaled(x))[None] for x in split.inputs.split(size))
        return evaluation_of(self.data.task, outputs, split.targets)

    def weights(self, member: int) -> Weights:
        # A site's draws follow from the seed. Without them, twins can share these weights.
        draws = {id(buffer) for site in sites_of(self.model) for buffer in site.buffers(False)}
        state = self.model.state_dict(keep_vars=True)
        return {
            name: _on_the_host(value) for name, value in state.items() if id(value) not in draws
        }

    def optimizer_state(self, member: int) -> Any:
        state = self.optimizer.state_dict()["state"]
        return {
            index: {key: _on_the_host(value) for key, value in state[index].items()}
            for index in state
        }

    def restore(self, member: int, weights: Weights, optimizer_state: Any = None) -> None:
        self.model.load_state_dict(self.model.state_dict() | weights)
        self.optimizer = self._fresh_optimizer()
        self.optimizer.load_state_dict(
            self.optimizer.state_dict() | {"state": optimizer_state or {}}
        )

    def _outputs(self, inputs: Tensor) -> Tensor:
        with mixed_precision(True, inputs.device) if self.autocasts else nullcontext():
            outputs: Tensor = self.model(inputs)
        return with_an_axis_of_outputs(outputs.to(self.data.scale.dtype))

    def _could_drop_in_a_pack(self) -> bool:
        with suppress(Unpackable):
            blueprint = blueprint_of(self.model, self.data.shape, self.run.experiment)
            return any(isinstance(layer, Dropout) for layer in blueprint)
        return False

    def _seed_users_code(self, key: int) -> None:
        """What it draws must not depend on where a run resumed."""
        seed_global_generators(key)
        if self.data.device.type == "cuda":
            torch.cuda.default_generators[self.data.device.index].manual_seed(key)

    def _fresh_optimizer(self) -> torch.optim.Optimizer:
        training = self.training
        fewest_axes = 2 if training.decay_on == "matrices" else 0
        decayed = [each for each in self.of_layers if each.ndim >= fewest_axes]
        undecayed = [each for each in self.of_layers if each.ndim < fewest_axes]
        # Decay would pull an activation toward whatever shape its parameters give at 0.
        groups: list[dict[str, Any]] = [
            {"params": decayed, "weight_decay": training.weight_decay},
            {"params": undecayed, "weight_decay": 0.0},
            {"params": self.of_sites, "weight_decay": 0.0},
        ]
        if training.optimizer == "sgd":
            return torch.optim.SGD(groups, momentum=training.momentum, fused=True)
        adam = torch.optim.AdamW if training.optimizer == "adamw" else torch.optim.Adam
        return adam(groups, betas=(BETA1, training.beta2), eps=training.eps, fused=True)


def with_an_axis_of_outputs(outputs: Tensor) -> Tensor:
    """A model for a single target often squeezes it away."""
    return outputs.reshape(-1, 1) if outputs.ndim < 2 else outputs


def _on_the_host(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True)
