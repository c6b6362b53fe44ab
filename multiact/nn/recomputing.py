"""Gradient checkpointing runs a part of the forward pass again, which must find what it found."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any

import torch
from torch.utils import checkpoint

Rewinding = Callable[[], AbstractContextManager[Any]]


def rewind_when_recomputed(
    owner: object, snapshot: Callable[[], Rewinding], up_to: FrameType | None = None
) -> None:
    """Make each checkpoint that we are in recompute inside a context that puts `owner` back.

    The `snapshot` is taken the first time that `owner` is used in that checkpoint. PyTorch has no
    hook for this, so the checkpoints are found among the callers, as far as the frame `up_to`.
    """
    if torch.compiler.is_compiling():
        return
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not up_to:
        if is_checkpoint(frame):
            holder, name = _recomputation_of(frame)
            if holder is not None and owner not in vars(holder).setdefault("rewound", set()):
                holder.rewound.add(owner)
                setattr(holder, name, _inside(snapshot(), getattr(holder, name)))
        frame = frame.f_back


def is_checkpoint(frame: FrameType) -> bool:
    return frame.f_code.co_filename == checkpoint.__file__


def _recomputation_of(frame: FrameType) -> tuple[Any, str]:
    """The object, and its attribute, that holds the function which is run again."""
    if frame.f_code.co_name == "forward":  # with use_reentrant=True
        return frame.f_locals["ctx"], "run_function"
    steps = frame.f_locals.get("gen")
    return steps and steps.gi_frame.f_locals.get("new_frame"), "recompute_fn"


def _inside(rewinding: Rewinding, recompute: Callable[..., Any]) -> Callable[..., Any]:
    def rewound(*arguments: Any) -> Any:
        with rewinding():
            return recompute(*arguments)

    return rewound
