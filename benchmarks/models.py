"""ONNX models to benchmark: each function gives (path of the model, its inputs in order)."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from torch import nn

FOLDER = Path(tempfile.gettempdir(), "batonvm-models")


def exported(name, net, *inputs, dynamic_axes=None):
    FOLDER.mkdir(parents=True, exist_ok=True)
    path = FOLDER / f"{name}.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            net,
            tuple(map(torch.as_tensor, inputs)),
            path,
            dynamo=False,
            opset_version=17,
            input_names=[f"x{i}" for i in range(len(inputs))],
            dynamic_axes=dynamic_axes,
        )
    return path, list(inputs)


def normal(*shape):
    return np.random.RandomState(0).standard_normal(shape).astype("float32")


class Residual(nn.Module):
    def __init__(self, wide_in, wide):
        super().__init__()
        stride = wide // wide_in
        self.conv1, self.bn1 = nn.Conv2d(wide_in, wide, 3, stride, 1, bias=False), nn.BatchNorm2d(wide)
        self.conv2, self.bn2 = nn.Conv2d(wide, wide, 3, 1, 1, bias=False), nn.BatchNorm2d(wide)
        self.downsample = (
            nn.Identity()
            if stride == 1
            else nn.Sequential(nn.Conv2d(wide_in, wide, 1, stride, bias=False), nn.BatchNorm2d(wide))
        )

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18():
    from safetensors.torch import load_file

    net = nn.Sequential()
    for name, layer in dict(
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        bn1=nn.BatchNorm2d(64),
        act=nn.ReLU(),
        pool=nn.MaxPool2d(3, 2, 1),
        **{
            f"layer{i + 1}": nn.Sequential(Residual(max(64, 32 << i), 64 << i), Residual(64 << i, 64 << i))
            for i in range(4)
        },
        mean=nn.AdaptiveAvgPool2d(1),
        flat=nn.Flatten(),
        fc=nn.Linear(512, 1000),
    ).items():
        net.add_module(name, layer)
    net.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return exported("resnet18", net.eval(), normal(1, 3, 224, 224))


class Decoder(nn.Module):
    """A loop that stops on its own data and collects its outputs in a list."""

    def __init__(self):
        super().__init__()
        self.cell, self.out = nn.Linear(64, 64), nn.Linear(64, 16)

    def forward(self, h, most):
        outputs = []
        while len(outputs) < int(most) and bool(h.abs().sum() > 1e-3):
            h = self.cell(h).tanh()
            if bool(h.sum() > 0):
                h = -h
            outputs.append(self.out(h))
        return torch.stack(outputs)


def decoder():
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        return exported("decoder", torch.jit.script(Decoder().eval()), normal(1, 64), np.array(200, "int64"))


def bilstm():
    torch.manual_seed(0)
    net = nn.LSTM(64, 128, num_layers=2, bidirectional=True).eval()
    return exported("bilstm", net, normal(20, 1, 64), dynamic_axes={"x0": {0: "steps"}})[0], [normal(50, 1, 64)]
