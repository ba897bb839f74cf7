"""A plain torch module or an ONNX graph as a transformers audio classifier.

The module's own source files are in `config.json`, under `sources`. Loading the model runs them.
"""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.utils import ModelOutput, cached_file

from .factory_loader import call_factory
from .output_layout import OutputLayout, flatten_output
from .runners import MODULE_PREFIX, ONNX_DATA_PREFIX, ONNX_GRAPH_KEY, OnnxRunner, call_module, unwrap_module

_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")


class ConvertedConfig(PreTrainedConfig):
    model_type = "fpdiag-converted"
    factory: str | None = None  # FILE.py:NAME; None for an ONNX graph
    sources: dict | None = None  # text by relative path
    output_layout: dict | None = None
    input_samples: int | None = None  # clips are tiled or truncated to this length
    supports_batches: bool = False
    weights_hash: str | None = None


@dataclass
class ConvertedOutput(ModelOutput):
    logits: Any = None
    embeddings: Tensor | None = None
    unknown_scores: Tensor | None = None


class ConvertedModel(PreTrainedModel):
    """For inference. The outputs have no gradient; `module` is the original network."""

    config_class: Any = ConvertedConfig
    main_input_name = "input_values"
    input_modalities = "audio"

    def __init__(self, config: ConvertedConfig, weights: dict[str, Tensor]) -> None:
        super().__init__(config)
        self.window_samples = config.input_samples
        self.layout = OutputLayout(**(config.output_layout or {}))
        self.anchor = nn.Parameter(torch.zeros(0), requires_grad=False)  # gives every model a device and a dtype
        self._directory = tempfile.TemporaryDirectory()
        self._onnx_runner = None
        root = self.source_directory = Path(self._directory.name).resolve()
        if config.factory:
            _write_files(root, {name: text.encode() for name, text in (config.sources or {}).items()})
            self.module = _create_module(root, config.factory)
            self.module.load_state_dict({key.removeprefix(MODULE_PREFIX): value for key, value in weights.items()})
        else:
            self._onnx_runner = _create_onnx_runner(root, weights)

    @classmethod
    def from_pretrained(cls, name: Any, *_: Any, config: Any = None, **kwargs: Any) -> Any:  # type: ignore[override]
        """Load strictly. The base class would build the module on the meta device, and lose its unsaved tensors."""
        hub_options = {key: kwargs[key] for key in _HUB_OPTIONS if key in kwargs}
        config = config or ConvertedConfig.from_pretrained(name, **hub_options)
        model = cls(config, load_file(str(cached_file(name, "model.safetensors", **hub_options)))).eval()
        return (model, {"missing_keys": []}) if kwargs.get("output_loading_info") else model

    def save_pretrained(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("Copy this model's directory, or run `fpdiag convert` on the new checkpoint.")

    def forward(self, input_values: Tensor, attention_mask: Tensor | None = None, **_: Any) -> ConvertedOutput:
        batches = [input_values] if self.config.supports_batches else list(input_values.split(1))
        if attention_mask is not None and not attention_mask.all():  # padding would change the scores
            batches = [values[mask.bool()][None] for values, mask in zip(input_values, attention_mask, strict=True)]
        outputs = [self._run_batch(batch) for batch in batches]
        tensors = {key: torch.cat([torch.from_numpy(output[key]) for output in outputs]) for key in outputs[0]}
        return ConvertedOutput(**{key: tensor.to(input_values.device) for key, tensor in tensors.items()})

    def _run_batch(self, waveforms: Tensor) -> dict[str, Any]:
        length = self.window_samples or waveforms.shape[1]
        waveforms = waveforms.tile(-(-length // waveforms.shape[1]))[:, :length].contiguous()
        if self._onnx_runner:
            arrays = self._onnx_runner(waveforms.float().cpu().numpy())
        else:
            arrays = flatten_output(call_module(self.module, waveforms))
        return self.layout.select_outputs(arrays, len(waveforms))


def _write_files(root: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        if not (path := (root / name).resolve()).is_relative_to(root):
            raise ValueError(f"The file name {name!r} is not a relative path within the model.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def _create_module(root: Path, factory: str) -> nn.Module:
    file_name, _, name = factory.rpartition(":")
    working_directory = Path.cwd()
    os.chdir(root)  # the factory may read its settings from a relative path
    try:
        module = call_factory(root / file_name, name)[0]
    finally:
        os.chdir(working_directory)
    return unwrap_module(module).cpu()


def _create_onnx_runner(root: Path, weights: dict[str, Tensor]) -> OnnxRunner:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:  # transformers would require an import outside `try` of torch modules too
        import onnxruntime
    except ImportError:
        raise ImportError("This model needs onnxruntime. Run `pip install onnxruntime`.") from None
    _write_files(root, {key.removeprefix(ONNX_DATA_PREFIX): value.numpy().tobytes() for key, value in weights.items()})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return OnnxRunner(onnxruntime.InferenceSession(root / ONNX_GRAPH_KEY, options, ["CPUExecutionProvider"]))
