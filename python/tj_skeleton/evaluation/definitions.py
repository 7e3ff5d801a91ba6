"""The definition of each score. The commands print these, and the manual's table derives from them."""

from collections.abc import Iterable

SCORE_DEFINITIONS = {
    "sdr": "Skeletal detection rate: fraction of the traced border near a labelled one (best 1).",
    "skeleton_recall": "Fraction of the labelled border near a traced one (best 1).",
    "junction_f1": "F1 score of traced against labelled junctions, matched one to one (best 1).",
    "betti_error": "Difference in the number of connected components, plus that in closed loops (best 0).",
    "betti_error_per_window": "Mean Betti error (components plus loops) in 512 px windows (best 0).",
    "gcr": "Graph connectivity ratio: the smaller number of connected components over the larger (best 1).",
    "mnde": "Mean node degree error: difference in the mean plus in the SD of borders per node (best 0).",
    "wrong_cells_per_100": "Missed plus false cells per 100 labelled, matched at IoU > 0.5 (best 0).",
    "line_width_px": "Mean width of the predicted lines before thinning (best 1).",
    "break_precision": "Fraction of the detected breaks that lie at a labelled one (best 1).",
    "break_recall": "Fraction of the labelled breaks that lie at a detected one (best 1).",
    "break_f1": "Harmonic mean of break precision and recall (best 1).",
    "marked_break_share": "Labelled break length over the labelled border length, or else the traced.",
    "found_break_share": "Detected break length over the traced border length.",
}  # fmt: skip


def format_score_legend(columns: Iterable[str]) -> str:
    """Return a line "NAME: definition" for each of `columns` that is a score."""
    return "\n".join(
        f"  {name}: {SCORE_DEFINITIONS[name]}" for name in columns if name in SCORE_DEFINITIONS
    )
