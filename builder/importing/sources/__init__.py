"""Readers of labeled clips: one module for each layout."""
