"""Scoring waveforms and files with a saved model."""
