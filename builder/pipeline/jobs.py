"""Idempotent jobs. Each runs in a worker and writes its result to the cache."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from fpdiag.builder.execution.cache import CacheEntry, ClipCache, compute_cache_key
from fpdiag.builder.execution.runner import CachedJob
from fpdiag.builder.generators.base import Rejected, Request, Speech, TransientGeneratorError
from fpdiag.builder.pipeline.clip_validation import MAX_SOURCE_SECONDS, WerCheck, validate_and_condition
from fpdiag.builder.planning.generator_factory import GeneratorFactory
from fpdiag.core.audio.conditioning import Conditioning
from fpdiag.core.audio.files import read_audio
from fpdiag.core.errors import AudioError, FpdiagError
from fpdiag.core.filesystem import prefetch_file
from fpdiag.core.perturbations.conditions import Condition
from fpdiag.core.perturbations.registry import perturb
from fpdiag.core.runtime.pool import get_worker_device
from fpdiag.core.schemas.manifest import GateRecord


@dataclass(frozen=True)
class SourceJob(CachedJob):
    path: Path
    conditioning: Conditioning

    def prefetch_inputs(self) -> None:
        prefetch_file(self.path)

    def write_entry(self) -> None:
        try:
            speech = Speech(*read_audio(self.path, MAX_SOURCE_SECONDS))
            clip, values = validate_and_condition(speech, None, self.conditioning)
        except AudioError as error:
            self.cache.put(self.key, {}, rejection=error.reason)
        except Rejected as rejection:
            self.cache.put(self.key, {}, rejection=str(rejection))
        else:
            self.cache.put(self.key, values, clip, self.conditioning.bits)


@dataclass(frozen=True)
class SynthesisOutcome:
    entries: list[CacheEntry] | None  # one per request; None if every attempt failed
    rejected: list[CacheEntry]


@dataclass(frozen=True, kw_only=True)
class SynthesisJob:
    """Requests that share a seed. If one is rejected, all are retried with the next seed."""

    cache: ClipCache
    factory: GeneratorFactory
    requests: tuple[Request, ...]
    request_hashes: tuple[str, ...]  # per request, a hash of all inputs except the seed
    seeds: list[int]  # one per attempt
    conditioning: Conditioning
    wer_check: WerCheck | None

    @property
    def key(self) -> str:
        return compute_cache_key(self.request_hashes[0], self.seeds[0])

    def __call__(self) -> SynthesisOutcome | None:
        return self.get_outcome(synthesize=True)

    def get_outcome(self, synthesize: bool = False) -> SynthesisOutcome | None:
        """Return the outcome of the attempts. Unless `synthesize` is set, return None on a cache miss."""
        rejected = []
        for seed in self.seeds:
            entries = []
            for request, request_hash in zip(self.requests, self.request_hashes, strict=True):
                key = compute_cache_key(request_hash, seed)
                entry = self.cache.get(key)
                if entry is None and synthesize:
                    entry = self._synthesize_clip(replace(request, seed=seed), key)
                if entry is None:
                    return None
                if entry.rejection:
                    rejected.append(entry)
                    break
                entries.append(entry)
            else:
                return SynthesisOutcome(entries, rejected)
        return SynthesisOutcome(None, rejected)

    def _synthesize_clip(self, request: Request, key: str) -> CacheEntry | None:
        """Cache and return an accepted clip. A rejection is only returned; `RejectionLog` caches it later."""
        generator = self.factory.get_shared_instance()
        try:
            if generator.references and not request.references:
                raise Rejected("no cloning reference")
            try:
                speech = generator.synthesize(request)
            except TransientGeneratorError:
                speech = generator.synthesize(request)
            clip, values = validate_and_condition(speech, request.source, self.conditioning, self.wer_check)
        except Rejected as rejection:
            return CacheEntry(key, rejection=str(rejection) or "rejected")
        except Exception as error:  # a plug-in can raise any exception
            cause = error if isinstance(error, FpdiagError | OSError) else repr(error)
            raise FpdiagError(f"{generator.name} failed on {request.source.id}: {cause}") from error
        seed = request.seed if generator.takes_seed else None
        values |= {"seed": seed, "voice": speech.voice, "prompt": speech.prompt}
        self.cache.put(key, values, clip, self.conditioning.bits)
        return self.cache.get(key)


@dataclass(frozen=True)
class _GateJob(CachedJob):
    clip: CacheEntry
    text: str
    gate: GateRecord


class CleanScoresJob(_GateJob):
    def write_entry(self) -> None:
        from fpdiag.builder.quality.gate import measure_clean

        scores = measure_clean(self.cache.read_waveform(self.clip), self.text, self.gate, get_worker_device())
        self.cache.put(self.key, scores.model_dump())


@dataclass(frozen=True, kw_only=True)
class VariantJob(_GateJob):
    scores: CacheEntry  # of the clean clip
    condition: Condition
    seed: int
    bits: int

    @property
    def batch_key(self) -> str:
        """The variants of one clip have its length, so the gate measures them in one batch."""
        return self.scores.key

    @classmethod
    def write_entries(cls, jobs: Sequence[Self]) -> None:
        from fpdiag.builder.quality.gate import CleanScores, measure_variants
        from fpdiag.builder.quality.strict import StrictGate

        first = jobs[0]
        clean, clean_scores = first.cache.read_waveform(first.clip), CleanScores(**first.scores.values)
        variants = [perturb(clean, job.condition.load_perturbation(), job.seed, job.bits) for job in jobs]
        results = measure_variants(clean, clean_scores, variants, first.text, first.gate, get_worker_device())
        strict_gate = StrictGate(clean, first.gate)
        for job, variant, scores in zip(jobs, variants, results, strict=True):
            values = scores.model_dump() | strict_gate.measure(variant, scores.transparent).model_dump()
            job.cache.put(job.key, values, variant, job.bits)


@dataclass(frozen=True)
class EmotionJob(CachedJob):
    clip: CacheEntry
    model: str
    allow_pickle: bool

    def write_entry(self) -> None:
        from fpdiag.builder.quality.emotion import recognize_emotion

        clip = self.cache.read_waveform(self.clip)
        emotion = recognize_emotion(clip, self.model, get_worker_device(), allow_pickle=self.allow_pickle)
        self.cache.put(self.key, {"recognised_emotion": emotion})
