"""A job's network in plain PyTorch."""

import torch
import users
from torch import nn

FUNCTIONS = {name: getattr(torch, name) for name in ("relu", "sigmoid", "tanh", "abs", "selu")}
FUNCTIONS["users.telu"] = users.telu


class Site(nn.Module):
    def __init__(self, site):
        super().__init__()
        self.functions = [FUNCTIONS[name] for name in site["palette"]]
        self.tables = {True: site["training"].tolist(), False: site["evaluation"].tolist()}
        self.passes = 0

    def train(self, mode=True):
        self.passes = 0
        return super().train(mode)

    def forward(self, x):
        table = self.tables[self.training]
        sizes, self.passes = table[self.passes % len(table)], self.passes + 1
        if x.shape[1] in sizes:
            return self.functions[sizes.index(x.shape[1])](x)
        # Slices of a few channels are slow when channels come last, so change the layout for them.
        parts = zip(self.functions, x.contiguous().split(sizes, 1), strict=True)
        mixed = torch.cat([function(part) for function, part in parts], 1)
        return mixed if x.is_contiguous() else mixed.contiguous(memory_format=torch.channels_last)


class Plain(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def simplest_site(site):
    name, *others = site["palette"]
    if others:
        return Site(site)
    return users.Swish() if name == "users.Swish" else Plain(FUNCTIONS[name])


def build(job, site=simplest_site):
    sites, weights, layers = iter(job["sites"]), iter(job["weights"]), []
    for kind, setting in job["layers"]:
        if kind in ("conv", "dense"):
            weight, bias = torch.tensor(next(weights)), torch.tensor(next(weights))
            outputs, inputs, *kernel = weight.shape
            layer = (
                nn.Conv2d(inputs, outputs, kernel, padding=setting)
                if kernel
                else nn.Linear(inputs, outputs)
            )
            layer.load_state_dict({"weight": weight, "bias": bias})
        elif kind == "site":
            layer = site(next(sites))
            for parameter in layer.parameters():
                parameter.data = torch.tensor(next(weights))
        elif kind == "flatten":
            layer = nn.Flatten()
        else:
            layer = {"max_pool": nn.MaxPool2d, "avg_pool": nn.AvgPool2d}[kind](setting)
        layers.append(layer)
    return nn.Sequential(*layers)


def optimizer_for(job, parameters, **options):
    if job["optimizer"] == "sgd":
        return torch.optim.SGD(parameters, job["lr"], **options)
    return torch.optim.Adam(parameters, job["lr"], eps=job["eps"], **options)


def resident(task):
    from harness import prepared, torchvision_arrays

    x, y, test_x, test_y = torchvision_arrays(task)
    images = [torch.from_numpy(prepared(each, task)).permute(0, 3, 1, 2) for each in (x, test_x)]
    labels = [torch.from_numpy(each).long() for each in (y, test_y)]
    return [each.to(task["device"]) for each in (images[0], labels[0], images[1], labels[1])]


def evaluation_batch(job):
    """Only a scheme that draws for each batch is held to the training batch size."""
    return job["batch_size"] if job["redraws"] else 500
