"""Images a second of timm's loader with the augmentation of `modern`, on class folders: timm_loader.py FOLDER."""

import json
import os
import sys
import time

import timm.data
import torch
import torchvision
from torchvision import transforms

BATCH, EPOCHS = 32, 4
torch.set_num_threads(1)
mixing = timm.data.FastCollateMixup(mixup_alpha=0.2, cutmix_alpha=1.0, num_classes=500)
images = torchvision.datasets.ImageFolder(sys.argv[1])
options = {"is_training": True, "color_jitter": 0, "interpolation": "bilinear", "re_prob": 0.1, "re_mode": "pixel"}
loader = timm.data.create_loader(
    images, (3, 224, 224), BATCH, collate_fn=mixing, num_workers=os.cpu_count(), device=torch.device("cpu"), **options
)
images.transform.transforms.insert(
    -1, transforms.TrivialAugmentWide(interpolation=transforms.InterpolationMode.BILINEAR)
)
# Its inner loader gives mixed uint8 batches. The outer one normalises and erases, which it would do on the GPU.
sum(1 for _ in loader.loader)
start = time.perf_counter()
count = sum(len(batch) for _ in range(EPOCHS) for batch, _ in loader.loader)
print(json.dumps({"images_per_second": count / (time.perf_counter() - start)}))
