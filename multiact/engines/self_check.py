"""Before a kind of pack is trusted on a GPU, a few of its steps are compared with plain PyTorch.

The check runs on the very engine that will train, so it covers its shapes, its compiled kernels and
its captured graphs. The reference is each member's own module in float64.
"""

from collections import Counter
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from multiact.conversion.converting import copied
from multiact.data.batches import steps_per_epoch
from multiact.data.resident import Split
from multiact.engines.autograd_backend import update_tensors
from multiact.engines.pack import PackEngine
from multiact.engines.precision import round_products
from multiact.models.building import count_passes_from
from multiact.nn.activation import sites_of
from multiact.nn.dropout import KeyedPass
from multiact.training.engine import Epoch

# The relative error allowed in outputs and in gradients, beyond ten times plain PyTorch's own.
_TOLERANCES = {"float64": (1e-9, 1e-7), "float32": (1e-4, 1e-2), "bfloat16": (3e-2, 1e-1)}
_RATE = 1e-3


class Mismatch(Exception):
    """The pack does not compute what plain PyTorch does."""


def check(engine: PackEngine) -> None:
    """Raises Mismatch. The engine is left as it was."""
    network = engine.network
    state = [network.weights, engine.moments, engine.losses, *network.buffers.values()]
    before = [each.clone() for each in state]
    references = [_Reference(engine, member) for member in _sampled_members(engine)]
    _check_training(engine, references)
    _check_evaluation(engine, references)
    for tensor, earlier in zip(state, before, strict=True):
        tensor.copy_(earlier)


def _sampled_members(engine: PackEngine) -> list[int]:
    """The last, and enough others to show each activation and each way of drawing."""
    chosen = []
    shown: set[object] = set()
    for member in reversed(range(len(engine.models))):
        traits: set[object] = set()
        for site, packed in zip(sites_of(engine.models[member]), engine.network.sites, strict=True):
            used = zip(packed.slots[member], site.host_sizes, strict=False)
            traits |= {(site.rule.redraws, site.averages), *(s.graph for s, size in used if size)}
        if not traits <= shown:
            chosen.append(member)
            shown |= traits
    return chosen


def _check_training(engine: PackEngine, references: list["_Reference"]) -> None:
    network, members = engine.network, [reference.member for reference in references]
    steps = steps_per_epoch(len(engine.data.train), engine.batch_size)
    engine.begin(Epoch(0, np.full((network.members, steps), _RATE), np.zeros(network.members, int)))
    misses: Counter[int] = Counter()
    # A shape is captured when it comes for the second time, and the last batch may be short.
    for step in (0, min(1, steps - 1), steps - 1, steps - 1):
        weights, moments = network.weights[members], engine.moments[:, members]
        for reference in references:
            reference.load_weights()
        engine.take_losses()
        engine.train_step(step)
        losses = engine.take_losses()
        for reference in references:
            wrong = reference.wrong_in_step(step, losses[reference.member])
            # Rounding can put one input on the other side of a kink, but hardly twice.
            misses[reference.member] += bool(wrong)
            if misses[reference.member] > 1:
                raise Mismatch(f"{wrong} differs from plain PyTorch's")
        _check_update(engine, members, step, weights, moments)


def _check_update(
    engine: PackEngine, members: list[int], step: int, weights: Tensor, moments: Tensor
) -> None:
    """`weights` and `moments` are those of `members` before the step."""
    network, before = engine.network, torch.cat([weights[None], moments])
    coefficients, gradients = engine.coefficients[step][members], network.gradients[members]
    update_tensors(
        engine.optimizer, coefficients, weights, gradients, moments, network.first_learnt
    )
    expected = torch.cat([weights[None], moments])
    found = torch.cat([network.weights[None, members], engine.moments[:, members]])
    allowed = 1e-3 * (expected - before).abs().amax(2, keepdim=True) + 1e-6 * expected.abs() + 1e-30
    if not (((found - expected).abs() <= allowed) | ~allowed.isfinite()).all():
        raise Mismatch("the update differs from plain PyTorch's")


