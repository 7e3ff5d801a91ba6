"""Labelled directories from ROI sets, masks, corrected results and raw images."""
