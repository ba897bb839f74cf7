"""Speed measurements beside peers. Run `python -m perf --help`."""
