"""The paper's three probes and their report."""
