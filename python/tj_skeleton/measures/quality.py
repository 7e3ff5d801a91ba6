"""How far to trust an image's numbers: an interval for `border_loss`, and a verdict.

Both come from a small network on the summary's measures. `tools/train_shipped.py` fits it to the
errors of simulated fields, and of real ones with synthetic damage.
"""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tj_skeleton.geometry.arrays import Array, divide_or_nan
from tj_skeleton.grading.border_estimates import compute_sigmoid
from tj_skeleton.grading.grading import Grading
from tj_skeleton.inference.perceptron import load_weights, run_perceptron
from tj_skeleton.measures.pooling import Ratio, Totals
from tj_skeleton.measures.tables import Table

WEIGHTS_PATH = Path(__file__).with_name("quality_network.npz")
# The network's outputs. An image is wrong with over 20 wrong cells per 100, or an error over 0.1.
LOWER_MARGIN, UPPER_MARGIN, HAS_WRONG_CELLS, HAS_WRONG_LOSS = range(4)
MIN_MARGIN = 0.003  # of the interval, which is rounded outwards to three decimals
_MAX_GOOD_RISK, _MAX_CHECK_RISK = 0.3, 0.75  # probabilities that the image is wrong
_MIN_CELL_COUNT = 5  # whole cells, for means that represent the tissue
MAX_UNGRADED_FRACTION = 0.25
_MIN_SIGNAL_TO_NOISE = 5  # under it, noise is named as the cause of a doubt
_HEAVY_LOSS = 0.4  # over it, too little stain is left to outline every cell
_DOUBT_STEMS = ("_edge_doubt", "_gap_doubt", "_region_doubt", "_revision")


def measure_quality_terms(grading: Grading) -> Table:
    """Return the edge columns that `sum_quality_totals` needs, each a mean along the edge."""
    graph, estimates = grading.graph, grading.features.estimates
    paths, unstained = graph.paths, grading.grades.unstained
    loss = np.append(estimates.region_loss_confidence, 0)  # nuclei may have added a region
    return {
        "_edge_doubt": 1 - estimates.edge_confidence,
        "_gap_doubt": paths.sum_per_path(4 * unstained * (1 - unstained)) / paths.counts,
        "_region_doubt": (4 * loss * (1 - loss))[graph.edge_regions].mean(axis=1),
        "_revision": paths.sum_per_path(np.abs(estimates.stain_change)) / paths.counts,
    }


def sum_quality_totals(tables: dict[str, Table]) -> Totals:
    cells, edges = tables["cells"], tables["edges"]
    return {stem: Ratio.from_mean(edges[stem], edges["length"]) for stem in _DOUBT_STEMS} | {
        "_cell_doubt": Ratio.from_mean(1 - cells["confidence"]),
        "_whole_cell_area": cells["area"].sum(),
    }


def extract_quality_features(sums: Mapping[str, float]) -> Array:
    """Return the network's input, from an image's totals and its summary."""
    loss, edge_count = sums["border_loss"], sums["edge_count"]
    untraced = divide_or_nan(sums["_untraced_lost_length"], sums["_expected_length"])
    fractions = [
        loss,
        1 - loss,
        untraced,
        *(sums[f"{kind}_fraction"] for kind in ("cell_free", "ungraded", "background", "break")),
        *(sums[stem] for stem in (*_DOUBT_STEMS, "_cell_doubt", "suspect_cell_fraction")),
        sums["tortuosity"] - 1,
    ]
    features = [
        *np.log(np.nan_to_num(fractions).clip(0) + 0.01) / 2 + 1,
        2 * loss - 1,
        # Beyond a few hundred cells, the systematic error is all that remains.
        *(np.log1p(min(count, 150)) / 2 - 1 for count in (sums["cell_count"], edge_count / 3)),
        divide_or_nan(sums["_whole_cell_area"], sums["tissue_area"]).clip(max=0.8),
        np.log(np.clip(sums["border_to_noise"], 1, 40)) - 2,
        np.log(np.clip(10 * sums["border_width"] * sums["network_density"], 0.3, 5)),
    ]
    return np.nan_to_num(np.array(features, np.float32))


def assess_quality(sums: Mapping[str, float]) -> dict[str, float | str]:
    """Return the summary's interval, detection limit and verdict. See `extract_quality_features`."""
    loss = sums["border_loss"]
    if math.isnan(loss):
        return dict.fromkeys(("border_loss_low", "border_loss_high", "detection_limit"), loss) | {
            "quality": "unreliable",
            "quality_reason": "no part of the image could be graded",
        }
    outputs = run_perceptron(load_weights(WEIGHTS_PATH), extract_quality_features(sums))
    lower = min(loss, math.exp(outputs[LOWER_MARGIN]) * (loss + MIN_MARGIN))
    upper = min(1, math.exp(outputs[UPPER_MARGIN]) + MIN_MARGIN)
    risks = compute_sigmoid(outputs[[HAS_WRONG_CELLS, HAS_WRONG_LOSS]]).tolist()
    quality, reason = _choose_verdict(sums, *risks)
    return {
        "border_loss_low": math.floor(1000 * (loss - lower)) / 1000,
        "border_loss_high": min(1, math.ceil(1000 * (loss + upper)) / 1000),
        "detection_limit": math.ceil(1000 * max(lower, upper)) / 1000,
        "quality": quality,
        "quality_reason": reason,
    }


def _choose_verdict(
    sums: Mapping[str, float], cell_risk: float, loss_risk: float
) -> tuple[str, str]:
    """Return the verdict and its reason, given the probabilities of the two kinds of error."""
    risk, reasons = 1 - (1 - cell_risk) * (1 - loss_risk), []
    if risk > _MAX_GOOD_RISK:
        reasons.append(
            "many cells may be merged or split"
            if cell_risk > loss_risk
            else "the amount of border loss is uncertain"
        )
        if sums["border_loss"] > _HEAVY_LOSS:
            reasons.append("much of the border is lost")
        elif sums["border_to_noise"] < _MIN_SIGNAL_TO_NOISE:
            reasons.append("the signal-to-noise ratio is low")
    if sums["cell_count"] < _MIN_CELL_COUNT:
        reasons.append(f"fewer than {_MIN_CELL_COUNT} whole cells")
    if sums["ungraded_fraction"] > MAX_UNGRADED_FRACTION:
        reasons.append(f"{sums['ungraded_fraction']:.0%} of the image is ungraded")
    # Heavy damage merges cells, but is itself a valid result.
    is_unreliable = (loss_risk if sums["border_loss"] > _HEAVY_LOSS else risk) > _MAX_CHECK_RISK
    return "unreliable" if is_unreliable else "check" if reasons else "good", "; ".join(reasons)
