"""The results directory: its manifest, lock, migration and files."""
