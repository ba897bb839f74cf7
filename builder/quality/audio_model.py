"""A Hugging Face audio model for batches of equal-length clips. Padding would change its outputs."""

from collections.abc import Sequence
from typing import Any

from transformers import AutoFeatureExtractor

from fpdiag.core.audio.waveform import SAMPLE_RATE, Waveform
from fpdiag.core.errors import FpdiagError
from fpdiag.core.inference.fused_encoder import fuse_encoder
from fpdiag.core.inference.loading import load_model, load_pretrained
from fpdiag.core.inference.model_files import ModelFiles
from fpdiag.core.inference.onednn import pack_linear_weights
from fpdiag.core.inference.precision import exact_inference


class AudioModel:
    def __init__(self, auto_class: Any, files: ModelFiles, device: str) -> None:
        self._extractor = load_pretrained(AutoFeatureExtractor, files)
        if (rate := self._extractor.sampling_rate) != SAMPLE_RATE:
            raise FpdiagError(f"The model in {files.location} expects {rate} Hz audio. Use a {SAMPLE_RATE} Hz model.")
        self.model = load_model(auto_class, files).to(device)
        fuse_encoder(self.model)
        pack_linear_weights(self.model)

    @exact_inference()
    def predict_classes(self, waveforms: Sequence[Waveform]) -> list[Any]:
        """Return each clip's argmax class index, or its list of one index per frame for a CTC model."""
        return self.model(**self._extract_features(waveforms)).logits.argmax(dim=-1).tolist()

    @exact_inference()
    def generate_tokens(self, waveforms: Sequence[Waveform], **options: str) -> list[list[int]]:
        inputs = self._extract_features(waveforms, return_attention_mask=True)
        return self.model.generate(**inputs, **options, do_sample=False, num_beams=1).tolist()

    def _extract_features(self, waveforms: Sequence[Waveform], **options: bool) -> Any:
        inputs = self._extractor(list(waveforms), sampling_rate=SAMPLE_RATE, return_tensors="pt", **options)
        return inputs.to(self.model.device)
