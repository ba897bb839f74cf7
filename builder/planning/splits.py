"""Assigning utterances to splits.

No utterance or normalized text is in both train and a test split, and the out-of-domain speaker is only in test_ood.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from fpdiag.builder.corpora.base import Utterance, group_by
from fpdiag.builder.recipes.schema import SplitsSpec
from fpdiag.core.errors import FpdiagError, format_sample
from fpdiag.core.hashing import hash_values
from fpdiag.core.schemas.manifest import SPLITS, UtteranceRecord
from fpdiag.core.text import normalize_text

# Saliency is compared across speakers on the same text, so the test splits select this many shared texts first.
SHARED_TEXT_COUNT = 3
MAX_TEST_UTTERANCES_PER_TEXT = 10  # in the full VCTK, some texts have over 100 utterances


def plan_splits(utterances: Iterable[Utterance], spec: SplitsSpec, seed: int) -> dict[str, list[Utterance]]:
    """Return the non-empty splits, each shuffled by `seed`."""
    shuffled = _shuffle_by_id((item for item in utterances if not spec.speakers or item.speaker in spec.speakers), seed)
    required_speakers = {*spec.speakers, *filter(None, [spec.ood_speaker])}
    if missing_speakers := sorted(required_speakers - {utterance.speaker for utterance in shuffled}):
        raise FpdiagError(
            f"The corpus has no recording with a transcript by {format_sample(missing_speakers, 10)}. "
            "Use a complete copy, or change splits.speakers and splits.ood_speaker."
        )
    sampler = _SplitSampler(shuffled, spec, seed)
    splits = {"test": sampler.select_test()}
    splits["test_ood"] = sampler.select_ood(splits["test"])
    splits["train"] = sampler.select_train(splits["test"], splits["test_ood"])
    for split in SPLITS:
        requested_count, count = getattr(spec, split), len(splits[split])
        if count < (requested_count if spec.exact else min(requested_count, 1)):
            required = f"{requested_count:,}" if spec.exact else "at least 1"
            raise FpdiagError(
                f"The corpus yields {count:,} utterances for {split}, and the recipe requires {required}. Test "
                "splits share no text with train, and test_ood has a separate speaker. "
                "Use a larger corpus, or change [splits]."
            )
    return {split: _shuffle_by_id(splits[split], seed) for split in SPLITS if splits[split]}


def restore_splits(
    utterances: Iterable[Utterance], records: Sequence[UtteranceRecord], seed: int
) -> dict[str, list[Utterance]]:
    """Return the splits that the `records` of a previous build's manifest define."""
    split_by_id = {record.id: record.split for record in records}
    matches = [utterance for utterance in utterances if utterance.id in split_by_id]
    if missing_ids := sorted(split_by_id.keys() - {utterance.id for utterance in matches}):
        raise FpdiagError(f"The corpus lacks utterances of --ids: {format_sample(missing_ids)}. Use a complete copy.")
    splits = group_by(matches, lambda utterance: split_by_id[utterance.id])
    train_texts = {normalize_text(utterance.text) for utterance in splits.get("train", [])}
    test_utterances = [utterance for utterance in matches if split_by_id[utterance.id] != "train"]
    if leaked_ids := [item.id for item in test_utterances if normalize_text(item.text) in train_texts]:
        raise FpdiagError(f"In this copy of the corpus, train has the text of {format_sample(leaked_ids)}. Omit --ids.")
    return {split: _shuffle_by_id(splits[split], seed) for split in SPLITS if split in splits}


def _shuffle_by_id(utterances: Iterable[Utterance], seed: int) -> list[Utterance]:
    return sorted(utterances, key=lambda utterance: hash_values(seed, "order", utterance.id))


