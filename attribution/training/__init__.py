"""Training an architecture and exporting the model."""
