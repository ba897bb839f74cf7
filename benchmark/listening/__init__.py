"""Listening tests: a page for listeners, and the statistics of their ratings."""
