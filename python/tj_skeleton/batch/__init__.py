"""Batch analysis: input discovery, jobs and workers."""
