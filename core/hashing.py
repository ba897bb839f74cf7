"""Hashes and seeds derived from values, independent of execution order."""

import hashlib
import json


def hash_values(*values: object) -> str:
    """Return the SHA-256 of JSON-serializable `values`, independent of dict key order."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def derive_seed(*values: object) -> int:
    """Return a seed below 2**31, so that it fits the signed 32-bit seeds of some generators."""
    return int(hash_values(*values)[:8], 16) >> 1
