"""The Parquet tables: build, publish, reconcile and read a day, and store its verdicts."""
