"""Generators with published neural weights."""
