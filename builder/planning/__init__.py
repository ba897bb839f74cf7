"""Build planning: input resolution, splits, cloning references and generator requests."""
