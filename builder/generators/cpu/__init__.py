"""Generators that run on a CPU without user-supplied weights."""
