"""Many runs at once. They may differ in scheme, seed, rates and length, but not in shape."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from multiact.data.batches import Batches
from multiact.data.resident import Data, Split
from multiact.engines.autograd_backend import AutogradBackend
from multiact.engines.cuda_graph import Replayed
from multiact.engines.kernel_backend import KernelBackend
from multiact.engines.network import Network
from multiact.kernels.optimizers import BETA1, BETA2, Step
from multiact.nn.models import build_model
from multiact.spec.run import Run, Training
from multiact.training.engine import Epoch, Weights, mixed_precision, predicted_classes


def moments_kept(training: Training) -> int:
    return int(training.momentum > 0) if training.optimizer == "sgd" else 2


class PackEngine:
    def __init__(self, runs: Sequence[Run], data: Data, kernels: bool | None = None) -> None:
        """`kernels` chooses the backend. By default the CPU gets them, and a GPU autograd."""
        self.data, self.seeds = data, [run.seed for run in runs]
        self.trainings = [run.experiment.training for run in runs]
        self.batch_size = min(self.trainings[0].batch_size, len(data.train))
        models = [cast(nn.Sequential, build_model(r, data.shape, len(data.classes))) for r in runs]
        self.network = network = Network(models, data.shape, like=data.scale)
        on_gpu, precision = data.device.type == "cuda", runs[0].experiment.precision
        self.backend: KernelBackend | AutogradBackend
        if not on_gpu if kernels is None else kernels:
            shared, may_round = len(set(self.seeds)) == 1, precision == "bfloat16"
            self.backend = KernelBackend(network, self.batch_size, shared, may_round)
            self.autocast: Any = nullcontext()
        else:
            self.backend = AutogradBackend(network, network.stages)
            self.autocast = mixed_precision(precision, data.device)
        self.moments = data.scale.new_zeros(moments_kept(self.trainings[0]), *network.weights.shape)
        self.losses: list[Tensor] = []
        self.matrices = [
            view
            for stage in sorted(network.stages, key=lambda stage: int(stage.name))
            for view in stage.views(network.gradients).values()
            if view.ndim > 2
        ]
        smoothing, classes = self.trainings[0].label_smoothing, len(data.classes)
        self.targets = (torch.eye(classes).to(data.scale) * (1 - smoothing)) + smoothing / classes
        self.learn: Callable[..., Tensor] = Replayed(self.step) if on_gpu else self.step
        self.infer: Callable[..., Tensor] = Replayed(self._logits) if on_gpu else self._logits

    def step(self, inputs: Tensor, labels: Tensor, coefficients: Tensor) -> Tensor:
        """One update of every member; returns their losses. Nothing here waits for the device."""
        log_chances = self._logits(inputs).log_softmax(-1)
        targets = functional.embedding(labels, self.targets)
        self.backend.backward((log_chances.exp() - targets) / labels.shape[1])
        self.backend.update(coefficients, self.moments)
        return -(log_chances * targets).sum((1, 2))

    def begin(self, epoch: Epoch) -> None:
        steps, draws = epoch.rates.shape[1], self.network.draws
        self.network.training = True
        self.batches = Batches(self.data, self.trainings[0], self.seeds, epoch.number)
        self.first_pass = epoch.number * steps
        self.codes = draws.table(self.first_pass, steps).unbind() if draws.redraws else None
        self.coefficients = self._coefficients(epoch).unbind()

    def train_step(self, step: int) -> None:
        self.network.pass_number.fill_(self.first_pass + step)
        if self.codes is not None:
            self.network.draws.use(self.codes[step])
        self.losses.append(self.learn(*self.batches[step], self.coefficients[step]))

    def take_losses(self) -> list[float]:
        losses, self.losses = self.losses, []
        return torch.stack(losses).double().sum(0).tolist() if losses else [0.0] * len(self.seeds)

    def gradient_norms(self) -> list[list[float]]:
        norms = [matrix.flatten(1).double().norm(dim=1) for matrix in self.matrices]
        return torch.stack(norms, 1).tolist()

    def predict(self, split: Split) -> NDArray[np.int64]:
        self.network.training = False
        draws, batches = self.network.draws, split.inputs.split(self.batch_size)
        codes = draws.evaluation_table(len(batches) if draws.samples else int(draws.redraws))
        logits = []
        for index, batch in enumerate(batches):
            if index < len(codes):
                draws.use(codes[index], evaluating=True)
            logits.append(self.infer(self.data.scaled(batch)[None]))
        return predicted_classes(logits)

    def weights(self, member: int) -> Weights:
        return self.network.state_dict(member)

    def optimizer_state(self, member: int) -> Any:
        return self.moments[:, member].to("cpu", copy=True)

    def restore(self, member: int, weights: Weights, optimizer_state: Any = None) -> None:
        self.network.load(member, weights)
        self.moments[:, member] = 0 if optimizer_state is None else optimizer_state

    def _logits(self, inputs: Tensor) -> Tensor:
        with self.autocast:
            return self.backend.forward(inputs).to(inputs.dtype)

    def _coefficients(self, epoch: Epoch) -> Tensor:
        """[steps, members, the fields of Step]"""

        def setting(name: str) -> NDArray[Any]:
            return np.array([getattr(training, name) for training in self.trainings])

        rates, decay = epoch.rates.T, setting("weight_decay")
        decoupled, is_adam = setting("optimizer") == "adamw", len(self.moments) == 2
        updates = epoch.earlier_updates + np.arange(1, len(rates) + 1)[:, None]
        step = Step(
            rate=rates / (1 - BETA1**updates) if is_adam else rates,
            decay=decay * ~decoupled,
            shrink=1 - rates * decay * decoupled,
            momentum=setting("momentum"),
            correction=(1 - BETA2**updates) ** -0.5,
            eps=setting("eps"),
        )
        table = np.ascontiguousarray(np.stack(np.broadcast_arrays(*step), axis=-1))
        return torch.from_numpy(table).to(self.data.scale)
