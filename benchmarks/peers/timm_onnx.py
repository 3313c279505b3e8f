"""timm's network through `torch.onnx.export`, for any batch: timm_onnx.py NAME OUT.onnx."""

import sys

import timm
import torch

model, shapes = timm.create_model(sys.argv[1], pretrained=True).eval(), [{0: torch.export.Dim("batch")}]
torch.onnx.export(model, (torch.zeros(2, 3, 224, 224),), sys.argv[2], dynamic_shapes=shapes, external_data=False)
