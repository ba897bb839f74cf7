"""HTML templates, tables and number formatting."""
