"""A data set split, padded and placed on its device, with the scaling that its batches get."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from multiact.data import flags, official
from multiact.data.samples import Array, Samples, stratified_split
from multiact.data.sources import load_samples
from multiact.errors import InputError
from multiact.spec import machine
from multiact.spec.run import Dataset, Experiment, Scaling
from multiact.tasks.classification import Classification, Task
from multiact.tasks.metrics import SPLITS

_MOST_OF_A_GPU = 0.5
_MOST_LISTED = 20  # classes, in the log
_MOST_BESIDE_A_BACKGROUND = 0.3


@dataclass(frozen=True)
class Split:
    """Inputs stay as they were stored (8-bit images take a quarter of the room) until batched."""

    inputs: Tensor
    targets: Tensor

    def __len__(self) -> int:
        return len(self.inputs)


@dataclass(frozen=True)
class Data:
    train: Split
    validation: Split
    test: Split
    plane: Split | None
    classes: list[str]
    scale: Tensor
    shift: Tensor
    offsets: Tensor | None  # that were taken off the raw inputs before all else
    note: str

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.train.inputs.shape[1:])

    @property
    def device(self) -> torch.device:
        return self.scale.device

    @property
    def task(self) -> Task:
        return Classification(len(self.classes))

    @property
    def splits(self) -> dict[str, Split]:
        """Those that have samples, by name."""
        names = (*SPLITS, "plane")
        return {name: getattr(self, name) for name in names if getattr(self, name)}

    @cached_property
    def background(self) -> Tensor | None:
        """A scaled input of the commonest value, if few numbers in the training inputs differ."""
        some = self.train.inputs[:: 1 + self.train.inputs.numel() // 200_000]
        commonest = some.flatten().median()  # a value that most numbers have is their median
        if (some != commonest).float().mean() > _MOST_BESIDE_A_BACKGROUND:
            return None
        return self.scaled(commonest.expand(1, *self.shape).contiguous())

    def scaled(self, inputs: Tensor) -> Tensor:
        ready = inputs.to(self.device, non_blocking=True).to(self.scale.dtype, copy=True)
        return ready.mul_(self.scale).add_(self.shift)


def data_for(experiment: Experiment, data_dir: Path, device: str) -> Data:
    architecture, training = experiment.architecture, experiment.training
    return _prepared(
        experiment.dataset,
        data_dir,
        training.validation,
        training.validation_split == "last",
        architecture.pad_to,
        architecture.scaling,
        torch.float64 if experiment.precision == "float64" else torch.float32,
        torch.device(device),
    )


@lru_cache(maxsize=1)
def _prepared(
    dataset: Dataset,
    data_dir: Path,
    validation_share: float,
    validate_on_last: bool,
    pad_to: int | None,
    scaling: Scaling,
    dtype: torch.dtype,
    device: torch.device,
) -> Data:
    samples = load_samples(dataset, data_dir)
    inputs, labels = samples.train_inputs, samples.train_labels
    own = samples.validation if validation_share else None
    share = 0 if own else validation_share
    kept, held = _validation_split(labels, share, validate_on_last, dataset.seed)
    home = device if _fits(_padded_bytes(samples, pad_to), device) else "cpu"

    def split(inputs: Array, labels: Array) -> Split:
        images = padded(torch.from_numpy(inputs), pad_to)
        return Split(images.to(home), torch.from_numpy(labels).to(device))

    train_inputs = inputs[kept]
    scaled_by = _scaling(scaling, train_inputs, samples.offsets)
    scale, shift = (torch.tensor(each).to(device, dtype) for each in scaled_by)
    validation = own or (inputs[held], labels[held])
    plane = flags.plane() if dataset.source in flags.NAMES else None
    return Data(
        train=split(train_inputs, labels[kept]),
        validation=split(*validation),
        test=split(samples.test_inputs, samples.test_labels),
        plane=None if plane is None else split(plane, np.zeros(len(plane), np.int64)),
        classes=samples.classes,
        scale=scale,
        shift=shift,
        offsets=None if samples.offsets is None else torch.from_numpy(samples.offsets),
        note=_what_was_read(dataset, samples, labels[kept], len(validation[1])),
    )


def _what_was_read(dataset: Dataset, samples: Samples, training: Array, validation: int) -> str:
    shape, classes = "×".join(map(str, samples.train_inputs.shape[1:])), samples.classes
    counts = np.bincount(training, minlength=len(classes))
    listed = [
        f"{name!r} {count:,}" for name, count in zip(classes[:_MOST_LISTED], counts, strict=False)
    ]
    if len(classes) > _MOST_LISTED:
        listed.append("…")
    lines = [
        f"Read {dataset.origin}: {len(training):,} training, {validation:,} validation and "
        f"{len(samples.test_labels):,} test samples of {shape}"
        + (f", and skipped {samples.skipped:,} files" if samples.skipped else ""),
        f"  {len(classes):,} classes: {', '.join(listed)}",
    ]
    if samples.note and dataset.source != "digits":
        lines.insert(0, samples.note)
    return "\n".join(lines)


def outline_of(dataset: Dataset, pad_to: int | None, data_dir: Path) -> tuple[tuple[int, ...], int]:
    """The shape of a sample, and the number of classes. Nothing is downloaded for them."""
    if dataset.source in official.SHAPES:
        shape, classes = official.SHAPES[dataset.source], 10
    else:
        samples = load_samples(dataset, data_dir)
        shape, classes = samples.train_inputs.shape[1:], len(samples.classes)
    return tuple(padded(torch.empty(0, *shape), pad_to).shape[1:]), classes


def _validation_split(
    labels: Array, share: float, last: bool, seed: int
) -> tuple[Array | slice, Array | slice]:
    if share and not last:
        return stratified_split(labels, share, seed, "validation")
    cut = len(labels) - round(share * len(labels))
    if len(np.unique(labels[:cut])) < len(np.unique(labels)):
        raise InputError(
            f"holding out the last {share:.0%} leaves a class with no training sample, as the "
            "data is sorted: set training.validation_split=random"
        )
    return slice(cut), slice(cut, None)


def _padded_bytes(samples: Samples, side: int | None) -> int:
    growth = 1.0
    if side and samples.train_inputs.ndim == 4:
        growth = math.prod(max(1, side / length) for length in samples.train_inputs.shape[2:])
    size = int(samples.nbytes * growth)
    if size > machine.memory_bytes() / 2 and growth > 1:
        raise InputError(
            f"with architecture.pad_to={side} the data would take {size / 1e9:,.0f} GB"
        )
    return size


def _fits(size: int, device: torch.device) -> bool:
    return device.type != "cuda" or size < _MOST_OF_A_GPU * torch.cuda.mem_get_info(device)[0]


def padded(inputs: Tensor, side: int | None) -> Tensor:
    # NumPy may give a lone channel a stride that PyTorch reads as channels last.
    inputs = inputs.flatten().view(inputs.shape)
    if side is None or inputs.ndim != 4 or min(inputs.shape[2:]) >= side:
        return inputs
    tall, wide = (max(0, side - length) for length in inputs.shape[2:])
    return functional.pad(inputs, (wide // 2, wide - wide // 2, tall // 2, tall - tall // 2))


def _scaling(
    scaling: Scaling, inputs: Array, offsets: Array | None
) -> tuple[Array | float, Array | float]:
    """(scale, shift), from the training split alone."""
    taken_off = 0.0 if offsets is None else offsets
    if scaling == "raw":
        return 1.0, taken_off
    if scaling == "symmetric" or (
        scaling == "auto" and inputs.dtype == np.uint8 and inputs.ndim > 2
    ):
        return np.array(2 / 255), taken_off * 2 / 255 - 1
    # By feature or channel; one channel at a time, to keep the float64 copy small.
    channels = inputs.swapaxes(0, 1)
    mean = np.array([channel.mean(dtype=np.float64) for channel in channels])
    spread = np.array([channel.std(dtype=np.float64) for channel in channels])
    scale = 1 / np.where(spread > 0, spread, 1)
    shape = (-1,) + (1,) * (inputs.ndim - 2)
    return scale.reshape(shape), (-mean * scale).reshape(shape)
