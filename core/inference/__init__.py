"""Model files, model loading and inference kernels."""
