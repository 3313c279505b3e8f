"""ResNet-20 by the paper's recipe in PyTorch, with the data in memory: torch_cifar.py FOLDER STEPS POLICY."""

import json
import sys

import numpy as np
import torch
import torchvision
from torch import nn
from torch.nn import functional


def load(split: str) -> tuple[torch.Tensor, torch.Tensor]:
    folder = torchvision.datasets.ImageFolder(f"{sys.argv[1]}/{split}")
    pixels = torch.from_numpy(np.stack([np.asarray(image) for image, _ in folder]))
    return (pixels.to(device) - 120.0) / 64, torch.tensor(folder.targets, device=device)


def layer(given: int, width: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(given, width, 3, stride, 1, bias=False)
    nn.init.kaiming_normal_(conv.weight)
    return nn.Sequential(conv, nn.BatchNorm2d(width))


class Block(nn.Module):
    def __init__(self, given: int, width: int) -> None:
        super().__init__()
        self.added = width - given
        self.branch = nn.Sequential(layer(given, width, width // given), nn.ReLU(True), layer(width, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        shortcut = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, self.added)) if self.added else x
        return functional.relu(self.branch(x) + shortcut, True)


steps, widths = int(sys.argv[2]), [16] * 4 + [32] * 3 + [64] * 3
device = "cuda" if torch.cuda.is_available() else "cpu"
dtype = getattr(torch, sys.argv[3].removeprefix("mixed_"))
precision = torch.autocast(device, dtype, enabled=dtype != torch.float32)
scaler = torch.amp.GradScaler(device, enabled=dtype == torch.float16)
torch.manual_seed(0)
(images, labels), (test_images, test_labels) = load("train"), load("test")
windows = functional.pad(images, (0, 0, 4, 4, 4, 4)).unfold(1, 32, 1).unfold(2, 32, 1)
model = nn.Sequential(
    layer(3, 16),
    nn.ReLU(True),
    *map(Block, widths, widths[1:]),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(64, 10),
).to(device, memory_format=torch.channels_last)
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=1e-4, foreach=True)
schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [steps // 2, steps * 3 // 4])
order = torch.cat([torch.randperm(len(images)) for _ in range(steps * 128 // len(images) + 1)])
for rows in order[: steps * 128].split(128):
    batch = windows[rows, torch.randint(9, (128,)), torch.randint(9, (128,))]
    batch[:64] = batch[:64].flip(3)
    with precision:
        loss = functional.cross_entropy(model(batch.contiguous(memory_format=torch.channels_last)), labels[rows])
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    schedule.step()
with torch.no_grad(), precision:
    answers = torch.cat([model.eval()(part.permute(0, 3, 1, 2)).argmax(1) for part in test_images.split(250)])
print(json.dumps({"top1": (answers == test_labels).float().mean().item()}))
