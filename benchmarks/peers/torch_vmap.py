"""Peer (c): `torch.func.vmap` over all of a process's models, with activations chosen by masks."""

import sys

import numpy as np
import torch
from harness import Report, codes, read_task
from torch import nn
from torch.func import functional_call, stack_module_state, vmap
from torch.nn import functional
from torch_models import FUNCTIONS, build, optimizer_for, resident

task, report = read_task(sys.argv[1]), Report()
torch.set_num_threads(task["threads"])
torch.set_flush_denormal(True)
x, y, test_x, test_y = resident(task)
jobs, first = task["jobs"], task["jobs"][0]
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


def logits(tables, step, images):
    drawn = {key: table[step % len(table)] for key, table in zip(buffers, tables, strict=True)}
    return vmap(lambda state: functional_call(models[0], state, images))(parameters | drawn)


models = [build(job, MaskedSite).to(x.device) for job in jobs]
parameters, buffers = stack_module_state(models)
optimizer = optimizer_for(first, parameters.values(), fused=True)
training, evaluation = code_tables("training"), code_tables("evaluation")
logits(training, 0, x[: first["batch_size"]]).sum().backward()  # warm-up

with report.timing("train"):
    batches = torch.tensor(first["order"], device=x.device).split(first["batch_size"])
    for step, batch in enumerate(batches):
        optimizer.zero_grad()
        output = logits(training, step, x[batch]).flatten(0, 1)
        loss = functional.cross_entropy(output, y[batch].repeat(len(jobs))) * len(jobs)
        loss.backward()
        optimizer.step()
    loss.item()
with report.timing("evaluate"), torch.no_grad():
    parts = enumerate(test_x.split(first["batch_size"]))
    predicted = torch.cat([logits(evaluation, step, part).argmax(2) for step, part in parts], 1)
    for job, accuracy in zip(jobs, (predicted == test_y).float().mean(1).tolist(), strict=True):
        report.accuracies[job["name"]] = 100 * accuracy
report.print()
