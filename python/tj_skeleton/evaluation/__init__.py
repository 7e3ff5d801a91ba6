"""Scores of a result against labels: the paper's metrics, cell matching and break matching."""
