"""Hypothesis tests on the experimental units, and checks for confounders."""
