"""Simulated images with exact ground truth, for training, the demo and tests."""
