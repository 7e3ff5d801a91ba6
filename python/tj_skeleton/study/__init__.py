"""Comparing groups of images. Data flows from `design` through `statistics` to `report`."""
