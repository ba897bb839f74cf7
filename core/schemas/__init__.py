"""Records that are stored in datasets, models and submissions."""
