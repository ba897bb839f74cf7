"""The report's schema, findings, figures and tables."""
