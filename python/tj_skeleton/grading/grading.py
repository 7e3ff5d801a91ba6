"""The grading stage: from a tracing and its prediction to grades and border loss."""

from dataclasses import dataclass, replace

from tj_skeleton.geometry.arrays import Image, PointMask, PointValues
from tj_skeleton.geometry.graph import Graph
from tj_skeleton.grading.border_loss import BorderLoss, compute_border_loss
from tj_skeleton.grading.features import GradingFeatures, extract_features
from tj_skeleton.grading.grades import Grades, apply_break_edits, grade_path_points
from tj_skeleton.grading.ridge_profiles import RidgeProfiles, sample_ridge_profiles
from tj_skeleton.grading.stack_ends import StackProjections
from tj_skeleton.inference.prediction import Prediction
from tj_skeleton.tracing.edits import Edits
from tj_skeleton.tracing.trace import Tracing

_SENSITIVITY_THRESHOLDS = (0.15, 0.2, 0.25, 0.3, 0.35)  # for the report's sensitivity check


@dataclass(frozen=True, eq=False)
class Grading:
    """A graph with its grades and border loss, and what is needed to grade it again."""

    graph: Graph
    diameter_px: float  # 1 if the image has no cells
    ridges: RidgeProfiles
    is_ungraded: PointMask  # for image quality, whatever the threshold
    edits: Edits | None
    grades: Grades
    loss: BorderLoss
    break_threshold: float
    features: GradingFeatures

    @property
    def stain(self) -> PointValues:
        """The stain at each path point, relative to an intact border."""
        return self.features.estimates.stain

    def compute_lengths_by_threshold(
        self, is_included: PointMask | bool = True
    ) -> dict[float, tuple[float, float]]:
        """Return the included points' break length and graded length for several thresholds."""
        graph, lengths = self.graph, {}
        for threshold in _SENSITIVITY_THRESHOLDS:
            grades = grade_path_points(
                graph, self.stain, self.is_ungraded, self.ridges.width_px, threshold
            )
            grades = apply_break_edits(grades, graph, self.edits, self.diameter_px)
            break_px, graded_px = (
                float(graph.paths.point_lengths[mask & is_included].sum())
                for mask in (grades.broken, grades.select_counted_points(graph))
            )
            lengths[threshold] = (break_px, graded_px)
        return lengths


def grade_borders(
    tracing: Tracing,
    prediction: Prediction,
    image: Image,
    *,
    break_threshold: float,
    stack_projections: StackProjections | None = None,
    border_width_px: float | None = None,
) -> Grading:
    """Grade the borders of `tracing`, and estimate the border loss. See also `apply_grade_edits`.

    Parameters
    ----------
    image : (H, W) float32
        The image that `prediction` was made from.
    break_threshold
        The relative stain below which a border is unstained.
    stack_projections
        Detects where the tissue leaves the stack, if the image is a projection.
    border_width_px
        The typical border FWHM of a larger image. By default it is estimated from `image`.
    """
    graph, diameter_px = tracing.graph, prediction.diameter_px or 1
    ridges = sample_ridge_profiles(image, graph.paths, diameter_px, border_width_px)
    features = extract_features(tracing, prediction, ridges, stack_projections, break_threshold)
    stain, is_ungraded = features.estimates.stain, features.is_ungraded
    grades = grade_path_points(graph, stain, is_ungraded, ridges.width_px, break_threshold)
    loss = compute_border_loss(graph, features, grades)
    return Grading(
        graph,
        diameter_px,
        ridges,
        is_ungraded,
        None,
        grades,
        loss,
        break_threshold,
        features,
    )


def apply_grade_edits(grading: Grading, edits: Edits | None) -> Grading:
    """Replay the added and rejected breaks of `edits` on the result of `grade_borders`."""
    grades = apply_break_edits(grading.grades, grading.graph, edits, grading.diameter_px)
    if not grades.applied_edits:
        return replace(grading, edits=edits)
    loss = compute_border_loss(grading.graph, grading.features, grades)
    return replace(grading, edits=edits, grades=grades, loss=loss)
