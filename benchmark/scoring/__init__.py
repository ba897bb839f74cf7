"""Metrics, intervals and tracks, computed from predictions."""
