"""The usual timm script; it prints each image's class number: timm_predict.py NAME FOLDER."""

import sys

import timm
import torch
import torchvision

model = timm.create_model(sys.argv[1], pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
loader = torch.utils.data.DataLoader(torchvision.datasets.ImageFolder(sys.argv[2], transform), 32, num_workers=2)
with torch.inference_mode():
    print(*torch.cat([model(images).argmax(1) for images, _ in loader]).tolist())
