"""Device selection, worker processes and threads."""
