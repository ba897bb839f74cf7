"""A plain torch module that classifies the toy dataset's tones, as a user's repository would hold it."""

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from support.datasets import CUE_HERTZ, LABELS

KERNEL_SIZE, STRIDE = 400, 160

_NETWORK = f"""
import torch
from torch import nn

class ToneNet(nn.Module):
    def __init__(self, channel_count=6):
        super().__init__()
        self.filters = nn.Conv1d(1, channel_count, {KERNEL_SIZE}, {STRIDE}, bias=False)
        self.dropout = nn.Dropout(0.5)
        self.head = nn.Linear(channel_count, 3)
        self.register_buffer("gain", torch.ones(1), persistent=False)
        self.offset = torch.zeros(1)

    def forward(self, waveforms):
        embeddings = self.filters(waveforms[:, None] * self.gain + self.offset).abs().mean(dim=2)
        return embeddings, self.head(self.dropout(embeddings))
"""
_FACTORY = """
import json
from pathlib import Path

from networks.tones import ToneNet

def build():
    return ToneNet(**json.loads(Path(__file__).with_name("settings.json").read_text()))
"""


def create_weights():
    phases = np.arange(KERNEL_SIZE) * np.array([[2 * np.pi * CUE_HERTZ[label] / 16000] for label in LABELS])
    filters = np.stack([np.sin(phases), np.cos(phases)], axis=1).reshape(6, 1, -1) * np.hanning(KERNEL_SIZE)
    weights = {"filters.weight": filters, "head.weight": np.eye(3).repeat(2, axis=1), "head.bias": np.zeros(3)}
    return {key: torch.tensor(value, dtype=torch.float32) for key, value in weights.items()}


def create_module():
    """Return the module with its weights, in training mode."""
    namespace = {"__name__": "tones"}
    exec(_NETWORK, namespace)
    module = namespace["ToneNet"]()
    module.load_state_dict(create_weights())
    return module


def write_repository(directory):
    """Return the factory's reference, and a checkpoint as a `DataParallel` training script saves it."""
    (directory / "networks").mkdir(parents=True)
    (directory / "networks/tones.py").write_text(_NETWORK)
    (directory / "factory.py").write_text(_FACTORY)
    (directory / "settings.json").write_text('{"channel_count": 6}')
    state = {f"module.{key}": value for key, value in create_weights().items()}
    torch.save({"epoch": 3, "state_dict": state}, directory / "best.pt")
    return f"{directory / 'factory.py'}:build", directory / "best.pt"


def write_onnx_model(path, shape=("batch", "samples"), external_data=False):
    """Write the module's graph node by node, which is quicker than `torch.onnx.export`."""
    constants = {key: value.numpy() for key, value in create_weights().items()} | {"axis": [1], "time": [2]}
    nodes = [
        helper.make_node("Unsqueeze", ["waveforms", "axis"], ["channels"]),
        helper.make_node("Conv", ["channels", "filters.weight"], ["frames"], strides=[STRIDE]),
        helper.make_node("Abs", ["frames"], ["levels"]),
        helper.make_node("ReduceMean", ["levels", "time"], ["hidden"], keepdims=0),
        helper.make_node("Gemm", ["hidden", "head.weight", "head.bias"], ["scores"], transB=1),
    ]
    waveforms, *outputs = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, sizes)
        for name, sizes in {"waveforms": shape, "hidden": (shape[0], 6), "scores": (shape[0], 3)}.items()
    )
    initializers = [numpy_helper.from_array(np.array(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "tones", [waveforms], outputs, initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    onnx.save(model, path, save_as_external_data=external_data, location="weights.data")
    return path
