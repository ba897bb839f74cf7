"""Writing Parquet shards and the dataset directory."""
