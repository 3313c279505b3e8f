"""Saves randomly initialised timm networks and their answers into a folder. Runs in the peers' venv."""

import sys
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch

NAMES = (
    "resnet10t resnet14t resnet18d resnet26 resnet26d resnet26t resnet50c resnet50s resnet101 resnet152 resnet200 "
    "resnet200d resnext50_32x4d resnext50d_32x4d resnext101_32x8d wide_resnet50_2 seresnet18 seresnet50 "
    "seresnext26t_32x4d seresnext50_32x4d resnetv2_18 resnetv2_50 resnetv2_50d resnetv2_101"
).split()

out = Path(sys.argv[1])
torch.manual_seed(0)
for name, stride in [(name, 32) for name in NAMES] + [("resnet18", 8), ("resnet50", 16), ("resnet50", 8)]:
    model = timm.create_model(name, output_stride=stride)
    for key, parameter in model.named_parameters():  # timm starts some at zero, which would hide mistakes
        if parameter.ndim == 1 and key.endswith("weight"):
            torch.nn.init.uniform_(parameter, *((0.02, 0.1) if key.endswith("bn3.weight") else (0.5, 1)))
        elif parameter.ndim == 1 or not parameter.any():
            torch.nn.init.normal_(parameter, 0, 0.05)
    pixels = np.random.default_rng(0).integers(0, 256, (4, 97, 90, 3)).astype(np.float32)
    x = torch.tensor((pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).permute(0, 3, 1, 2).float()
    with torch.no_grad():
        torch.optim.swa_utils.update_bn([x], model)
        logits = model.eval()(x).numpy()
    safetensors.torch.save_model(model, str(out / f"{name}-{stride}.safetensors"))
    np.savez(out / f"{name}-{stride}.npz", pixels=pixels, logits=logits)
