"""Joining a sample sheet and stored results into a `Study`."""
