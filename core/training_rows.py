"""Hashes of the rows that a model was trained on, and the check that none of them is a test row."""

from base64 import b64encode
from collections.abc import Iterator

from fpdiag.core.audio.waveform import hash_samples
from fpdiag.core.dataset import Dataset
from fpdiag.core.hashing import hash_values
from fpdiag.core.schemas.training import ROW_HASH_BYTES, TrainingRows
from fpdiag.core.text import normalize_name

# Every other config is derived from the utterances of these, or is never used for training.
_SOURCE_CONFIGS = ("default", "reference")


def record_training_rows(dataset: Dataset) -> TrainingRows:
    """Hash the utterances and the samples of the `train` splits, validation rows included."""
    hashes = {row_hash for _, row_hash in _hash_rows(dataset, "train")}
    return TrainingRows(hashes=b64encode(b"".join(sorted(hashes))).decode())


def find_leaked_rows(training_rows: TrainingRows, dataset: Dataset) -> list[str]:
    """Return the ids of the test rows of `dataset` whose utterance or samples are in `training_rows`."""
    training_hashes = training_rows.decode()
    # A corpus's official splits may share utterances, and are kept so that scores compare with published ones.
    by_utterance = "utterance" in dataset.manifest.kept_apart
    rows = (row for split in ("test", "test_ood") for row in _hash_rows(dataset, split, by_utterance))
    return list(dict.fromkeys(row_id for row_id, row_hash in rows if row_hash in training_hashes))


def _hash_rows(dataset: Dataset, split: str, by_utterance: bool = True) -> Iterator[tuple[str, bytes]]:
    """Yield each row's id twice: with the hash of its utterance, and with the hash of its samples.

    The first matches an utterance that was synthesized again under another seed; its text distinguishes equal utterance
    ids of different corpora. The second matches a clip that was renamed.
    """
    for config in _SOURCE_CONFIGS:
        if not dataset.manifest.has_split(config, split):
            continue
        for row in dataset.table(config, split).select(["id", "utterance", "text"]).to_pylist():
            letters = "".join(filter(str.isalnum, normalize_name(row["text"] or "")))
            if by_utterance and row["utterance"] and letters:
                yield row["id"], bytes.fromhex(hash_values(row["utterance"], letters))[:ROW_HASH_BYTES]
        for row_id, waveform in dataset.waveforms(config, split):
            yield row_id, bytes.fromhex(hash_samples(waveform))[:ROW_HASH_BYTES]
