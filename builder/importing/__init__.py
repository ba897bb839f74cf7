"""Importing labeled clips as a dataset."""
