"""Probe 1: does the model attend to the same sounds in different clips of one generator?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np
import pandas as pd

from fpdiag.benchmark.diagnosis.probes.context import NotRun, ProbeContext, compute_nan_mean, sort_by_hash
from fpdiag.benchmark.diagnosis.probes.grad_cam import GradCam
from fpdiag.benchmark.diagnosis.probes.spectra import compute_frame_distances, compute_log_mel
from fpdiag.benchmark.rendering.descriptions import MAX_MATRIX_GENERATORS
from fpdiag.benchmark.scoring.statistics import Floats
from fpdiag.core.progress import show_progress
from fpdiag.core.schemas.base import Record
from fpdiag.core.schemas.manifest import Manifest
from fpdiag.core.text import normalize_text

RANDOMIZED_CLIP_COUNT = 4
SALIENT_FRACTION = 0.15  # as in the paper
ANCHOR, OTHER_CONTENT, OTHER_SPEAKER = "anchor", "same speaker, other content", "other speaker, same content"
OTHER_GENERATOR, CONTROL = "other generator, same content", "other generator, other content"


class ExplainedClip(Record):
    id: str
    generator: str
    role: str
    prediction: str
    saliency: list[float]  # for the true generator, every 10 ms


class Overlap(Record):
    pairs: int
    overlap: float
    chance: float


class Saliency(Record):
    layer: str
    pairings: dict[str, Overlap | NotRun]
    randomised_correlation: float | None  # with the maps under random weights; None if each pair has a flat map
    clips: list[ExplainedClip]


@dataclass(frozen=True)
class _SaliencyMap:
    saliency: Floats
    mel: Floats


def select_utterances(rows: pd.DataFrame) -> dict[str, str]:
    """Return an anchor and up to two paired utterances by role, preferring more roles, then higher accuracy."""
    utterances = rows.groupby("utterance").agg({"speaker": "first", "text": "first", "correct": "mean"})
    utterances = utterances.loc[sort_by_hash(utterances.index)].sort_values("correct", ascending=False, kind="stable")
    names, accuracies = utterances.index, utterances["correct"].to_numpy()
    speaker = pd.factorize(utterances["speaker"])[0]
    text = pd.factorize(utterances["text"].fillna("").map(lambda words: normalize_text(words) or None))[0]

    def assign_roles(anchor: int) -> dict[str, int]:
        has_speakers, same_text = (speaker >= 0) & (speaker[anchor] >= 0), (text == text[anchor]) & (text >= 0)
        same_speaker = has_speakers & (speaker == speaker[anchor])
        other_content = same_speaker & ~same_text & (np.arange(len(names)) != anchor)
        partners = {OTHER_CONTENT: other_content, OTHER_SPEAKER: has_speakers & ~same_speaker & same_text}
        return {ANCHOR: anchor} | {role: int(mask.argmax()) for role, mask in partners.items() if mask.any()}

    candidates = map(assign_roles, range(len(names)))
    best = max(candidates, key=lambda roles: (len(roles), accuracies[list(roles.values())].mean()))
    return {role: names[index] for role, index in best.items()}


def measure_saliency(
    context: ProbeContext, grad_cam: GradCam | None, label_indices: Mapping[str, Sequence[int]]
) -> tuple[Saliency | NotRun, dict[str, Floats]]:
    """Return the probe's result and each explained clip's spectrogram by id.

    `label_indices` maps each generator to the indices of its logits.
    """
    if grad_cam is None:
        return NotRun(not_run="The model has no layer over time that Grad-CAM is known to apply to."), {}
    manifest, rows = context.dataset.manifest, context.load_clean_rows()
    if manifest.imported and (rows := _select_paired_rows(rows)).empty:
        return NotRun(not_run="It needs pairs, and no two generators are known to share a test utterance."), {}
    roles = select_utterances(rows)
    rows = rows.assign(role=rows["utterance"].map({utterance: role for role, utterance in roles.items()}))
    rows = rows.dropna(subset="role")
    waveforms = {
        clip.id: grad_cam.crop_to_window(clip.decode())
        for split, group in rows.groupby("split")
        for clip in context.dataset.read_clips_by_id("default", split, group["id"])
    }
    maps, clips = {}, []
    for row in show_progress(rows.itertuples(), "Grad-CAM", len(rows)):
        saliency = grad_cam(waveforms[row.id], label_indices[row.generator])
        maps[row.generator, row.role] = _SaliencyMap(saliency, compute_log_mel(waveforms[row.id]))
        fields = {"id": row.id, "generator": row.generator, "role": row.role, "prediction": row.prediction}
        clips.append(ExplainedClip(**fields, saliency=saliency.round(4).tolist()))

    randomized = grad_cam.copy_with_random_weights()
    checked_clips = [clip for clip in clips if np.ptp(clip.saliency)][:RANDOMIZED_CLIP_COUNT]
    new_maps = [randomized(waveforms[clip.id], label_indices[clip.generator]) for clip in checked_clips]
    correlations = [
        np.corrcoef(clip.saliency, values)[0, 1]
        for clip, values in zip(checked_clips, new_maps, strict=True)
        if np.ptp(values)
    ]
    report = Saliency(
        layer=grad_cam.layer.name,
        pairings=_measure_pairings(maps, list(roles), manifest),
        randomised_correlation=compute_nan_mean(correlations),
        clips=clips,
    )
    return report, {clip.id: maps[clip.generator, clip.role].mel for clip in clips}


def _select_paired_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the utterances that the most generators share, for up to `MAX_MATRIX_GENERATORS` of them."""
    rows = rows.dropna(subset="utterance").drop_duplicates(["utterance", "generator"])
    rows = rows[rows.duplicated("utterance", keep=False)]
    rows = rows[rows["generator"].isin(rows["generator"].value_counts().index[:MAX_MATRIX_GENERATORS])]
    generator_counts = rows.groupby("utterance")["generator"].transform("size")
    return rows[(generator_counts == generator_counts.max()) & (generator_counts > 1)]


