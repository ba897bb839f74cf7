"""Waveforms: decoding, encoding and conditioning."""
