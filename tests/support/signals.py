"""Recordings and requests for testing generators without a corpus."""

import numpy as np
import soundfile

from fpdiag.builder.generators.base import Recording, Request


def make_harmonic_signal(seconds, rate, pitch=120.0):
    time = np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * pitch * (time + 0.01 * np.sin(5 * time))
    return (0.05 * sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 20))).astype(np.float32)


def write_recording(path, text="Hello.", seconds=1.0, silence=0.0, rate=48_000, pitch=120.0):
    """Write a harmonic signal with `silence` seconds of low-level noise on each side."""
    padding = np.random.default_rng(0).normal(0, 1e-4, round(silence * rate))
    soundfile.write(path, np.concatenate([padding, make_harmonic_signal(seconds, rate, pitch), padding]), rate)
    return Recording(path.stem, text, path)


def make_request(directory, text="Hello.", seed=0, pitch=120.0):
    source = write_recording(directory / f"source {pitch}.flac", text, pitch=pitch)
    reference = write_recording(directory / f"référence {pitch}.flac", "Good day.", 1.5, silence=1, pitch=pitch * 1.2)
    return Request(source, seed, (reference,))
