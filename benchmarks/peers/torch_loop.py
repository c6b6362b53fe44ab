"""Peer (b): tuned PyTorch, a model at a time. Resident data, channels last, a fused optimizer.

Given the argument `compile`, the model runs under `torch.compile`.
"""

import sys

import torch
from harness import Report, read_task
from torch.nn import functional
from torch_models import build, evaluation_batch, optimizer_for, resident

task, report = read_task(sys.argv[1]), Report()
torch.set_num_threads(task["threads"])
torch.set_flush_denormal(True)
x, y, test_x, test_y = resident(task)

for job in task["jobs"]:
    model = build(job).to(x.device, memory_format=torch.channels_last)
    optimizer = optimizer_for(job, model.parameters(), fused=True)
    if "compile" in sys.argv:
        model = torch.compile(model, dynamic=False)
        with torch.inference_mode():
            for part in test_x.split(evaluation_batch(job)):
                model.eval()(part)
    warm_up = torch.arange(job["batch_size"])
    functional.cross_entropy(model.train()(x[warm_up]), y[warm_up]).backward()
    model.train()
    with report.timing("train"):
        for batch in torch.tensor(job["order"], device=x.device).split(job["batch_size"]):
            optimizer.zero_grad()
            loss = functional.cross_entropy(model(x[batch]), y[batch])
            loss.backward()
            optimizer.step()
        loss.item()
    with report.timing("evaluate"), torch.inference_mode():
        model.eval()
        predicted = torch.cat(
            [model(part).argmax(1) for part in test_x.split(evaluation_batch(job))]
        )
        report.accuracies[job["name"]] = 100 * (predicted == test_y).float().mean().item()
report.print()
