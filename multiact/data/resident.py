"""A data set split, padded and placed on its device, with the scaling that its batches get."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from multiact.data import flags, official
from multiact.data.describing import what_was_read
from multiact.data.samples import Array, Labelled, Samples, check_room
from multiact.data.sources import load_samples
from multiact.data.splitting import random_split, split_off_last, subset
from multiact.errors import naming
from multiact.spec.run import Dataset, Experiment, Scaling
from multiact.tasks.kinds import TASKS
from multiact.tasks.metrics import SPLITS
from multiact.tasks.regression import Regression
from multiact.tasks.task import Task

if TYPE_CHECKING:
    from multiact.data.tables.encoding import Encoding

_MOST_OF_A_GPU = 0.5
_MOST_SCORED_WINDOWS = 2048  # of training text, which may be far longer than a run ever reads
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
    task: Task
    classes: list[str]  # or the names of a regression's targets
    scale: Tensor
    shift: Tensor
    offsets: Tensor | None  # that were taken off the raw inputs before all else
    encoding: "Encoding | None"  # of a table
    note: str
    is_for_trials: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.train.inputs.shape[1:])

    @property
    def device(self) -> torch.device:
        return self.scale.device

    @property
    def splits(self) -> dict[str, Split]:
        """Those that have samples, by name."""
        names = (*SPLITS, "plane")
        return {name: getattr(self, name) for name in names if getattr(self, name)}

    @property
    def scored_splits(self) -> dict[str, Split]:
        """What a trained model is scored on."""
        if self.is_for_trials:
            return {"validation": self.validation}
        if self.task.name != "text":
            return self.splits
        stride = math.ceil(len(self.train) / _MOST_SCORED_WINDOWS)
        return self.splits | {
            "train": Split(self.train.inputs[::stride], self.train.targets[::stride])
        }

    @cached_property
    def background(self) -> Tensor | None:
        """A scaled input of the commonest value, if few numbers in the training inputs differ."""
        some = self.train.inputs[:: 1 + self.train.inputs.numel() // 200_000]
        commonest = some.flatten().median()  # a value that most numbers have is their median
        if (some != commonest).float().mean() > _MOST_BESIDE_A_BACKGROUND:
            return None
        return self.scaled(commonest.expand(1, *self.shape).contiguous())

    @cached_property
    def for_trials(self) -> "Data":
        """Without the test split."""
        nothing = Split(self.test.inputs[:0], self.test.targets[:0])
        return replace(self, test=nothing, plane=None, is_for_trials=True)

    def scaled(self, inputs: Tensor) -> Tensor:
        if self.task.name == "text":
            return inputs.to(self.device, torch.int64)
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
    with naming(dataset.origin):
        splits = _splits(dataset, samples, validation_share, validate_on_last)
        encoding = None
        if samples.table is not None:
            encoding, splits = _encoded(dataset, samples, splits, scaling != "raw")
        home = device if _fits(_padded_bytes(splits, pad_to), device) else "cpu"

    train_inputs, train_labels = splits[0]
    is_regression = samples.task == "regression"
    task = (
        Regression.fitted_to(train_labels)
        if is_regression
        else TASKS[samples.task](len(samples.classes))
    )

    def placed(inputs: Array, labels: Array) -> Split:
        images = padded(torch.from_numpy(inputs), pad_to).to(home)
        if isinstance(task, Regression):
            return Split(images, torch.from_numpy(task.standardised(labels)).to(device, dtype))
        return Split(images, torch.from_numpy(labels).to(device, torch.int64))

    needs_no_scaling = encoding is not None or samples.task == "text"
    scaled_by = _scaling("raw" if needs_no_scaling else scaling, train_inputs, samples.offsets)
    scale, shift = (torch.tensor(each).to(device, dtype) for each in scaled_by)
    train, validation, test = (placed(*split) for split in splits)
    plane = flags.plane() if dataset.source in flags.NAMES and not is_regression else None
    return Data(
        train=train,
        validation=validation,
        test=test,
        plane=None if plane is None else placed(plane, np.zeros(len(plane), np.int64)),
        task=task,
        classes=samples.classes,
        scale=scale,
        shift=shift,
        offsets=None if samples.offsets is None else torch.from_numpy(samples.offsets),
        encoding=encoding,
        note=what_was_read(dataset.origin, samples, splits, encoding),
    )


def outline_of(experiment: Experiment, data_dir: Path) -> tuple[tuple[int, ...], int]:
    """The shape of a sample, and the number of outputs. No images are downloaded for them."""
    if experiment.dataset.source not in official.OUTLINES:
        data = data_for(experiment, data_dir, "cpu")
        return data.shape, data.task.outputs
    shape, classes = official.OUTLINES[experiment.dataset.source]
    no_images = padded(torch.empty(0, *shape), experiment.architecture.pad_to)
    return tuple(no_images.shape[1:]), classes


def _splits(dataset: Dataset, samples: Samples, share: float, last: bool) -> list[Labelled]:
    """Training, validation and test."""
    inputs, labels = samples.train_inputs, samples.train_labels
    own = samples.validation if share else None
    kept: Array | slice
    held: Array | slice
    # Neighbouring windows of a text are too much alike for one to validate the other.
    if own or not share or last or samples.task == "text":
        kept, held = split_off_last(labels, 0 if own else share)
    else:
        kept, held = random_split(labels, share, dataset.seed, "validation")
    if dataset.limit:
        kept = np.arange(len(labels))[kept][subset(labels[kept], dataset.limit, dataset.seed)]
    validation = own or (inputs[held], labels[held])
    return [(inputs[kept], labels[kept]), validation, (samples.test_inputs, samples.test_labels)]


def _encoded(
    dataset: Dataset, samples: Samples, splits: list[Labelled], standardised: bool
) -> tuple["Encoding", list[Labelled]]:
    """With features for the numbers of rows."""
    from multiact.data.tables.encoding import Encoding

    table, missing = samples.table, dataset.missing or ()
    assert table is not None
    encoding = Encoding.fitted_to(table, *splits[0], samples.vouched_for, standardised, missing)
    return encoding, [(encoding.features_of(table, rows), labels) for rows, labels in splits]


def _padded_bytes(splits: list[Labelled], side: int | None) -> int:
    size, shape = sum(inputs.nbytes for inputs, _ in splits), splits[0][0].shape
    if side and len(shape) == 4 and side > min(shape[2:]):
        size = int(size * math.prod(max(1, side / length) for length in shape[2:]))
        check_room(size, f"with architecture.pad_to={side} the data")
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
