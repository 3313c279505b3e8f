"""The usual timm script, in bfloat16 and channels last. It prints the class numbers: timm_predict.py NAME FOLDER."""

import sys

import timm
import torch
import torchvision

model = timm.create_model(sys.argv[1], pretrained=True).eval().to(torch.bfloat16, memory_format=torch.channels_last)
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
loader = torch.utils.data.DataLoader(torchvision.datasets.ImageFolder(sys.argv[2], transform), 32, num_workers=2)
with torch.inference_mode():
    batches = (images.to(torch.bfloat16, memory_format=torch.channels_last) for images, _ in loader)
    print(*torch.cat([model(images).argmax(1) for images in batches]).tolist())
