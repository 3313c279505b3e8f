"""`modern` made of torchvision's parts, with ResNet-10 at 80 pixels: torch_modern.py FOLDER HELD_OUT EPOCHS.

HELD_OUT lists the names of the files to score, and not to train on.
"""

import json
import sys
from pathlib import Path

import torch
import torchvision
from torch.nn import functional
from torch.optim import lr_scheduler, swa_utils
from torch.utils.data import DataLoader
from torchvision.models import resnet
from torchvision.transforms import v2

folder, held_out, epochs = sys.argv[1], set(Path(sys.argv[2]).read_text().splitlines()), int(sys.argv[3])
to_floats = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.45] * 3, [0.28] * 3)])


def loader(scored: bool, *transforms: v2.Transform) -> DataLoader:
    images = torchvision.datasets.ImageFolder(
        folder, v2.Compose(transforms), is_valid_file=lambda path: (Path(path).name in held_out) == scored
    )
    return DataLoader(images, 256, shuffle=not scored)


torch.manual_seed(0)
crop = v2.Compose([v2.RandomResizedCrop(80), v2.RandomHorizontalFlip()])
varied = v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR, fill=128)
train = loader(False, crop, varied, to_floats, v2.RandomErasing(0.1, value="random"))
mix = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=10), v2.CutMix(alpha=1.0, num_classes=10)])
model = resnet.ResNet(resnet.BasicBlock, [1, 1, 1, 1], 10, zero_init_residual=True)
model = model.to(memory_format=torch.channels_last)
kernels, others = ([weight for weight in model.parameters() if (weight.ndim > 1) == wanted] for wanted in (True, False))
optimizer = torch.optim.SGD([{"params": kernels, "weight_decay": 5e-5}, {"params": others}], 0.1, 0.9, nesterov=True)
steps = epochs * len(train)
rising = round(0.025 * steps)
parts = [
    lr_scheduler.LinearLR(optimizer, 1 / (rising + 1), total_iters=rising),
    lr_scheduler.CosineAnnealingLR(optimizer, steps - rising),
]
schedule = lr_scheduler.SequentialLR(optimizer, parts, [rising])
average = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(1 - 1 / (0.02 * steps)))

losses = []
for _ in range(epochs):
    total = 0.0
    for batch in train:
        images, targets = mix(*batch)
        logits = model(images.contiguous(memory_format=torch.channels_last))
        loss = functional.cross_entropy(logits, targets, label_smoothing=0.1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        average.update_parameters(model)
        total += loss.item()
    losses.append(total / len(train))
    print(f"loss {losses[-1]:.3f}", file=sys.stderr)

swa_utils.update_bn(loader(False, crop, to_floats), average)
with torch.no_grad():
    scored = loader(True, v2.Resize(91), v2.CenterCrop(80), to_floats)
    right = torch.cat([average.eval()(images).argmax(1) == labels for images, labels in scored])
print(json.dumps({"top1": right.float().mean().item(), "images": len(right), "losses": losses}))
