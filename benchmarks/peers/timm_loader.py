"""Images a second of timm's loader with the augmentation of `modern`, on class folders: timm_loader.py FOLDER."""

import json
import os
import sys
import time

import timm.data
import torch
import torchvision
from torchvision import transforms

BATCH, COPIES = 32, 6  # of the images, so that the start of an epoch costs little
torch.set_num_threads(1)
mixing = timm.data.FastCollateMixup(mixup_alpha=0.2, cutmix_alpha=1.0, num_classes=500)
images = torchvision.datasets.ImageFolder(sys.argv[1])
images.samples *= COPIES
options = {"is_training": True, "color_jitter": 0, "interpolation": "bilinear", "re_prob": 0.1, "re_mode": "pixel"}
loader = timm.data.create_loader(
    images, (3, 224, 224), BATCH, collate_fn=mixing, num_workers=os.cpu_count(), device=torch.device("cpu"), **options
)
images.transform.transforms.insert(
    -1, transforms.TrivialAugmentWide(interpolation=transforms.InterpolationMode.BILINEAR)
)
# Its inner loader gives mixed uint8 batches. The outer one normalises and erases, which it would do on the GPU.
batches = iter(loader.loader)
for _ in range(8):
    next(batches)
start = time.perf_counter()
count = sum(len(batch) for batch, _ in batches)
print(json.dumps({"images_per_second": count / (time.perf_counter() - start)}))
