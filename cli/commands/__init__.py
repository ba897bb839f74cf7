"""One module per command. Each imports its implementation lazily, which keeps `--help` fast."""
