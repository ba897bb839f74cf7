"""Finding the logits, embedding and unknown score in the output of a torch module or an ONNX graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SUM_TOLERANCE = 0.005  # of probabilities, which may be in half precision
_MIN_PROBABILITY = float(np.finfo(np.float32).tiny)


def get_output_fields(output: Any) -> dict[str, Any]:
    """Return the values in a model's `output`, by field name or by tuple index."""
    if hasattr(output, "shape"):
        output = [output]
    if hasattr(output, "_asdict"):
        output = output._asdict()
    if isinstance(output, (list, tuple)):
        output = dict(enumerate(output))
    fields = output if isinstance(output, Mapping) else getattr(output, "__dict__", {})
    return {str(key): value for key, value in fields.items()}


def flatten_output(output: Any) -> dict[str, NDArray[Any]]:
    """Return the floating-point tensors among the fields of `output`, as float32 arrays."""
    arrays = {}
    for key, value in get_output_fields(output).items():
        if hasattr(value, "is_floating_point") and value.is_floating_point():
            arrays[key] = value.detach().float().cpu().numpy().copy()  # the module may reuse its buffer
        elif isinstance(value, np.ndarray) and value.dtype.kind == "f":
            arrays[key] = value.astype(np.float32)
    return arrays


@dataclass(frozen=True)
class OutputLayout:
    """The keys of a model's results in its flattened output."""

    logits: str
    is_probabilities: bool  # log-probabilities need no flag: they are logits
    embeddings: str | None = None
    unknown_scores: str | None = None

    def select_outputs(self, arrays: Mapping[str, NDArray[Any]], batch_size: int) -> dict[str, NDArray[Any]]:
        """Return `logits`, and `embeddings` and `unknown_scores` where the model has them, with one row per clip."""
        logits = arrays[self.logits].reshape(batch_size, -1)
        if self.is_probabilities and not np.isnan(logits).any():
            if not are_probabilities(logits):
                raise ValueError("its output is a probability distribution for some clips, and not for this one.")
            logits = np.log(np.maximum(logits, _MIN_PROBABILITY))
        outputs: dict[str, np.ndarray] = {"logits": logits}
        if self.embeddings:
            outputs["embeddings"] = arrays[self.embeddings].reshape(batch_size, -1)
        if self.unknown_scores:
            outputs["unknown_scores"] = arrays[self.unknown_scores].reshape(batch_size)
        return outputs


def infer_layout(
    outputs: Sequence[Mapping[str, NDArray[Any]]], label_count: int, logits_key: str | None
) -> OutputLayout:
    """Infer the layout from the flattened `outputs` of single clips that differ in content and length.

    Raises:
        ValueError: If no output has `label_count` values, or several do and `logits_key` does not select one.
    """
    shapes = {key: array.shape for key, array in outputs[0].items()}
    vectors = {
        key: np.stack([output[key].reshape(-1) for output in outputs])
        for key, shape in shapes.items()
        if sum(size > 1 for size in shape) <= 1 and all(output[key].shape == shape for output in outputs)
    }
    candidates = [key for key, values in vectors.items() if values.shape[1] == label_count]
    listing = ", ".join(f"{key} {shape}" for key, shape in shapes.items()) or "no floating-point tensor"
    if logits_key is None and "logits" in shapes:
        logits_key = "logits"
    if not candidates or logits_key not in (None, *candidates):
        subject = "no output has" if logits_key is None else f"its output {logits_key!r} does not have"
        raise ValueError(
            f"{subject} one value for each of the {label_count} labels. For one clip it returns: {listing}. "
            "Pass one label for each logit."
        )
    distributions = [_normalize_scores(vectors[key]) for key in candidates]
    if logits_key is None and not all(np.allclose(item, distributions[0], atol=1e-6) for item in distributions[1:]):
        raise ValueError(
            f"several outputs have {label_count} values. For one clip it returns: {listing}. "
            "Select the logits with --logits-output INDEX or NAME."
        )
    logits_key = logits_key or candidates[0]
    other_keys = [key for key, values in vectors.items() if key not in candidates and values.shape[1] > 1]
    embedding_keys = [key for key in vectors if key in ("embedding", "embeddings")] or other_keys
    return OutputLayout(
        logits_key,
        are_probabilities(vectors[logits_key]),
        embedding_keys[0] if len(embedding_keys) == 1 else None,
        # Only by name: the sign of an unnamed score is unknown.
        next((key for key in vectors if key in ("unknown_score", "unknown_scores")), None),
    )


def are_probabilities(values: NDArray[Any]) -> bool:
    return bool((values >= 0).all() and (np.abs(values.sum(axis=1) - 1) <= _SUM_TOLERANCE).all())


def _normalize_scores(values: NDArray[Any]) -> NDArray[Any]:
    if not are_probabilities(values):
        values = np.exp(values - values.max(axis=1, keepdims=True))
    return values / values.sum(axis=1, keepdims=True)
