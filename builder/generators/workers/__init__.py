"""Scripts that run in other environments, on Python 3.10 and later. fpdiag is not installed there."""
