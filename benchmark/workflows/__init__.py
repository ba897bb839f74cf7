"""Commands that span several packages."""