def _check_evaluation(engine: PackEngine, references: list["_Reference"]) -> None:
    train, size = engine.data.train, engine.batch_size
    split = Split(train.inputs[: 2 * size], train.targets[: 2 * size])
    ours = torch.cat(list(engine.outputs(split)), 1)
    for reference in references:
        reference.load_weights()
        exact, plain = reference.outputs(split)
        if not _agrees(ours[reference.member], exact, plain, reference.tolerances[0]):
            raise Mismatch("the output in evaluation differs from plain PyTorch's")


class _Reference:
    """One member as a module: in float64, and in the run's precision to show what rounding does."""

    def __init__(self, engine: PackEngine, member: int) -> None:
        self.engine, self.member, like = engine, member, engine.network.weights
        self.precision = engine.runs[member].experiment.precision
        self.tolerances = _TOLERANCES[self.precision]
        self.models = {
            dtype: copied(engine.models[member]).to(like.device, dtype)
            for dtype in (torch.float64, like.dtype)
        }
        self.dtypes = torch.float64, like.dtype
        round_products(self.models[like.dtype], self.precision)

    def load_weights(self) -> None:
        weights = self.engine.weights(self.member)
        for model in self.models.values():
            model.load_state_dict(weights, strict=False)

    def wrong_in_step(self, step: int, summed_loss: float) -> str | None:
        """What the pack got wrong in the step that it has just taken, if anything."""
        engine = self.engine
        inputs, targets = engine.batches[step]
        batch = inputs[engine.sources[self.member]], targets[self.member]
        (exact_loss, exact), (plain_loss, plain) = (
            self._loss_and_gradients(dtype, step, *batch) for dtype in self.dtypes
        )
        our_loss = exact_loss.new_tensor(summed_loss / targets.shape[1])
        if not _agrees(our_loss, exact_loss, plain_loss, self.tolerances[0]):
            return "the loss"
        ours = engine.network.read(engine.network.gradients, self.member)
        for name, gradient in exact.items():
            if not _agrees(ours.get(name, 0 * gradient), gradient, plain[name], self.tolerances[1]):
                return f"the gradient of layer {name}"
        return None

    @torch.no_grad()
    def outputs(self, split: Split) -> list[Tensor]:
        batches = self.engine.data.scaled(split.inputs).split(self.engine.batch_size)
        outputs = []
        for dtype in self.dtypes:
            model = self.models[dtype].eval()
            outputs.append(torch.cat([self._forward(model, x.to(dtype)) for x in batches]))
        return outputs

    def _loss_and_gradients(
        self, dtype: torch.dtype, step: int, inputs: Tensor, targets: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        model, smoothing = self.models[dtype].train(), self.engine.trainings[0].label_smoothing
        count_passes_from(model, step)
        run = self.engine.runs[self.member]
        with KeyedPass(run.seed, step) if run.experiment.architecture.target else nullcontext():
            outputs = self._forward(model, inputs.to(dtype))
        loss = self.engine.data.task.mean_loss(outputs, targets, smoothing)
        learnt = {name: each for name, each in model.named_parameters() if each.requires_grad}
        gradients = torch.autograd.grad(loss, list(learnt.values()), materialize_grads=True)
        if limit := run.experiment.training.clip:
            factor = (limit / (nn.utils.get_total_norm(gradients) + 1e-6)).clamp(max=1)
            gradients = tuple(factor * gradient for gradient in gradients)
        return loss.detach(), dict(zip(learnt, gradients, strict=True))

    def _forward(self, model: nn.Module, x: Tensor) -> Tensor:
        # cuDNN's transforms would turn an exact 0 into a tiny number, on either side of a kink.
        with torch.backends.cudnn.flags(enabled=False):
            outputs: Tensor = model(x)
        return outputs


def _agrees(ours: Tensor, exact: Tensor, plain: Tensor, tolerance: float) -> bool:
    """What is not finite in plain PyTorch shows nothing, and passes."""
    allowed = tolerance * exact.norm() + 10 * (plain - exact).norm() + 1e-12
    return bool((ours.to(exact) - exact).norm() <= allowed or not allowed.isfinite())
