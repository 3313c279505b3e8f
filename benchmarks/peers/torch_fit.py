"""torchvision's ResNet-50, channels-last, compiled on a GPU: torch_fit.py POLICY BATCH STEPS_PER_TURN."""

import itertools
import sys

import torch
import torchvision
from turns import end_turn

policy, batch, steps = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.benchmark = True
model = torchvision.models.resnet50().to(device, memory_format=torch.channels_last)
optimizer = torch.optim.SGD(model.parameters(), 0.002, momentum=0.9)
forward = torch.compile(model) if device == "cuda" else model
images = torch.rand(batch, 3, 224, 224).to(device, memory_format=torch.channels_last)
labels = torch.randint(1000, (batch,)).to(device)
for step in itertools.count():
    with torch.autocast(device, torch.bfloat16, enabled=policy != "float32"):
        loss = torch.nn.functional.cross_entropy(forward(images), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % steps == 0:
        end_turn(batch * steps, loss.item())
