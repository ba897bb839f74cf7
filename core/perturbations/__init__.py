"""Perturbation operators, channels and their registry."""