class _SplitSampler:
    def __init__(self, shuffled: Sequence[Utterance], spec: SplitsSpec, seed: int) -> None:
        self.spec, self.seed = spec, seed
        self.texts = {utterance.id: normalize_text(utterance.text) for utterance in shuffled}
        self.by_speaker = group_by(shuffled, lambda utterance: utterance.speaker)
        self.speakers_by_text: dict[str, set[str]] = defaultdict(set)
        for utterance in shuffled:
            self.speakers_by_text[self.texts[utterance.id]].add(utterance.speaker)
        self.max_per_speaker = spec.max_per_speaker or len(shuffled)
        self.quotas = {speaker: min(self.max_per_speaker, len(items)) for speaker, items in self.by_speaker.items()}
        self.ood_speaker = (spec.ood_speaker or max(self.by_speaker, key=self._rank_speaker)) if spec.test_ood else None
        self.in_domain = [utterance for utterance in shuffled if utterance.speaker != self.ood_speaker]

    def _get_target_count(self, size: int) -> int:
        """Convert `size`, a count or a proportion from the recipe, to an utterance count."""
        available_count = sum(quota for speaker, quota in self.quotas.items() if speaker != self.ood_speaker)
        return size if self.spec.exact else max(1, round(available_count * size / (self.spec.train + self.spec.test)))

    def _rank_speaker(self, speaker: str) -> tuple[int, int, int, str]:
        """Return the sort key for test_ood. It prefers unshared texts, because its texts are excluded from train."""
        unshared_count = sum(len(self.speakers_by_text[self.texts[item.id]]) == 1 for item in self.by_speaker[speaker])
        return min(unshared_count, self.max_per_speaker), self.quotas[speaker], unshared_count, speaker

    def select_test(self) -> list[Utterance]:
        """Select by text, to exclude the fewest utterances from train, and in proportion to each speaker's quota."""
        spec, target_count = self.spec, self._get_target_count(self.spec.test)
        if not spec.train:  # texts are ignored, so that corpus copies with different transcripts give the same sample
            return self._select_round_robin(self.in_domain, Counter())[:target_count]
        fraction = spec.test / (spec.train + spec.test)
        # Every test speaker must also occur in train, so a speaker with one utterance has a test quota of 0.
        remaining = {speaker: min(math.ceil(size * fraction - 1e-9), size - 1) for speaker, size in self.quotas.items()}
        surplus = {speaker: len(items) - self.quotas[speaker] for speaker, items in self.by_speaker.items()}
        groups = group_by(self.in_domain, lambda utterance: self.texts[utterance.id])
        texts = sorted(groups, key=lambda text: hash_values(self.seed, "text", text))
        max_size = max(2, target_count // 5)
        shared = [text for text in texts if len(self.speakers_by_text[text]) > 1 and len(groups[text]) <= max_size]
        shared.sort(key=lambda text: -len(self.speakers_by_text[text]))
        texts = list(dict.fromkeys(shared[:SHARED_TEXT_COUNT] + texts))

        selected: list[Utterance] = []
        for ignore_surplus in (False, True):
            for text in [text for text in texts if text in groups]:
                if len(selected) == target_count:
                    return selected
                limit = min(MAX_TEST_UTTERANCES_PER_TEXT, target_count - len(selected))
                accepted: list[Utterance] = []
                used: Counter[str] = Counter()
                discarded: Counter[str] = Counter()
                for utterance in groups[text]:
                    fits = used[utterance.speaker] < remaining[utterance.speaker] and len(accepted) < limit
                    (used if fits else discarded)[utterance.speaker] += 1
                    accepted += [utterance] * fits
                if accepted and (ignore_surplus or all(count <= surplus[key] for key, count in discarded.items())):
                    selected += accepted
                    del groups[text]
                    for speaker in used | discarded:
                        remaining[speaker] -= used[speaker]
                        surplus[speaker] -= discarded[speaker]
        return selected

    def select_ood(self, test: Sequence[Utterance]) -> list[Utterance]:
        """Select up to `SHARED_TEXT_COUNT` texts of `test`, then those that exclude the fewest speakers from train."""
        if self.ood_speaker is None:
            return []
        test_texts = {self.texts[utterance.id] for utterance in test}
        candidates = self.by_speaker[self.ood_speaker]
        shared = [utterance for utterance in candidates if self.texts[utterance.id] in test_texts][:SHARED_TEXT_COUNT]

        def get_cost(utterance: Utterance) -> int:
            text = self.texts[utterance.id]
            return -1 if utterance in shared else 0 if text in test_texts else len(self.speakers_by_text[text]) - 1

        return sorted(candidates, key=get_cost)[: min(self.max_per_speaker, self._get_target_count(self.spec.test_ood))]

    def select_train(self, test: Sequence[Utterance], ood: Sequence[Utterance]) -> list[Utterance]:
        if not self.spec.train:
            return []
        held_out_texts = {self.texts[utterance.id] for utterance in [*test, *ood]}
        candidates = [utterance for utterance in self.in_domain if self.texts[utterance.id] not in held_out_texts]
        selected = self._select_round_robin(candidates, Counter(utterance.speaker for utterance in test))
        return selected[: self.spec.train] if self.spec.exact else selected

    def _select_round_robin(self, utterances: Sequence[Utterance], speaker_counts: Counter[str]) -> list[Utterance]:
        """Interleave the speakers up to `max_per_speaker`, so that every prefix of the result is balanced."""
        ranked = []
        for utterance in utterances:
            if speaker_counts[utterance.speaker] < self.max_per_speaker:
                speaker_counts[utterance.speaker] += 1
                ranked.append((speaker_counts[utterance.speaker], utterance))
        return [utterance for _, utterance in sorted(ranked, key=lambda pair: pair[0])]
