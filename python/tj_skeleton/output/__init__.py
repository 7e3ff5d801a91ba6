"""Rendering a result as images, ROIs and figures."""