def _get_missing_pair_reason(pairing: str, manifest: Manifest) -> str:
    if pairing != OTHER_GENERATOR and not manifest.has_column("speaker"):
        return "The dataset has no speakers."
    if pairing == OTHER_SPEAKER and manifest.imported:
        return "No generator is known to keep the speaker."
    return "The test splits have no such pair."


def _measure_pairings(
    maps: dict[tuple[str, str], _SaliencyMap], roles: list[str], manifest: Manifest
) -> dict[str, Overlap | NotRun]:
    generators = manifest.labels
    # A generator with a fixed voice may synthesize a sentence identically for every source speaker.
    speaker_preserving = [record.name for record in manifest.generators if record.keeps_speaker]
    pairing_keys = {
        OTHER_CONTENT: [((name, ANCHOR), (name, OTHER_CONTENT)) for name in generators],
        OTHER_SPEAKER: [((name, ANCHOR), (name, OTHER_SPEAKER)) for name in speaker_preserving],
        OTHER_GENERATOR: [((a, role), (b, role)) for role in roles for a, b in combinations(generators, 2)],
        CONTROL: [((a, ANCHOR), (b, OTHER_CONTENT)) for a, b in permutations(generators, 2)],
    }
    pairings: dict[str, Overlap | NotRun] = {}
    for pairing, keys in pairing_keys.items():
        pairs = [(maps[first], maps[second]) for first, second in keys if first in maps and second in maps]
        overlaps = [result for a, b in pairs if (result := compute_overlap(a.saliency, a.mel, b.saliency, b.mel))]
        if overlaps:
            overlap, chance = np.mean(overlaps, axis=0)
            pairings[pairing] = Overlap(pairs=len(overlaps), overlap=overlap, chance=chance)
        else:
            reason = "Each pair has a flat map." if pairs else _get_missing_pair_reason(pairing, manifest)
            pairings[pairing] = NotRun(not_run=reason)
    return pairings


def mask_salient_frames(saliency: Floats) -> Floats:
    """Return 1 for the top `SALIENT_FRACTION` of frames; fewer if `saliency` is mostly zero, and none if it is flat."""
    return (saliency > np.quantile(saliency, 1 - SALIENT_FRACTION)).astype(np.float64)


def compute_overlap(first: Floats, first_mel: Floats, second: Floats, second_mel: Floats) -> tuple[float, float] | None:
    """Return the overlap of two saliency maps and its chance level, or None if either has no salient frame.

    The overlap is the fraction of one clip's salient frames whose acoustically nearest frame in the other is salient
    too, averaged over both directions. Matching by spectrum instead of time makes different sentences comparable.
    """
    masks = mask_salient_frames(first), mask_salient_frames(second)
    if not all(mask.any() for mask in masks):
        return None
    distances = compute_frame_distances(first_mel, second_mel)
    forward = np.average(masks[1][distances.argmin(axis=1)], weights=masks[0])
    backward = np.average(masks[0][distances.argmin(axis=0)], weights=masks[1])
    return float(forward + backward) / 2, float(masks[0].mean() + masks[1].mean()) / 2
