"""Tuned PyTorch on one of `modules`, eager or under `compile`: prints microseconds a sample."""

import json
import sys

import modules
import torch
from harness import microseconds_per_sample
from torch.nn import functional

name, shape, *flags = sys.argv[1:]
torch.set_num_threads(1)
torch.set_flush_denormal(True)
model = getattr(modules, name)().to(memory_format=torch.channels_last)
x = torch.randn(json.loads(shape)).to(memory_format=torch.channels_last)
y = torch.randint(10, (len(x),))
optimizer = torch.optim.Adam(model.parameters(), fused=True)
forward = torch.compile(model, dynamic=False) if "compile" in flags else model


def step(_):
    optimizer.zero_grad()
    functional.cross_entropy(forward(x), y).backward()
    optimizer.step()


print(microseconds_per_sample(step, len(x)))
