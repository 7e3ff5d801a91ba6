"""The result of analysing one field of view: its tables, images, shapes and warnings."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tj_skeleton.flatmount.detection import FlatmountGeometry
from tj_skeleton.geometry.arrays import Image, LabelImage, Mask, Shape, rescale_points
from tj_skeleton.geometry.graph import Graph
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.geometry.raster import draw_skeleton, extract_outlines, fill_outlines
from tj_skeleton.geometry.windows import Window
from tj_skeleton.grading.grading import Grading
from tj_skeleton.io.banded_image import BandedImage
from tj_skeleton.io.image_source import PixelSize, compute_band_height
from tj_skeleton.io.source_metadata import SourceMetadata, parse_time_point
from tj_skeleton.measures.columns import (
    ROI_KINDS,
    convert_units,
    format_channel_prefix,
    get_column_names,
    get_columns,
)
from tj_skeleton.measures.measure import Measures
from tj_skeleton.measures.pooling import ImageRatios
from tj_skeleton.measures.quality import MAX_UNGRADED_FRACTION, assess_quality
from tj_skeleton.measures.regions import REGION_KINDS, label_regions
from tj_skeleton.measures.tables import Table
from tj_skeleton.preprocessing.stack import SecondaryChannel
from tj_skeleton.settings import Settings
from tj_skeleton.tracing.edits import EDIT_KINDS, Edits
from tj_skeleton.tracing.nuclei import Nuclei

if TYPE_CHECKING:
    import pandas as pd

# A result has a warning if a fraction exceeds its limit.
_MAX_SATURATED_FRACTION, _MAX_BORDER_LOSS = 0.01, 0.99
_MAX_ASSUMED_FRACTION = 0.01  # of the image: empty space that may be background or loss
_MAX_LOSS_FOR_OTHER_CHANNELS = 0.2  # the traced channel's border loss


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class AnalysisMetadata:
    """How the image was read and predicted. Channels count from 1."""

    model_sha256: str
    device: str  # where the network ran
    pixel_size_um: PixelSize | None  # height and width
    channel: int  # the traced one
    slices: int  # the number that were projected
    time_s: float | None
    is_tracked: bool  # a frame of a movie that is tracked
    assumptions: tuple[str, ...]  # warnings from reading the file
    padded_fraction: float
    channel_names: Mapping[int, str]  # of all channels that were used
    measured_channels: tuple[int, ...]
    nuclei_channel: int | None
    mask_sha256: str | None  # of the label mask

    def get_metadata_fields(self) -> dict[str, Any]:
        """Return the fields of this base class by name."""
        return {field.name: getattr(self, field.name) for field in fields(AnalysisMetadata)}


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class BaseResult(AnalysisMetadata, ABC):
    """What the writers need, whether the image was one block or was merged from several."""

    origin: SourceMetadata
    settings: Settings
    cell_diameter_px: float | None
    measures: Measures
    flatmount: FlatmountGeometry
    zones_sha256: str | None  # of the file that `settings.zones` names
    applied_edits: frozenset[int]  # the indices of the edits that changed something

    @property
    @abstractmethod
    def shape(self) -> Shape:
        """The height and width of the input image."""

    @property
    @abstractmethod
    def edits(self) -> Edits | None: ...

    @abstractmethod
    def get_channel_bands(self, channel: int) -> BandedImage:
        """Return the projection of `channel`, which counts from 1."""

    @abstractmethod
    def get_skeleton_bands(self) -> BandedImage:
        """Return the uint8 image that is 255 on the skeleton."""

    @abstractmethod
    def get_label_bands(self) -> BandedImage:
        """Return the image of cell ids."""

    @abstractmethod
    def _get_region_class_bands(self) -> BandedImage:
        """Return `Graph.region_classes` for each pixel of the input image."""

    def get_class_bands(self) -> BandedImage:
        """Return the uint8 image of the classes in `measures.areas`, such as `TISSUE_CLASS`."""

        def iterate_bands() -> Iterator[Image]:
            row_count, width = compute_band_height(self.shape[1]), self.shape[1]
            for index, band in enumerate(self._get_region_class_bands().iter_strips(row_count)):
                window = Window(index * row_count, 0, index * row_count + len(band), width)
                yield self.measures.area_maps.classify_pixels(band, window, self.shape)

        return BandedImage(self.shape, np.dtype(np.uint8), iterate_bands)

    @abstractmethod
    def compute_lengths_by_threshold(self) -> dict[float, tuple[float, float]]:
        """Return the break length and graded length, in pixels, for several break thresholds."""

    def get_shapes(self, kind: str) -> Paths:
        """Return the ROIs of `kind` as (y, x) in input pixels. Outlines are not closed."""
        if kind in ("lesion", *REGION_KINDS):
            return self._region_outlines[kind]
        lines = self.flatmount.get_overlay_paths([zone.name for zone in self.measures.zones])
        return lines.with_points(rescale_points(lines.points, self.flatmount.shape, self.shape))

    def count_shapes(self, kind: str) -> int:
        return len(self.get_shapes(kind))

    @cached_property
    def region_labels(self) -> dict[str, LabelImage]:
        """The ROI numbers on the loss grid, for "lesion" and each of `REGION_KINDS`."""
        labels = {kind: label_regions(self.measures.area_maps, kind) for kind in REGION_KINDS}
        return labels | {"lesion": self.measures.lesions.labels}

    @cached_property
    def _region_outlines(self) -> dict[str, Paths]:
        items = self.region_labels.items()
        return {kind: extract_outlines(labels, self.shape) for kind, labels in items}

    def iterate_table_parts(self) -> Iterator[dict[str, Table]]:
        """Yield the formatted tables by name. A table's rows may span several parts, in order."""
        yield {name: self.format_table(name, table) for name, table in self.measures.tables.items()}

    @property
    def centre_xy(self) -> tuple[float, float] | None:
        """A flatmount's centre, or the one that was given, in input pixels."""
        if self.flatmount.centre is None:
            return None
        y, x = rescale_points(self.flatmount.centre, self.flatmount.shape, self.shape).tolist()
        return x, y

    @property
    def zones(self) -> "pd.DataFrame":
        """A row for each ring or drawn zone. It has none unless the image has zones."""
        return self._build_dataframe("zones")

    @cached_property
    def summary(self) -> dict[str, Any]:
        height, width = self.pixel_size_um or (np.nan, np.nan)
        values = (
            self.measures.summary
            | assess_quality(self.measures.sums)
            | {
                "image": self.origin.name,
                "file": self.origin.path.name if self.origin.path else "",
                "time_point": parse_time_point(self.origin.label) or np.nan,
                "time_s": np.nan if self.time_s is None else self.time_s,
                "pixel_size_um": width,
                "pixel_height_um": height,
                "edit_count": len(self.applied_edits),
            }
        )
        summary = convert_units("summary", values, width)
        return {
            name: value if isinstance(value, str) else np.asarray(value).item()
            for name, value in summary.items()
        }

    @property
    def ratios(self) -> ImageRatios:
        """The numerators and denominators behind `summary`, for `pool_measures`."""
        return ImageRatios(self.measures.ratios, self.pixel_size_um and self.pixel_size_um[1])

    @property
    def notices(self) -> list[str]:
        """Warnings that affect the interpretation of the numbers."""
        summary, notices = self.summary, [*self.assumptions, *self.flatmount.warnings]
        if summary["border_loss"] > _MAX_BORDER_LOSS:
            notices.append(
                "No tissue with stained borders was found, which counts as total loss. "
                "If that is wrong, check the channel and the acquisition, or give the cell diameter."
            )
        elif self.pixel_size_um is None:
            notices.append("The pixel size is unknown, so the µm columns are empty.")
        if self.padded_fraction:
            notices.append(
                f"{self.padded_fraction:.0%} of the image is plain black or white, "
                "and was left out as padding."
            )
        if summary["saturated_fraction"] > _MAX_SATURATED_FRACTION:
            notices.append(
                f"{summary['saturated_fraction']:.0%} of the border is saturated, so intensities read low."
            )
        if summary["ungraded_fraction"] > MAX_UNGRADED_FRACTION:
            notices.append(f"{summary['ungraded_fraction']:.0%} of the image could not be graded.")
        notices += self._generate_empty_space_notices()
        notices += self._generate_channel_notices()
        for number, (index, edit) in enumerate(self.edits.corrections if self.edits else (), 1):
            if index not in self.applied_edits:
                y, x = edit.drawn_shape.points[0]
                notices.append(
                    f"Correction {number} ({edit.kind} at x={x:.0f}, y={y:.0f}) changed nothing, "
                    f"and is not counted. Within the analysed area, it needs {EDIT_KINDS[edit.kind]}."
                )
        return notices

    def _generate_empty_space_notices(self) -> Iterator[str]:
        if self.settings.empty_space != "auto":
            return
        if (fraction := self.summary["background_fraction"]) > _MAX_ASSUMED_FRACTION:
            yield (
                f"{fraction:.0%} of the image lies outside the specimen or in tears from its edge, and "
                "was taken as background. If it is a wound, give --empty-space loss."
            )
        wound_px2 = self.measures.area_maps.open_wound_px2
        if (fraction := wound_px2 / math.prod(self.flatmount.shape)) > _MAX_ASSUMED_FRACTION:
            yield (
                f"{fraction:.0%} of the image is empty space with tissue on both sides, and was taken "
                "as a wound. If it lies outside the specimen, give --empty-space background."
            )

    def _generate_channel_notices(self) -> Iterator[str]:
        summary = self.summary
        if self.measured_channels and summary["border_loss"] > _MAX_LOSS_FOR_OTHER_CHANNELS:
            yield (
                f"The traced channel has lost {summary['border_loss']:.0%} of its border. Other channels "
                "are measured only along what was traced, and count as lost in cell-free regions. "
                "If one of them is better preserved, trace that one with --channel."
            )
        for channel in self.measured_channels:
            prefix = format_channel_prefix(channel)
            if (fraction := summary[f"{prefix}saturated_fraction"]) > _MAX_SATURATED_FRACTION:
                yield (
                    f"{fraction:.0%} of the border is saturated in channel {channel}, "
                    "so its intensities read low."
                )
            if summary[f"{prefix}coverage"] < 1 - _MAX_BORDER_LOSS:
                yield (
                    f"Channel {channel} shows no stain along the borders, which counts as "
                    "total loss. If that is wrong, check its exposure and that the channels line up."
                )
        if self.nuclei_channel and np.isnan(summary["nucleus_count"]):
            yield (
                f"Channel {self.nuclei_channel} is too dim to count nuclei, or shows something "
                "else, so the nuclei's columns are empty. Check --nuclei-channel and the exposure."
            )

    def format_table(self, name: str, table: Table) -> Table:
        """Return `table`, one of `measures.tables`, with the public column names and units."""
        if kind := ROI_KINDS.get(name):
            table = table | {"roi": np.array([f"{kind}-{i}" for i in table["id"].tolist()], object)}
        columns = convert_units(name, table, self.pixel_size_um and self.pixel_size_um[1])
        # Measures are taken on square pixels, and positions are reported in input pixels.
        row_count, square_row_count = self.shape[0], self.flatmount.shape[0]
        if row_count != square_row_count and self.pixel_size_um and kind:
            columns["y_px"] = (columns["y_px"] + 0.5) * row_count / square_row_count - 0.5
            columns["y_um"] = columns["y_px"] * self.pixel_size_um[0]
        return columns

    def _build_dataframe(self, name: str) -> "pd.DataFrame":
        import pandas as pd  # the import would add a quarter to the run time of a command

        if name not in self.measures.tables:
            return pd.DataFrame(columns=get_column_names(name))
        columns: dict[str, Any] = self.format_table(name, self.measures.tables[name])
        for column in get_columns(name, columns):
            if column.unit == "id":
                values = columns[column.stem]
                columns[column.stem] = pd.arrays.IntegerArray(
                    np.nan_to_num(values).astype(np.int64), np.isnan(values)
                )
        return pd.DataFrame(columns)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class InMemoryResult(BaseResult):
    """One image's network and measures. Tables are DataFrames; `summary` is a dict.

    An undefined value is NaN. The two images, `skeleton` and `labels`, are drawn on first use.
    """

    projection: Image
    grading: Grading
    others: tuple[SecondaryChannel, ...] = ()  # the measured channels
    nuclear: SecondaryChannel | None = None
    detected_nuclei: Nuclei | None = None

    def __repr__(self) -> str:
        return f"<Result {self.origin.name!r}: {len(self.cells)} cells, {len(self.breaks)} breaks>"

    @property
    def shape(self) -> Shape:
        return self.projection.shape

    @property
    def edits(self) -> Edits | None:
        return self.grading.edits

    @cached_property
    def graph(self) -> Graph:
        return self.grading.graph.rescale_to(self.projection.shape)

    @cached_property
    def cells(self) -> "pd.DataFrame":
        return self._build_dataframe("cells")

    @cached_property
    def edges(self) -> "pd.DataFrame":
        return self._build_dataframe("edges")

    @cached_property
    def junctions(self) -> "pd.DataFrame":
        return self._build_dataframe("junctions")

    @cached_property
    def breaks(self) -> "pd.DataFrame":
        return self._build_dataframe("breaks")

    @cached_property
    def lesions(self) -> "pd.DataFrame":
        return self._build_dataframe("lesions")

    @cached_property
    def nuclei(self) -> "pd.DataFrame":
        """It has no rows without `nuclei_channel`."""
        return self._build_dataframe("nuclei")

    @property
    def tables(self) -> dict[str, "pd.DataFrame"]:
        """All tables by name, with "nuclei" and "zones" only if they were measured."""
        return {name: getattr(self, name) for name in self.measures.tables}

    @cached_property
    def skeleton(self) -> Mask:
        """A boolean image of the whole network, breaks included, one pixel wide."""
        return draw_skeleton(self.graph.paths, self.graph.shape)

    @cached_property
    def labels(self) -> LabelImage:
        """An image of the cells' ids, with 0 on the skeleton and outside whole cells."""
        labels = fill_outlines(self.graph.outlines, self.graph.shape)
        np.copyto(labels, 0, where=self.skeleton)
        return labels

    @cached_property
    def break_paths(self) -> Paths:
        return self.graph.paths.extract_runs(self.grading.grades.broken)[0]

    @cached_property
    def gap_paths(self) -> Paths:
        """The gaps that count in `border_loss`, but are too short to be breaks."""
        return self.graph.paths.extract_runs(self.grading.grades.select_short_gaps(self.graph))[0]

    @cached_property
    def inferred_paths(self) -> Paths:
        """The edges with too little stain to have been observed directly."""
        return self.graph.paths.select_paths(self.measures.tables["edges"]["inferred"] > 0)

    @cached_property
    def ungraded_paths(self) -> Paths:
        return self.graph.paths.extract_runs(self.grading.grades.ungraded)[0]

    @property
    def nucleus_outlines(self) -> Paths:
        outlines = self.detected_nuclei.outlines if self.detected_nuclei else Paths.from_lines([])
        shapes = self.grading.graph.shape, self.projection.shape
        return outlines.with_points(rescale_points(outlines.points, *shapes))

    def get_shapes(self, kind: str) -> Paths:
        match kind:
            case "cell":
                return self.graph.outlines.open_rings()
            case "edge":
                return self.graph.paths
            case "junction":
                return Paths.from_points(self.graph.junctions)
            case "break":
                return self.break_paths
            case "gap":
                return self.gap_paths
            case "ungraded":
                return self.ungraded_paths
            case "inferred":
                return self.inferred_paths
            case "nucleus":
                return self.nucleus_outlines
        return super().get_shapes(kind)

    def get_channel_bands(self, channel: int) -> BandedImage:
        others = {other.number: other for other in (*self.others, self.nuclear) if other}
        return BandedImage.from_array(others.get(channel, self).projection)

    def get_skeleton_bands(self) -> BandedImage:
        return BandedImage.from_array(self.skeleton.view(np.uint8) * np.uint8(255))

    def _get_region_class_bands(self) -> BandedImage:
        window = Window.from_shape(self.shape)
        return BandedImage.from_array(
            window.upsample_nearest(self.graph.region_classes, self.shape)
        )

    def get_label_bands(self) -> BandedImage:
        dtype = select_label_dtype(len(self.graph.outlines))
        return BandedImage.from_array(self.labels.astype(dtype))

    def compute_lengths_by_threshold(self) -> dict[float, tuple[float, float]]:
        return self.grading.compute_lengths_by_threshold()


def select_label_dtype(cell_count: int) -> type:
    """Return the smallest type that holds `cell_count` labels, and that ImageJ opens."""
    return np.uint16 if cell_count < 2**16 else np.float32
