"""Creating a submission from a model or a table, and verifying one."""
