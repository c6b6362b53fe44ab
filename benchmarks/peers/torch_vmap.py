"""Peer (c): `torch.func.vmap` over all of a process's models, with activations chosen by masks.

Given the argument `compile`, it runs under `torch.compile`, with CUDA graphs on a GPU.
"""

import sys
import warnings

import numpy as np
import torch
from harness import Report, codes, orders, read_task
from torch import nn
from torch.func import functional_call, stack_module_state, vmap
from torch.nn import functional
from torch_models import FUNCTIONS, build, optimizer_for, resident

task, report = read_task(sys.argv[1]), Report()
torch.set_num_threads(task["threads"])
torch.set_flush_denormal(True)
torch.backends.cudnn.allow_tf32 = False
warnings.filterwarnings("ignore", "TensorFloat32")  # every contender computes in float32
torch.backends.cudnn.benchmark = True
x, y, test_x, test_y = resident(task)
jobs, first, seeds = task["jobs"], task["jobs"][0], task["seeds"]
names = sorted({name for job in jobs for site in job["sites"] for name in site["palette"]})


class MaskedSite(nn.Module):
    def __init__(self, _):
        super().__init__()
        self.register_buffer("code", torch.zeros(()))

    def forward(self, x):
        code, mixed = self.code.view(-1, *[1] * (x.ndim - 2)), FUNCTIONS[names[0]](x)
        for index, name in enumerate(names[1:], 1):
            mixed = torch.where(code == index, FUNCTIONS[name](x), mixed)
        return mixed


def code_tables(table):
    """For each site, [passes, models, units]."""
    by_site = zip(*(job["sites"] for job in jobs), strict=True)
    tables = [
        [np.array([names.index(n) for n in site["palette"]])[codes(site, table)] for site in sites]
        for sites in by_site
    ]
    return [
        torch.tensor(np.stack(np.broadcast_arrays(*each), 1), device=x.device) for each in tables
    ]


def of_one_seed(state, images):
    return vmap(lambda own: functional_call(models[0], own, images))(state)


def logits(state, images):
    """[models, samples, classes], from a batch for each seed."""
    if seeds == 1:
        return of_one_seed(state, images[0])
    by_seed = {name: each.unflatten(0, (seeds, -1)) for name, each in state.items()}
    return vmap(of_one_seed)(by_seed, images).flatten(0, 1)


def summed_loss(state, batch):
    targets = y[batch].repeat_interleave(len(jobs) // seeds, 0).flatten()
    return functional.cross_entropy(logits(state, x[batch]).flatten(0, 1), targets) * len(jobs)


def predicted_classes(state, images):
    return logits(state, images.expand(seeds, *images.shape)).argmax(2)


def state_at(tables, step):
    drawn = {key: table[step % len(table)] for key, table in zip(buffers, tables, strict=True)}
    return parameters | drawn


if "compile" in sys.argv:
    summed_loss = torch.compile(summed_loss, mode="reduce-overhead")
    predicted_classes = torch.compile(predicted_classes, mode="reduce-overhead")
models = [build(job, MaskedSite).to(x.device) for job in jobs]
parameters, buffers = stack_module_state(models)
for parameter in parameters.values():
    torch._dynamo.mark_static_address(parameter)  # or a CUDA graph copies it at each step
optimizer = optimizer_for(first, parameters.values(), fused=True)
training, evaluation = code_tables("training"), code_tables("evaluation")
batches = torch.tensor(orders(task), device=x.device)
parts = test_x.split(first["batch_size"])
for _ in range(4):  # a warm-up, which also compiles and captures
    optimizer.zero_grad()
    summed_loss(state_at(training, 0), batches[0]).backward()
    with torch.no_grad():
        predicted_classes(state_at(evaluation, 0), parts[0]).sum().item()

with report.timing("train"):
    for step, batch in enumerate(batches):
        optimizer.zero_grad()
        loss = summed_loss(state_at(training, step), batch)
        loss.backward()
        optimizer.step()
    loss.item()
with report.timing("evaluate"), torch.no_grad():
    predicted = torch.cat(
        [predicted_classes(state_at(evaluation, n), part).clone() for n, part in enumerate(parts)],
        1,
    )
    for job, accuracy in zip(jobs, (predicted == test_y).float().mean(1).tolist(), strict=True):
        report.accuracies[job["name"]] = 100 * accuracy
report.print()
