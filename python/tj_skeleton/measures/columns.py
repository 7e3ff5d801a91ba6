"""The unit and description of every output column. The tables and the manual derive from these."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tj_skeleton.errors import InputError


@dataclass(frozen=True)
class Dimension:
    """A physical quantity, which has a column in pixel units and one in metric units."""

    pixel_unit: str
    metric_unit: str
    power: int  # of length
    factor: float = 1.0  # converts µm to that power into `metric_unit`


ITEM = Dimension("", "", 0)  # cells, edges or junctions, as a denominator
LENGTH = Dimension("px", "um", 1)
AREA = Dimension("px2", "um2", 2)
PER_LENGTH = Dimension("per_px", "per_mm", -1, 1e3)
PER_AREA = Dimension("per_px2", "per_mm2", -2, 1e6)
_FRACTION, _COUNT, _RATIO = "0-1", "count", "ratio"
_FLAG, _GREY, _TEXT = "0 or 1", "grey value", "text"


@dataclass(frozen=True)
class Column:
    stem: str  # the name without a unit suffix
    unit: str | Dimension
    description: str
    # Set only for a pooled measure: the dimension of the denominator of its `Ratio`.
    denominator: Dimension | None = None

    @property
    def names(self) -> tuple[str, ...]:
        if isinstance(self.unit, str):
            return (self.stem,)
        return f"{self.stem}_{self.unit.pixel_unit}", f"{self.stem}_{self.unit.metric_unit}"


_POSITION_COLUMNS = (
    Column("id", "number", "Number in this image, from 1."),
    Column("roi", _TEXT, "Name in `rois.zip` and in the overlay."),
    *(Column(axis, LENGTH, "Centroid, or a line's midpoint.") for axis in "xy"),
)
_ADJACENT_CELL_COLUMNS = (
    Column("cell_a", "id", "The cells on either side. Empty for a partial cell or a cell-free area."),
    Column("cell_b", "id", "The cells on either side. Empty for a partial cell or a cell-free area."),
)  # fmt: skip

TABLE_COLUMNS: dict[str, tuple[Column, ...]] = {
    "summary": (
        Column("image", _TEXT, "Name of the image and of its results folder."),
        Column("pixel_size_um", "µm", "Pixel width. Empty if the image is uncalibrated."),
        Column("cell_count", _COUNT, "Number of whole cells."),
        Column("junction_count", _COUNT, "Number of junctions."),
        Column("break_count", _COUNT, "Number of breaks. A gap over a junction counts once on each edge."),
        Column("border_loss", _FRACTION, "**The primary measure.** Fraction of the cell border length that has lost its stain, with cell-free area counted as lost border. 0 is intact, and 1 is complete loss.", denominator=AREA),
        Column("border_loss_low", _FRACTION, "Limits of a 90% interval for this image's `border_loss`. It covers measurement error, and not biological variation."),
        Column("border_loss_high", _FRACTION, "Limits of a 90% interval for this image's `border_loss`. It covers measurement error, and not biological variation."),
        Column("detection_limit", _FRACTION, "Smallest border loss that this image can tell from none: the larger margin of that interval."),
        Column("quality", _TEXT, "`good`, `check` or `unreliable`: how likely the cells or the border loss are to be wrong."),
        Column("quality_reason", _TEXT, "Why `quality` is not `good`."),
        Column("stain_loss", _FRACTION, "Part of the border loss within tissue: gaps of any length, and entirely unstained borders.", denominator=AREA),
        Column("cell_free_fraction", _FRACTION, "Part of the border loss due to missing cells: the cell-free fraction of the graded area.", denominator=AREA),
        Column("ungraded_fraction", _FRACTION, "Fraction of the analysed area that defocus, noise or artefacts left ungraded.", denominator=AREA),
        Column("background_fraction", _FRACTION, "Fraction of the image, less any excluded area, that lies outside the specimen.", denominator=AREA),
        Column("break_fraction", _FRACTION, "Fraction of the graded border length that lies in breaks. It underestimates severe loss, in which borders cannot be traced.", denominator=LENGTH),
        Column("lesion_count", _COUNT, "Number of lesions: cell-free or almost unstained regions."),
        Column("coverage", _FRACTION, "Stained fraction of the graded border length. Gaps of any length reduce it.", denominator=LENGTH),
        Column("continuous_fraction", _FRACTION, "Fraction of the graded cell perimeter in stained segments of at least `shortest_continuous`.", denominator=LENGTH),
        Column("punctate_fraction", _FRACTION, "Fraction of the graded cell perimeter in short stained segments that are not perpendicular.", denominator=LENGTH),
        Column("perpendicular_fraction", _FRACTION, "Fraction of the graded cell perimeter in short stained segments that extend over 1.2 times as far across the border as along it.", denominator=LENGTH),
        Column("shortest_continuous", LENGTH, "Minimum length of a continuous segment: 2.7 µm, or an eighth of the cell diameter if uncalibrated."),
        Column("tricellular_enrichment", _RATIO, "Ratio of junction to border intensity. A detector offset biases it towards 1.", denominator=ITEM),
        Column("border_to_cytoplasm", _RATIO, "Ratio of border to cytoplasmic intensity. A detector offset biases it towards 1.", denominator=LENGTH),
        Column("border_to_noise", _RATIO, "Intensity of the stained borders above the local background, divided by the SD of the pixel noise.", denominator=LENGTH),
        Column("suspect_cell_fraction", _FRACTION, "Fraction of cells that are concave or oversized, which suggests a missed border.", denominator=ITEM),
        Column("breaks", PER_LENGTH, "Number of breaks per length of graded border.", denominator=LENGTH),
        Column("broken_edge_fraction", _FRACTION, "Fraction of edges with a break, among those that are over half graded.", denominator=ITEM),
        Column("intact_cell_fraction", _FRACTION, "Fraction of cells with no break, among those that are fully graded.", denominator=ITEM),
        Column("unstained_junction_count", _COUNT, "Number of junctions whose borders are all broken."),
        Column("unstained_junction_fraction", _FRACTION, "Fraction of graded junctions whose borders are all broken.", denominator=ITEM),
        Column("shortest_detectable_break", LENGTH, "Minimum length of a break: twice the border width."),
        Column("edge_count", _COUNT, "Number of edges, including those cut by the image boundary."),
        Column("border_length", LENGTH, "Length of the traced borders, including breaks."),
        Column("graded_length", LENGTH, "Length of the graded borders between cells, stained or broken."),
        Column("break_length", LENGTH, "Total length of the breaks."),
        Column("analysed_area", AREA, "Field of view, less any excluded area and background."),
        Column("tissue_area", AREA, "Area covered by cells, including unstained and partial cells."),
        Column("cell_free_area", AREA, "Area without cells within the specimen, such as wounds and tears."),
        Column("unseen_area", AREA, "Ungraded area, in which image quality did not allow the stain to be assessed."),
        Column("network_density", PER_LENGTH, "Border length per area of tissue.", denominator=AREA),
        Column("junction_density", PER_AREA, "Number of junctions per area of tissue.", denominator=AREA),
        Column("betti_0", _COUNT, "Number of connected components of the network."),
        Column("betti_1", _COUNT, "Number of closed loops: whole cells and enclosed tears."),
        Column("stained_betti_0", _COUNT, "Number of connected components once breaks are removed."),
        Column("stained_betti_1", _COUNT, "Number of closed loops with no break."),
        Column("degree_3_fraction", _FRACTION, "Fraction of junctions with three borders.", denominator=ITEM),
        Column("degree_4_fraction", _FRACTION, "Fraction of junctions with four borders.", denominator=ITEM),
        Column("degree_5_plus_fraction", _FRACTION, "Fraction of junctions with five or more borders.", denominator=ITEM),
        Column("mean_cell_area", AREA, "Mean area of the whole cells, corrected for the loss of large cells at the image boundary.", denominator=ITEM),
        Column("cell_area_cv", _RATIO, "Coefficient of variation of cell area within an image.", denominator=ITEM),
        Column("mean_elongation", _RATIO, "Mean ratio of a cell's major to its minor axis.", denominator=ITEM),
        Column("mean_solidity", _FRACTION, "Mean ratio of a cell's area to that of its convex hull.", denominator=ITEM),
        Column("mean_shape_index", _RATIO, "Mean ratio of a cell's perimeter to the square root of its area.", denominator=ITEM),
        Column("mean_polygonality", _RATIO, "Mean polygonality: 1 for regular polygons, and less for irregular ones.", denominator=ITEM),
        Column("mean_polygonality_score", "up to 10", "Mean of REShAPE's polygonality score: 10 for regular polygons.", denominator=ITEM),
        Column("alignment", _FRACTION, "Nematic order parameter of the cells' major axes: 1 if parallel, and about 0.9 / √(cell count) if random.", denominator=ITEM),
        Column("mean_orientation_deg", "degrees", "Mean orientation of the cells' major axes. It is unreliable if `alignment` is low."),
        Column("six_sided_fraction", _FRACTION, "Fraction of cells with six neighbours, among those that adjoin no cell-free area.", denominator=ITEM),
        Column("tortuosity", _RATIO, "Total edge length divided by the total distance between the edges' ends.", denominator=LENGTH),
        Column("border_width", LENGTH, "Mean full width at half maximum of the stained borders, including optical blur.", denominator=LENGTH),
        Column("border_intensity", _GREY, "Mean intensity along the graded borders, including breaks.", denominator=LENGTH),
        Column("saturated_fraction", _FRACTION, "Fraction of the border length at the image's maximum grey value, where intensity is underestimated."),
        Column("excluded_fraction", _FRACTION, "Fraction of the image that was excluded: by you, or as NaN, padding, or a flatmount's surround and nerve head."),
        Column("edit_count", _COUNT, "Number of manual corrections that took effect."),
        Column("pixel_height_um", "µm", "Pixel height. Columns in px are in units of the pixel width."),
        Column("file", _TEXT, "Name of the input file."),
        Column("time_point", "number", "Frame number in a movie, from 1."),
        Column("time_s", "seconds", "Time since the movie's first frame, if the file records it."),
    ),
    "cells": (
        *_POSITION_COLUMNS,
        Column("area", AREA, "Area inside the border's centre line."),
        Column("perimeter", LENGTH, "Length of that line."),
        Column("elongation", _RATIO, "Major / minor axis of the ellipse with the same second moments."),
        Column("solidity", _FRACTION, "Area / area of the convex hull."),
        Column("shape_index", _RATIO, "Perimeter / √area: 3.72 for a regular hexagon."),
        Column("neighbours", _COUNT, "Number of adjacent cells, whole or partial."),
        Column("polygonality", _RATIO, "Area / area of the regular polygon with the same perimeter and a side per neighbour."),
        Column("polygonality_score", "up to 10", "REShAPE's score: 10 for that regular polygon."),
        Column("orientation_deg", "degrees", "Direction of the major axis, 0-180, like ImageJ's Angle."),
        Column("intensity", _GREY, "Mean along the graded perimeter."),
        Column("coverage", _FRACTION, "Stained fraction of the graded perimeter."),
        Column("break_count", _COUNT, "Number of breaks in the perimeter."),
        Column("ungraded_fraction", _FRACTION, "Ungraded fraction of the perimeter."),
        Column("continuous_fraction", _FRACTION, "As in the summary, for one cell."),
        Column("punctate_fraction", _FRACTION, "As in the summary, for one cell."),
        Column("perpendicular_fraction", _FRACTION, "As in the summary, for one cell."),
        Column("touches_cell_free", _FLAG, "1 if it adjoins a cell-free area."),
        Column("concave", _FLAG, "1 if its solidity is under 0.9."),
        Column("oversized", _FLAG, "1 if its area is over 2.5 times the geometric mean of its whole neighbours'."),
        Column("frame_weight", _RATIO, "Miles-Lantuéjoul weight: 1 / the probability that a cell of this size lies wholly in the field. Means and fractions of cells use it, since the image boundary cuts large cells more often."),
        Column("confidence", _FRACTION, "Probability that the outline matches one real cell (IoU over 0.5)."),
    ),
    "edges": (
        *_POSITION_COLUMNS,
        Column("junction_a", "id", "The junctions at its ends. Empty where the image boundary or an excluded area cuts it."),
        Column("junction_b", "id", "The junctions at its ends. Empty where the image boundary or an excluded area cuts it."),
        *_ADJACENT_CELL_COLUMNS,
        Column("length", LENGTH, "Length along the centre line."),
        Column("tortuosity", _RATIO, "Length / distance between its ends."),
        Column("width", LENGTH, "Full width at half maximum of its stained part."),
        Column("intensity", _GREY, "Mean along its graded part, including breaks."),
        Column("cytoplasm_intensity", _GREY, "Mean at 0.28 cell diameters from the edge."),
        Column("coverage", _FRACTION, "Stained fraction of its graded length."),
        Column("inferred", _FLAG, "1 if under a quarter is stained, so that its path is inferred."),
        Column("break_count", _COUNT, "Number of breaks."),
        Column("break_length", LENGTH, "Their total length."),
        Column("ungraded_length", LENGTH, "Length that could not be graded."),
        Column("saturated_fraction", _FRACTION, "Fraction of its length at the image's maximum grey value."),
    ),
    "junctions": (
        *_POSITION_COLUMNS,
        Column("degree", _COUNT, "Number of borders that meet."),
        Column("stained", _FLAG, "1 if any of them is stained there. Empty if ungraded."),
        Column("intensity", _GREY, "Intensity at the junction. Empty if ungraded."),
    ),
    "breaks": (
        *_POSITION_COLUMNS,
        Column("length", LENGTH, "Length along the border."),
        Column("edge", "id", "The edge that it lies on."),
        *_ADJACENT_CELL_COLUMNS,
        Column("residual_stain", _RATIO, "Estimated stain in the break, relative to an intact border."),
        Column("confidence", _FRACTION, "Conservative probability that a real border is unstained here. It is 1 for a break that you added."),
    ),
    "lesions": (
        *_POSITION_COLUMNS,
        Column("cell_free", _FLAG, "1 for a cell-free region, 0 for unstained tissue."),
        Column("area", AREA, "Area, less any islands of tissue."),
        Column("cell_equivalents", _RATIO, "Area / area of the image's typical cell."),
        Column("border_loss", _FRACTION, "Border loss within the lesion."),
        Column("touches_frame", _FLAG, "1 if it reaches the image boundary, and so may be larger."),
    ),
    "nuclei": (
        *_POSITION_COLUMNS,
        Column("cell", "id", "The whole cell, if any, that contains its centroid."),
        Column("area", AREA, "Area at half its maximum intensity."),
        Column("elongation", _RATIO, "Major / minor axis."),
        Column("intensity", _GREY, "Mean above the local background."),
    ),
    # Followed by the summary's columns, except those that are defined only for a whole image.
    "zones": (
        Column("zone", _TEXT, "The ring's range of distances, or the drawn zone's name. The summary's measures follow."),
        Column("inner_radius", LENGTH, "The ring's radii. Empty for a drawn zone."),
        Column("outer_radius", LENGTH, "The ring's radii. Empty for a drawn zone."),
    ),
}  # fmt: skip

ROI_KINDS = {
    "cells": "cell",
    "edges": "edge",
    "junctions": "junction",
    "breaks": "break",
    "lesions": "lesion",
    "nuclei": "nucleus",
}
NUCLEUS_COUNT_CLASSES = {
    "anucleate_fraction": "no nucleus, which may be holes",
    "mononucleate_fraction": "one nucleus",
    "binucleate_fraction": "two nuclei",
    "multinucleate_fraction": "three or more nuclei",
}
# The columns that an option adds, keyed by its flag and then by table.
OPTIONAL_COLUMNS: dict[str, dict[str, tuple[Column, ...]]] = {
    "--nuclei-channel": {
        "summary": (
            Column("nucleus_count", _COUNT, "Number of nuclei, including those outside whole cells."),
            Column("nuclei_per_cell", _RATIO, "Mean number of nuclei in a whole cell.", denominator=ITEM),
            *(Column(stem, _FRACTION, f"Fraction of cells with {text}.", denominator=ITEM) for stem, text in NUCLEUS_COUNT_CLASSES.items()),
        ),
        "cells": (
            Column("nucleus_count", _COUNT, "Number of nuclear centroids in the cell."),
            Column("possible_hole", _FLAG, "1 if it has no nucleus, and so may be a hole."),
        ),
    },
    "--centre": dict.fromkeys(
        ("cells", "lesions"),
        (
            Column("distance", LENGTH, "Distance from the centre. A whole flatmount needs no option for this or the next two."),
            Column("angle_deg", "degrees", "Direction from the centre, 0-360."),
        ),
    ),
    "--zones": dict.fromkeys(
        ("cells", "lesions"),
        (Column("zone", _TEXT, "The ring, or the first drawn zone, that contains its centroid."),),
    ),
    "--labels": {
        "cells": (Column("mask_label", "id", "The cell's value in the mask. Empty for a mask of lines or colours."),),
    },
}  # fmt: skip

_CHANNEL_BORDER_COLUMNS = (
    Column("border_loss", _FRACTION, "Unstained fraction of the graded border length in this channel."),
    Column("coverage", _FRACTION, "Fraction of the graded border length that is stained in this channel (probability over 0.5).", denominator=LENGTH),
    Column("intensity", _GREY, "Mean border intensity in this channel, above the adjacent cytoplasm."),
    Column("border_to_cytoplasm", _RATIO, "Ratio of border to adjacent cytoplasmic intensity in this channel. A detector offset biases it towards 1.", denominator=LENGTH),
    Column("tricellular_enrichment", _RATIO, "Ratio of junction to border intensity in this channel. A detector offset biases it towards 1.", denominator=LENGTH),
    Column("ratio", _RATIO, "Ratio of this channel's border intensity to the traced channel's, each above the cytoplasm.", denominator=LENGTH),
    Column("correlation", "-1 to 1", "Pearson's correlation with the traced channel along the border.", denominator=LENGTH),
)  # fmt: skip
# The columns of each secondary channel, without the prefix from `format_channel_prefix`.
CHANNEL_COLUMNS: dict[str, tuple[Column, ...]] = {
    "summary": (
        Column("border_loss", _FRACTION, "Fraction of the cell border length that has lost this channel's stain, with cell-free area counted as lost border.", denominator=AREA),
        Column("stain_loss", _FRACTION, "Part of this channel's border loss within tissue.", denominator=AREA),
        _CHANNEL_BORDER_COLUMNS[1],
        replace(_CHANNEL_BORDER_COLUMNS[2], stem="border_intensity", denominator=LENGTH),
        *_CHANNEL_BORDER_COLUMNS[3:],
        Column("saturated_fraction", _FRACTION, "Fraction of the graded border length at this channel's maximum grey value."),
        Column("shift_x", LENGTH, "Offset from the traced channel, corrected before measuring. It is 0 if the channel shows no borders."),
        Column("shift_y", LENGTH, "Offset from the traced channel, corrected before measuring. It is 0 if the channel shows no borders."),
    ),
    "cells": (
        *_CHANNEL_BORDER_COLUMNS,
        Column("cell_intensity", _GREY, "Mean over the cell, nuclei included. No background is subtracted."),
        Column("nuclear_intensity", _GREY, "Mean where the smoothed `--nuclei-channel` is over halfway from the cell's minimum to its maximum. Empty without a nucleus."),
    ),
    "edges": _CHANNEL_BORDER_COLUMNS,
    "junctions": _CHANNEL_BORDER_COLUMNS[:-1],
}  # fmt: skip
_CHANNEL_PREFIX_PATTERN = re.compile(r"ch([1-9]\d{0,3})_")

POOLED_COLUMNS = tuple(column for column in TABLE_COLUMNS["summary"] if column.denominator)

# The primary measure and its two components come first. These are always shown together.
HEADLINE_MEASURES = (
    "border_loss",
    "stain_loss",
    "cell_free_fraction",
    "ungraded_fraction",
    "break_fraction",
)


def format_channel_prefix(number: int) -> str:
    return f"ch{number}_"


def get_columns(table: str, present: Iterable[str] = ()) -> tuple[Column, ...]:
    """Return the columns of `table` in output order.

    The columns of an option or channel are included if any of them is in `present`. That may mix
    stems and full names, such as the keys of several summaries.
    """
    keys = set(present)

    def is_present(column: Column) -> bool:
        return not keys.isdisjoint((column.stem, *column.names))

    if table == "zones":
        return TABLE_COLUMNS[table] + tuple(filter(is_present, get_columns("summary", keys)))
    groups = [tables.get(table, ()) for tables in OPTIONAL_COLUMNS.values()]
    channels = {int(match[1]) for key in keys if (match := _CHANNEL_PREFIX_PATTERN.match(key))}
    for prefix in map(format_channel_prefix, sorted(channels)):
        columns = CHANNEL_COLUMNS.get(table, ())
        groups.append(tuple(replace(column, stem=prefix + column.stem) for column in columns))
    return TABLE_COLUMNS[table] + tuple(
        column for group in groups if any(map(is_present, group)) for column in group
    )


def get_column_names(table: str, present: Iterable[str] = ()) -> list[str]:
    """Return the header of `table`, for the columns that `get_columns` selects."""
    return [name for column in get_columns(table, present) for name in column.names]


def find_measure(name: str) -> tuple[str, str]:
    """Resolve a `name` such as `edges.coverage` to (table, column), or raise `InputError`.

    A name without a table is looked up in `cells`, and then in `edges`.
    """
    known_names = []
    for table in ("cells", "edges"):
        column = name.removeprefix(f"{table}.")
        # The first two columns are `id` and `roi`.
        if column != "zone" and column in get_column_names(table, [column])[2:]:
            return table, column
        known_names += [f"{table}.{known}" for known in get_column_names(table)[2:]]
    suggestions = [known for known in known_names if name.casefold() in known][:4]
    raise InputError(
        f"There is no measure {name!r}. Give a column of cells.csv or edges.csv, "
        f"such as {' or '.join(suggestions or ['edges.coverage'])}."
    )


def require_column(present: Iterable[str], name: str) -> None:
    """Raise `InputError`, naming the option that adds column `name`, unless it is `present`."""
    if name in present:
        return
    flags = [
        flag
        for flag, tables in OPTIONAL_COLUMNS.items()
        if any(name in column.names for column in tables["cells"])
    ]
    if match := _CHANNEL_PREFIX_PATTERN.match(name):
        flags = [f"--measure-channel {match[1]}"]
    option = f" with {flags[0]}" if flags else ""
    raise InputError(f"This result has no {name}. Analyse the image again{option}.")


def convert_units(
    table: str, values: Mapping[str, Any], pixel_size_um: float | None
) -> dict[str, Any]:
    """Convert `values`, keyed by stem and in pixel units, to the output columns of `table`.

    The values may be scalars or arrays. Metric columns are NaN if `pixel_size_um` is None.
    """
    result = {}
    for column in get_columns(table, values):
        result[column.names[0]] = value = values[column.stem]
        if isinstance(column.unit, Dimension):
            result[column.names[1]] = (
                value * (pixel_size_um or np.nan) ** column.unit.power * column.unit.factor
            )
    return result
