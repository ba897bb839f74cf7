"""The `fpdiag` command."""
