"""The perceptual gate and its metrics."""
