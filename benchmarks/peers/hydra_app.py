"""Peer (a): the usual Hydra multirun, with a DataLoader and transforms for each job."""

import hydra
import torch
from harness import Report, read_task, torchvision_arrays
from PIL import Image
from torch.nn import functional
from torch.utils.data import DataLoader
from torch_models import build, evaluation_batch, optimizer_for
from torchvision import transforms


class Images(torch.utils.data.Dataset):
    def __init__(self, images, labels, task):
        self.images, self.labels = images, labels
        scaling = (
            transforms.Normalize(0, 1 / 255) if task["raw"] else transforms.Normalize(0.5, 0.5)
        )
        padding = [transforms.Pad(task["margin"])] if task["margin"] else []
        self.transform = transforms.Compose([*padding, transforms.ToTensor(), scaling])

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.images[index])), int(self.labels[index])


@hydra.main(version_base="1.3")
def main(config):
    task, report = read_task(config.task, tuned=False), Report()
    torch.set_num_threads(task["threads"])
    job, device = task["jobs"][config.job], task["device"]
    x, y, test_x, test_y = torchvision_arrays(task)
    model = build(job).to(device)
    optimizer = optimizer_for(job, model.parameters())
    with report.timing("train"):
        for images, labels in DataLoader(
            Images(x, y, task), job["batch_size"], sampler=job["order"]
        ):
            optimizer.zero_grad()
            functional.cross_entropy(model(images.to(device)), labels.to(device)).backward()
            optimizer.step()
    with report.timing("evaluate"), torch.no_grad():
        model.eval()
        loader = DataLoader(Images(test_x, test_y, task), evaluation_batch(job))
        right = sum((model(x.to(device)).argmax(1).cpu() == y).sum().item() for x, y in loader)
        report.accuracies[job["name"]] = 100 * right / len(test_y)
    report.print()


main()
