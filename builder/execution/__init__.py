"""The clip cache, and job execution on local workers or Slurm."""
