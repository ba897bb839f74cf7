"""Resolving each form of model to its labels, its weights hash and a way to load it."""
