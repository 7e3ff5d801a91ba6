"""The paper's Table 2 and its Wilcoxon tests, from a row of scores for each method, seed and image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import wilcoxon

METRICS = (
    "sdr",
    "skeleton_recall",
    "junction_f1",
    "betti_error_per_window",
    "gcr",
    "mnde",
    "line_width_px",
    "wrong_cells_per_100",
)


def average_over_seeds(scores: pd.DataFrame) -> pd.DataFrame:
    """Return a row per set, method and image. As in the paper, the image is the statistical unit."""
    return (
        scores.groupby(["set", "method", "image"], sort=False)[list(METRICS)].mean().reset_index()
    )


def summarize_scores(scores: pd.DataFrame, methods: Sequence[str]) -> list[dict[str, Any]]:
    """Return a row per set and method: mean and SD over images, and the mean's SD over seeds."""
    rows = []
    for name, set_scores in scores.groupby("set", sort=False):
        for method in methods:
            runs = set_scores[set_scores["method"] == method]
            images, seeds = (runs.groupby(unit)[list(METRICS)].mean() for unit in ("image", "seed"))
            row: dict[str, Any] = {
                "set": name,
                "method": method,
                "images": len(images),
                "seeds": len(seeds),
            }
            for metric in METRICS:
                row |= {
                    metric: images[metric].mean(),
                    f"{metric}_sd": images[metric].std(),
                    f"{metric}_seed_sd": seeds[metric].std(),
                }
            rows.append(row)
    return rows


def format_summary(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Format each metric in the rows of `summarize_scores` as mean ± SD."""

    def format_metric(mean: float, sd: float) -> str:
        decimals = 3 if mean < 2 else 1
        return f"{mean:.{decimals}f} ± {sd:.{decimals}f}"

    return [
        {"set": row["set"], "method": row["method"]}
        | {metric: format_metric(row[metric], row[f"{metric}_sd"]) for metric in METRICS}
        for row in rows
    ]


def run_wilcoxon_tests(scores: pd.DataFrame, reference: str) -> list[dict[str, Any]]:
    """Test each method against `reference`: two-sided signed-rank, paired by image, uncorrected."""
    rows = []
    for name, set_scores in average_over_seeds(scores).groupby("set", sort=False):
        for metric in METRICS:
            by_method = set_scores.pivot(index="image", columns="method", values=metric)
            for method in set_scores["method"].unique():
                if method != reference:
                    differences = (by_method[method] - by_method[reference]).dropna().to_numpy()
                    p_value = (
                        float(wilcoxon(differences).pvalue)
                        if np.count_nonzero(differences) > 1
                        else np.nan
                    )
                    mean = float(differences.mean()) if len(differences) else np.nan
                    rows.append(
                        {
                            "set": name,
                            "metric": metric,
                            "method": method,
                            "reference": reference,
                            "images": len(differences),
                            "mean_difference": mean,
                            "p_value": p_value,
                        }
                    )
    return rows
