"""Dataset, model and Space cards, and uploading."""
