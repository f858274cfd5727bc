"""Ultralytics' networks with random weights."""

import re
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from ultralytics import RTDETR, YOLO

SIDE = 128


def untrained(architecture, classes=2):
    """Save best.pt: random weights, scaled so that scores vary and a few hundred pass the floor."""
    torch.manual_seed(0)
    is_detr = "detr" in architecture
    yolo = (RTDETR if is_detr else YOLO)(architecture)
    network = type(yolo.model)(architecture, nc=classes, verbose=False)
    network.names, network.task = dict(enumerate(["cat", "dog"][:classes])), yolo.task
    network.args = yolo.model.args | {"imgsz": SIDE}
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            module.weight.data.fill_(0.3)
    images = [np.asarray(Image.open(path).resize((SIDE, SIDE))) for path in sorted(Path("images/val").iterdir())[:8]]
    with torch.no_grad():
        network.train().predict(torch.tensor(np.array(images)).permute(0, 3, 1, 2) / 255)
        for name, module in network.named_modules():
            if re.search(r"cv3\.\d\.2$", name):
                module.weight *= 12
                module.bias.fill_(-4)
            elif re.search(r"cv2\.\d\.2$", name) and len(module.bias) == 64:
                module.bias.copy_(-0.5 * torch.arange(16).repeat(4))
    torch.save({"model": network.eval(), "train_args": network.args | {"task": yolo.task}}, "best.pt")
    return (RTDETR if is_detr else YOLO)("best.pt")
