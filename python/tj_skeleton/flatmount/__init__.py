"""Flatmount geometry: the outline, the centre, and concentric or user-drawn zones."""
