"""Tracks and events from the results of successive frames."""
