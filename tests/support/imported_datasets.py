"""A small imported dataset of synthetic tones: unpaired and unequal. Its gate values are random, not measured."""

import re
from functools import partial

import numpy as np

from fpdiag.builder.writer.shards import Row, write_split
from fpdiag.core.audio.conditioning import Conditioning, condition
from fpdiag.core.audio.waveform import SAMPLE_RATE, encode_flac, hash_samples, quantize
from fpdiag.core.hashing import derive_seed
from fpdiag.core.schemas.manifest import ConditionRecord, CorpusRecord, GeneratorRecord, ImportRecord, Manifest, SplitId
from fpdiag.hub_cards.dataset_card import render_dataset_card
from support.datasets import CC0_LICENSE, CONDITIONS, make_voiced_signal

ORIGINAL_LABELS = ("tts_models/en/ljspeech/vits", "A07", "Mel GAN")
UNKNOWN_LABEL = "A19"


def make_imported_dataset(
    directory, *, speakers=True, real=True, unknown=True, sample=None, labels=ORIGINAL_LABELS, train=8, test=6
):
    """Write the dataset. The class at index i has `train + i % 3` and `test + 2 * (i % 3)` rows.

    `sample` is the number of test rows of each class that the conditions cover; None covers all.
    """
    names = {label: re.sub(r"[^a-z0-9]+", "-", label.lower()) for label in [*labels, UNKNOWN_LABEL]}
    known = [names[label] for label in labels]
    cue_hertz = dict(zip(known, np.linspace(1500, 5000, len(known)), strict=True)) | {None: 0, "a19": 6800}

    def make_rows(split, generator, count, variant=None):
        for number in range(count):
            source_id = f"{split}{number}__{generator or 'real'}"
            rng = np.random.default_rng(derive_seed(source_id, variant))
            clip = condition(make_voiced_signal(derive_seed(source_id), cue_hertz=cue_hertz[generator]), SAMPLE_RATE)
            values = {
                "id": f"{source_id}__{variant}" if variant else source_id,
                "generator" if generator in known else "unknown_generator": generator,
                "speaker": f"{split}-speaker{number % 4}" if speakers else None,
                "references": [],
                "native_rate": SAMPLE_RATE,
                "native_level": -25.0,
                "native_duration": len(clip) / SAMPLE_RATE,
            }
            if variant:
                clip = quantize(clip + 0.003 * rng.standard_normal(len(clip)).astype(np.float32))
                stoi = rng.uniform(0.94, 1)
                values |= {"source_id": source_id, "stoi": stoi, "dnsmos": 3.0, "delta_dnsmos": 0.1, "snr": 30.0}
                values["transparent"] = stoi > 0.95
            flac = encode_flac(clip)
            yield Row(values, partial(bytes, flac), len(flac), hash_samples(clip))

    def write_rows(config, split, counts):
        variant = config if config in CONDITIONS else None
        rows = [row for generator, count in counts.items() for row in make_rows(split, generator, count, variant)]
        return write_split(directory, config, split, known, rows)

    counts = {
        "train": {name: train + index % 3 for index, name in enumerate(known)},
        "test": {name: test + 2 * (index % 3) for index, name in enumerate(known)},
    }
    condition_counts = dict.fromkeys(known, sample) if sample else counts["test"]
    configs = {"default": {split: write_rows("default", split, counts[split]) for split in counts}}
    if real:
        configs["reference"] = {split: write_rows("reference", split, {None: test}) for split in counts}
    if unknown:
        configs["unknown"] = {"test": write_rows("unknown", "test", {names[UNKNOWN_LABEL]: test})}
    tracks = {"clean": ["default"], "transparent": ["default", "bd-10", "hf-30"], "channel": ["mp3-32"]}
    tracks |= {"open_set": list(configs)} if real or unknown else {}
    configs |= {name: {"test": write_rows(name, "test", condition_counts)} for name in CONDITIONS}

    def make_generator_record(label):
        return GeneratorRecord(
            name=names[label], label=label, kind="imported", keeps_speaker=False, licence=CC0_LICENSE, evidence=""
        )

    manifest = Manifest(
        name="toy-imported",
        fpdiag_version="0",
        seed=0,
        corpus=CorpusRecord(name="Invented tones", licence=CC0_LICENSE),
        conditioning=Conditioning(),
        generators=[make_generator_record(label) for label in labels],
        unknown_generators=[make_generator_record(UNKNOWN_LABEL)] if unknown else [],
        conditions={name: ConditionRecord(operator=operator) for name, operator in CONDITIONS.items()},
        tracks={track: [SplitId(config=name, split="test") for name in members] for track, members in tracks.items()},
        configs=configs,
        imported=ImportRecord(
            format="table",
            split_method="seeded",
            columns=["speaker"] if speakers else [],
            kept_apart=["speaker"] if speakers else [],
            paired=False,
            group_kind="speaker" if speakers else "clip",
            condition_sample=sample and sample * len(known),
        ),
    )
    manifest.write(directory / "manifest.json")
    (directory / "README.md").write_text(render_dataset_card(manifest))
    return directory
