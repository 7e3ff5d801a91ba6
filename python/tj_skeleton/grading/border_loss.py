"""The expected border length in each square of the grid, and the part of it that is unstained."""

from dataclasses import dataclass
from functools import partial

from tj_skeleton.geometry.arrays import Array
from tj_skeleton.geometry.graph import Graph
from tj_skeleton.grading.features import GradingFeatures
from tj_skeleton.grading.grades import Grades
from tj_skeleton.grading.grid import Grid


@dataclass(frozen=True, eq=False)
class BorderLoss:
    """One value per square of `grid`. The three areas are disjoint, and omit excluded regions."""

    grid: Grid
    tissue_px2: Array
    cell_free_px2: Array
    ungraded_px2: Array
    expected_px: Array  # border length in the tissue, if it were intact
    gap_px: Array  # the lost part of that on the traced borders
    untraced_lost_px: Array  # the lost part away from them
    traced_px: Array  # all traced borders, graded or not

    @property
    def lost_px(self) -> Array:
        lengths: Array = self.gap_px + self.untraced_lost_px
        return lengths


def compute_border_loss(graph: Graph, features: GradingFeatures, grades: Grades) -> BorderLoss:
    """Sum the gaps of any length in the traced borders, and the unstained borders that are not traced.

    `grades` includes the user's edits, each of which changes the loss by the length that it regrades.
    """
    grid, is_graded = features.grid, ~features.ungraded_mask
    sum_per_square = partial(grid.compute_sums, grid.locate_points(graph.paths.points))
    lengths = graph.paths.point_lengths * grades.select_counted_points(graph)
    gap_lengths = lengths * grades.select_confident_gaps(graph.paths)
    analysed, cell_free = features.analysed_fraction, features.cell_free_fraction
    return BorderLoss(
        grid=grid,
        tissue_px2=(analysed - cell_free) * is_graded * grid.square_px2,
        cell_free_px2=cell_free * is_graded * grid.square_px2,
        ungraded_px2=analysed * ~is_graded * grid.square_px2,
        expected_px=sum_per_square(lengths) + features.estimates.untraced_px * is_graded,
        gap_px=sum_per_square(gap_lengths),
        untraced_lost_px=features.estimates.untraced_lost_px * is_graded,
        traced_px=sum_per_square(graph.paths.point_lengths),
    )
