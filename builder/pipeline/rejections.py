"""Deferred caching of rejected attempts, and the limit on consecutive failures.

Workers return rejections and never cache them. They are committed only after every generator has finished, because
whatever stops a build earlier, such as a broken generator, may also have caused them.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from fpdiag.builder.execution.cache import ClipCache, compute_cache_key
from fpdiag.builder.generators.base import Generator
from fpdiag.builder.pipeline.jobs import SynthesisJob, SynthesisOutcome
from fpdiag.core.errors import FpdiagError, format_sample

MAX_CONSECUTIVE_FAILURES = 20


class RejectionLog:
    def __init__(self, cache: ClipCache) -> None:
        self.cache = cache
        self._reasons: dict[str, str | None] = {}  # by the attempt's cache key
        self._job_keys: dict[str, set[str]] = defaultdict(set)  # by generator name

    def collect_outcomes(
        self,
        generator: Generator,
        jobs: Sequence[SynthesisJob],
        cached_outcomes: Sequence[SynthesisOutcome | None],
        new_outcomes: Iterator[SynthesisOutcome],
    ) -> list[SynthesisOutcome]:
        """Fill each None of `cached_outcomes` from `new_outcomes`. Raises after `MAX_CONSECUTIVE_FAILURES`.

        Clips of an interrupted build count as successes, so that scattered failures are not consecutive on resume.
        Clips of a committed build do not, so that they cannot hide a generator that has broken since.
        """
        committed_keys = self._read_committed_keys(generator.name)
        outcomes: list[SynthesisOutcome] = []
        failures: list[SynthesisOutcome] = []
        for job, cached in zip(jobs, cached_outcomes, strict=True):
            outcome = cached or next(new_outcomes)
            outcomes.append(outcome)
            self._job_keys[generator.name].add(job.key)
            if cached is None:
                self._reasons |= {entry.key: entry.rejection for entry in outcome.rejected}
            lacks_reference = generator.references and not job.requests[0].references
            if lacks_reference or (cached and (job.key in committed_keys or cached.entries is None)):
                continue
            failures = [*failures, outcome] if outcome.entries is None else []
            if len(failures) == MAX_CONSECUTIVE_FAILURES:
                reasons = format_sample(dict.fromkeys(entry.rejection for item in failures for entry in item.rejected))
                raise FpdiagError(
                    f"{generator.name} failed on {len(failures)} consecutive clips ({reasons}). Fix it and run again."
                )
        next(new_outcomes, None)  # runs the iterator's cleanup, which shuts its workers down
        return outcomes

    def commit_rejections(self) -> None:
        """Cache the collected rejections, and record the keys of the completed jobs."""
        for key, reason in self._reasons.items():
            self.cache.put(key, {}, rejection=reason)
        for name, keys in self._job_keys.items():
            if not keys.issubset(committed_keys := self._read_committed_keys(name)):
                self.cache.put(compute_cache_key("committed jobs", name), {"keys": sorted(keys.union(committed_keys))})

    def _read_committed_keys(self, generator_name: str) -> Collection[str]:
        entry = self.cache.get(compute_cache_key("committed jobs", generator_name))
        return set(entry.values["keys"]) if entry else set()
