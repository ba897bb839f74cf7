"""Corpus readers, one module per `kind`. `registry.py` selects the reader."""
