"""Many runs at once. They may differ in scheme, seed, rates and length, but not in shape."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiact.data.batches import Batches
from multiact.data.resident import Data, Split
from multiact.engines.autograd_backend import AutogradBackend
from multiact.engines.backend import Backend
from multiact.engines.blueprint import Blueprint, blueprint_of
from multiact.engines.cuda_graph import Replayed
from multiact.engines.layers import Dropout, Unpackable
from multiact.engines.network import Network
from multiact.models.building import build_models
from multiact.nn.activation import parameters_of_sites
from multiact.spec.methods import CPU_KERNELS, Method
from multiact.spec.run import Run
from multiact.training import optimizers
from multiact.training.engine import Epoch, Evaluation, Weights, evaluation_of


class PackEngine:
    def __init__(
        self, runs: Sequence[Run], data: Data, method: Method = CPU_KERNELS, threads: int = 1
    ) -> None:
        self.runs, self.data = runs, data
        self.trainings = [run.experiment.training for run in runs]
        self.batch_size = min(self.trainings[0].batch_size, len(data.train))
        # Members that share a seed share their batches.
        self.seeds = list(dict.fromkeys(run.seed for run in runs))
        self.sources = torch.tensor([self.seeds.index(run.seed) for run in runs]).to(data.device)
        self.one_source = torch.zeros_like(self.sources)

        self.models = list(build_models(runs, data.shape, data.task.outputs))
        precision, seeds = runs[0].experiment.precision, [run.seed for run in runs]
        background = data.background if method.backend == "numba" else None
        network = Network(
            self._blueprint(),
            self.models,
            data.scale,
            precision,
            seeds,
            background,
            len(data.train),
        )
        self.network = network
        self.backend = self._backend(method, threads)
        self.optimizer = optimizers.optimizer_of(self.trainings[0])
        self.moments = data.scale.new_zeros(self.optimizer.moments, *network.weights.shape)
        self.losses = torch.zeros(len(runs), dtype=torch.float64, device=data.device)
        self.drops = any(isinstance(stage.layer, Dropout) for stage in network.stages)
        limits = [training.clip or math.inf for training in self.trainings]
        self.limits = data.scale.new_tensor(limits) if min(limits) < math.inf else None
        self.learn: Callable[..., None] = Replayed(self._step) if method.captured else self._step
        self.infer: Callable[..., Tensor] = (
            Replayed(self._outputs) if method.captured else self._outputs
        )

    def begin(self, epoch: Epoch) -> None:
        steps, draws = epoch.rates.shape[1], self.network.draws
        self.network.training = True
        self.batches = Batches(self.data, self.trainings[0], self.seeds, epoch.number, self.sources)
        self.first_pass = epoch.number * steps
        draws.edges.copy_(draws.fixed)
        self.edges = draws.table(self.first_pass, steps).unbind() if draws.redraws else None
        self.coefficients = self._coefficients(epoch).unbind()

    def train_step(self, step: int) -> None:
        # These buffers are written in place, since a CUDA graph reads them.
        if self.drops:
            self.network.pass_number.fill_(self.first_pass + step)
        if self.edges is not None:
            self.network.draws.edges.copy_(self.edges[step])
        self.learn(*self.batches[step], self.coefficients[step])

    def take_losses(self) -> list[float]:
        losses = self.losses.tolist()
        self.losses.zero_()
        return losses

    def gradient_norms(self) -> Tensor:
        network, of_sites = self.network, parameters_of_sites(self.models[0])
        named = self.models[0].named_parameters()
        matrices = [name for name, each in named if each.ndim > 1 and each not in of_sites]
        norms = self.losses.new_zeros(len(self.runs), len(matrices))
        for index, name in enumerate(matrices):
            if name in network.copies:  # or else the model does not use it
                gradient = network.view(network.gradients, name).flatten(1)
                norms[:, index] = torch.linalg.vector_norm(gradient, dim=1, dtype=torch.float64)
        return norms

    def evaluate(self, split: Split) -> Evaluation:
        return evaluation_of(self.data.task, self.outputs(split), split.targets)

    def outputs(self, split: Split) -> Iterator[Tensor]:
        """[members, samples, outputs] for each batch, in evaluation mode."""
        self.network.training = False
        draws, batches = self.network.draws, split.inputs.split(self.batch_size)
        edges = draws.evaluation_table(len(batches) if draws.samples else 1).unbind()
        for index, batch in enumerate(batches):
            if index < len(edges):
                draws.edges.copy_(edges[index])
            yield self.infer(self.data.scaled(batch)[None]).clone()

    def weights(self, member: int) -> Weights:
        return self.network.state_dict(member)

    def optimizer_state(self, member: int) -> Any:
        return [self.network.read(moment, member) for moment in self.moments]

    def restore(self, member: int, weights: Weights, optimizer_state: Any = None) -> None:
        self.network.load(member, weights)
        self.moments[:, member] = 0
        for moment, saved in zip(self.moments, optimizer_state or (), strict=False):
            self.network.write(moment, member, saved)

    def _step(self, inputs: Tensor, targets: Tensor, coefficients: Tensor) -> None:
        """One update of every member. Nothing here waits for the device."""
        outputs = self.backend.forward(inputs, self.sources)
        smoothing = self.trainings[0].label_smoothing
        losses, gradient = self.data.task.losses_and_gradient(outputs, targets, smoothing)
        self.losses += losses.sum(1)
        self.backend.backward(gradient)
        self.network.sum_shared_gradients()
        if self.limits is not None:
            self.network.clip_gradients(self.limits)
        self.backend.update(self.optimizer, coefficients, self.moments)

    def _outputs(self, inputs: Tensor) -> Tensor:
        return self.backend.forward(inputs, self.one_source)

    def _blueprint(self) -> Blueprint:
        experiment = self.runs[0].experiment
        by_seed = {run.seed: model for run, model in zip(self.runs, self.models, strict=True)}
        models = by_seed.values() if experiment.architecture.target else self.models[:1]
        first, *others = (blueprint_of(model, self.data.shape, experiment) for model in models)
        if any(other != first for other in others):
            raise Unpackable(f"{experiment.architecture.name} is another network for each seed")
        return first

    def _backend(self, method: Method, threads: int) -> Backend:
        """Each compiler takes half a second to import, and Triton may not be installed."""
        if method.backend == "numba":
            from multiact.engines.numba_backend import NumbaBackend

            return NumbaBackend(self.network, self.batch_size, len(self.seeds) == 1, threads)
        if method.backend == "triton":
            from multiact.engines.triton_backend import TritonBackend

            return TritonBackend(self.network)
        return AutogradBackend(self.network)

    def _coefficients(self, epoch: Epoch) -> Tensor:
        """[steps, members, 2, the fields of Step]: for weights, and for activations."""
        factors = np.array([[run.experiment.scheme.lr_factor] for run in self.runs])
        rates, updates = epoch.rates, epoch.earlier_updates
        for_weights = optimizers.coefficients(self.trainings, rates, updates, decays=True)
        for_sites = optimizers.coefficients(self.trainings, rates * factors, updates, decays=False)
        table = np.ascontiguousarray(np.stack([for_weights, for_sites], axis=2))
        return torch.from_numpy(table).to(self.data.scale)
