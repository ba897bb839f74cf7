"""Storing, reading and rescoring submissions."""
