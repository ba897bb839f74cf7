"""Speech generators, one per module. `base.py` defines the interface and `registry.py` resolves names to classes."""
