"""The measurements of each probe."""
