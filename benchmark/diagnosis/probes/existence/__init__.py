"""Probe 1: whether generator fingerprints exist."""
