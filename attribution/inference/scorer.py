"""Scoring clips in batches of equal length, with results that do not depend on the batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby

import numpy as np

from fpdiag.attribution.inference.backends.base import Backend, BatchOutput, Inputs
from fpdiag.attribution.inference.verdicts import ClipScores
from fpdiag.core.audio.waveform import Waveform, resample
from fpdiag.core.errors import FpdiagError
from fpdiag.core.progress import log_step
from fpdiag.core.runtime.batching import AdaptiveBatcher, get_max_batch_samples, group_by_length, is_out_of_memory
from fpdiag.core.runtime.threads import map_in_threads

MAX_CLIP_SECONDS = 120  # the memory of attention is quadratic in the length
_LOGIT_TOLERANCE = 2e-4  # a probability changes by at most half as much


@dataclass(frozen=True)
class PendingClip:
    key: str | int  # a row id, which error messages name, or an index
    length: int  # in samples, at `rate`
    rate: int
    load: Callable[[], Waveform]  # may be called in another thread


@dataclass(frozen=True)
class _PreparedClip:
    clip: PendingClip
    inputs: Inputs


class BatchScorer:
    """Groups clips by length, prepares them and runs `backend`.

    Attributes:
        max_batch_samples: The limit on the total samples of a batch. Out-of-memory errors reduce it further.
    """

    def __init__(self, backend: Backend, label_count: int, description: str) -> None:
        self.backend, self._label_count, self._description = backend, label_count, description
        self.max_batch_samples = get_max_batch_samples(backend.device)
        self._batcher = AdaptiveBatcher()

    def score_clips(self, clips: Iterable[PendingClip], prefetch: bool) -> Iterator[tuple[str | int, ClipScores]]:
        """Yield each clip's key and scores, in any order. With `prefetch`, threads prepare the following batches."""
        batches = group_by_length(clips, self._get_input_length, self.max_batch_samples)
        prepared = map_in_threads(self._prepare_batch, batches) if prefetch else map(self._prepare_batch, batches)
        return chain.from_iterable(self.backend.map_batches(self._score_batch, prepared))

    def _get_input_length(self, clip: PendingClip) -> int:
        return self.backend.input_samples or clip.length * self.backend.sampling_rate // clip.rate

    def _prepare_batch(self, clips: Sequence[PendingClip]) -> list[_PreparedClip]:
        return [_PreparedClip(clip, self._prepare_clip(clip)) for clip in clips]

    def _prepare_clip(self, clip: PendingClip) -> Inputs:
        if clip.length > MAX_CLIP_SECONDS * clip.rate:
            raise _create_error(
                clip,
                f"This is a clip of {clip.length / clip.rate:.4g} s, and the limit is {MAX_CLIP_SECONDS} s. "
                "`attribute` takes longer audio.",
            )
        try:
            return self.backend.prepare_clip(resample(clip.load(), clip.rate, self.backend.sampling_rate))
        except (RuntimeError, ValueError) as error:
            raise self._translate_error(clip, error) from error

    def _score_batch(self, backend: Backend, batch: list[_PreparedClip]) -> list[tuple[str | int, ClipScores]]:
        scores: list[ClipScores] = []
        for _, items in groupby(batch, lambda item: [array.shape for array in item.inputs.values()]):
            scores += self._score_equal_shapes(backend, list(items))
        return [(item.clip.key, clip_scores) for item, clip_scores in zip(batch, scores, strict=True)]

    def _score_equal_shapes(self, backend: Backend, batch: list[_PreparedClip]) -> list[ClipScores]:
        if len(batch) > 1 and self.backend.supports_batches is None:
            self.backend.supports_batches = self._test_batching(backend, batch[0])
        if len(batch) > 1 and self.backend.supports_batches:
            try:
                return self._batcher.map(
                    partial(self._run_clips, backend), batch, self._get_input_length(batch[0].clip)
                )
            except FpdiagError:
                pass  # scored separately below, so that the error names the clip that causes it
        return [self._run_clips(backend, [item])[0] for item in batch]

    def _test_batching(self, backend: Backend, item: _PreparedClip) -> bool:
        """Return whether the output for `item` is the same between two clips of loud noise as it is alone."""
        noise = np.random.default_rng(0).uniform(-1, 1, item.clip.length).astype(np.float32)
        clip = PendingClip(item.clip.key, item.clip.length, item.clip.rate, lambda: noise)
        neighbor = _PreparedClip(clip, self._prepare_clip(clip))
        expected = self._run_backend(backend, [item])
        try:
            if are_outputs_close(expected, self._run_backend(backend, [neighbor, item, neighbor]), 1):
                return True
            cause = "its output for a clip depends on the other clips of a batch"
        except FpdiagError as error:
            cause = "a batch exhausts the memory" if is_out_of_memory(error) else "it fails on a batch"
        if not are_outputs_close(expected, self._run_backend(backend, [item]), 0):
            raise FpdiagError(
                f"The model in {self._description} returns different logits for the same clip in eval mode, so its "
                "scores cannot be reproduced. Disable its random operations, such as `F.dropout` or a random crop."
            )
        log_step(f"Scoring one clip at a time with the model in {self._description}: {cause}.")
        return False

    def _run_backend(self, backend: Backend, batch: Sequence[_PreparedClip]) -> BatchOutput:
        try:
            inputs = {name: np.concatenate([item.inputs[name] for item in batch]) for name in batch[0].inputs}
            output = backend.run_batch(inputs)
        except Exception as error:  # the model's own code may raise any type
            raise self._translate_error(batch[0].clip, error) from error
        if output.logits.shape != (len(batch), self._label_count):
            raise _create_error(
                batch[0].clip,
                f"The model in {self._description} has {self._label_count} labels but returned logits of shape "
                f"{output.logits.shape}. Pass a model that classifies whole clips.",
            )
        return output

    def _run_clips(self, backend: Backend, batch: Sequence[_PreparedClip]) -> list[ClipScores]:
        output, clip = self._run_backend(backend, batch), batch[0].clip
        logits = output.logits.astype(np.float64)
        with np.errstate(invalid="ignore"):  # reported below
            probabilities = np.exp(logits - logits.max(axis=1, keepdims=True))
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        scores = (output.unknown_scores, output.reference_scores)
        if not all(array is None or np.isfinite(array).all() for array in (probabilities, *scores)):
            message = f"The model in {self._description} returned NaN or infinite scores for {_describe_clip(clip)}."
            raise _create_error(clip, message)
        absent = [None] * len(batch)
        columns = [absent if array is None else array.reshape(len(batch)).tolist() for array in scores]
        embeddings = absent if output.embeddings is None else output.embeddings
        return list(map(ClipScores, probabilities, *columns, embeddings, strict=True))

    def _translate_error(self, clip: PendingClip, error: Exception) -> FpdiagError:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        return _create_error(clip, f"The model in {self._description} failed on {_describe_clip(clip)}: {cause}")


def are_outputs_close(expected: BatchOutput, actual: BatchOutput, index: int) -> bool:
    """Return whether row `index` of `actual` equals the first row of `expected`, up to rounding."""
    return all(
        first is None or np.allclose(second[index], first[0], rtol=0, atol=_get_tolerance(first[0]), equal_nan=True)
        for first, second in zip(vars(expected).values(), vars(actual).values(), strict=True)
    )


def _get_tolerance(values: np.ndarray) -> float:
    """Rounding errors grow with the largest finite value."""
    return _LOGIT_TOLERANCE * max(1, float(np.abs(values).max(initial=0, where=np.isfinite(values))) / 10)


def _describe_clip(clip: PendingClip) -> str:
    return f"a clip of {clip.length / clip.rate:.4g} s"


def _create_error(clip: PendingClip, message: str) -> FpdiagError:
    return FpdiagError(f"{clip.key}: {message}" if isinstance(clip.key, str) else message)
