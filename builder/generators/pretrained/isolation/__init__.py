"""Running a generator in a subprocess with its own environment."""
