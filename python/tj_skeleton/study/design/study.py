"""A study: its design, its images, and their metrics pooled by experimental unit."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean, median

import numpy as np

from tj_skeleton.measures.columns import HEADLINE_MEASURES
from tj_skeleton.measures.pooling import ImageRatios, Ratio, pool_measures
from tj_skeleton.study.design.events import FrameEvents, pool_events
from tj_skeleton.study.design.model import Design, Factor, Group, Row, Sample, Unit
from tj_skeleton.study.formatting import QUALITY_LABELS, split_channel_prefix

# The components that sum to a metric, and are always reported with it.
METRIC_PARTS = {"border_loss": ("stain_loss", "cell_free_fraction")}
# The metrics that `detection_limit` applies to: border loss, and those derived from the same gaps.
LOSS_METRICS = (
    "border_loss", *METRIC_PARTS["border_loss"], "break_fraction", "coverage", "breaks_per_px",
    "breaks_per_mm", "broken_edge_fraction", "intact_cell_fraction", "unstained_junction_fraction",
)  # fmt: skip
INTERVAL_COLUMNS = ("border_loss_low", "border_loss_high")
MAX_DISPLAYED_FRAMES = 6  # of one movie, as images or as the levels of a dot plot
_SINGLE_GROUP = Factor(name="group", levels=("all",), control="all")

ValuesByGroup = dict[Group, dict[Unit, float]]  # one metric, without the units that lack it


@dataclass(frozen=True, kw_only=True)
class StudyImage:
    """One image, or one zone of an image if zones are a factor."""

    name: str  # "RESULT" or "RESULT/ZONE"; a result name never contains a slash
    unit: Unit
    group: Group
    region: str
    metadata: Row  # the contents of `run.json`
    summary: Row  # undefined values are NaN
    ratios: ImageRatios
    movie: str = ""  # the name of the movie that this is a frame of
    time_point: int = 1
    events: FrameEvents | None = None  # None unless it is a frame of a tracked movie

    @property
    def result_name(self) -> str:
        """The image's subdirectory in the results directory."""
        return self.name.partition("/")[0]

    @property
    def zone(self) -> str:
        return self.name.partition("/")[2]

    @property
    def quality(self) -> str:
        """A key of `QUALITY_LABELS`. A zone has the rating of its whole image."""
        return self.metadata["summary"].get("quality") or ""

    @property
    def quality_rank(self) -> int:
        """0 for the worst rating."""
        return list(QUALITY_LABELS).index(self.quality)

    @property
    def is_unreliable(self) -> bool:
        return self.quality == "unreliable"


@dataclass(frozen=True, kw_only=True)
class Study:
    results_directory: Path
    design: Design
    images: list[StudyImage]
    metrics: list[str]  # the columns that are compared
    primary: str  # one of `metrics`
    exclusions: list[str]  # sentences on the excluded data
    notes: list[str]  # sentences on the assumptions
    time_factor: Factor | None = None  # the factor whose levels are the movies' time points
    track_warnings: Sequence[str] = ()
    event_metrics: Sequence[str] = ()  # also in `metrics`, unless there is a `time_factor`
    before_exclusion: "Study | None" = None  # set if the unreliable images were excluded

    @cached_property
    def samples(self) -> list[Sample]:
        return self.pool_by_unit(self.images)

    @cached_property
    def images_by_result(self) -> dict[str, list[StudyImage]]:
        """By result name: the whole image, or one entry for each of its zones."""
        images = defaultdict(list)
        for image in self.images:
            images[image.result_name].append(image)
        return dict(images)

    @cached_property
    def movies(self) -> dict[str, list[StudyImage]]:
        """The frames of each movie, by its name."""
        frames = defaultdict(list)
        for image in self.images:
            if image.movie:
                frames[image.movie].append(image)
        return dict(frames)

    @cached_property
    def images_by_group(self) -> dict[Group, list[StudyImage]]:
        """Of the groups that have images, in the order of `design.groups`."""
        images = defaultdict(list)
        for image in self.images:
            images[image.group].append(image)
        return {group: images[group] for group in self.design.groups if group in images}

    @property
    def unreliable_results(self) -> list[str]:
        return [name for name, images in self.images_by_result.items() if images[0].is_unreliable]

    @cached_property
    def detection_limits(self) -> dict[Group, float]:
        """The result of `compute_detection_limit` for each group that has one."""
        limits = {g: compute_detection_limit(images) for g, images in self.images_by_group.items()}
        return {group: limit for group, limit in limits.items() if math.isfinite(limit)}

    @cached_property
    def undetected_groups(self) -> dict[Group, float]:
        """The detection limit of each group whose mean border loss is below it."""
        losses = group_values(self.samples, "border_loss")
        return {
            group: limit
            for group, limit in self.detection_limits.items()
            if losses[group] and fmean(losses[group].values()) < limit
        }

    @property
    def is_loss_undetected(self) -> bool:
        return len(self.undetected_groups) == len(self.groups)

    @property
    def has_times(self) -> bool:
        return all(math.isfinite(image.summary["time_s"]) for image in self.images if image.movie)

    @property
    def has_long_time_factor(self) -> bool:
        return bool(self.time_factor and len(self.time_factor.levels) > MAX_DISPLAYED_FRAMES)

    @cached_property
    def without_time_factor(self) -> "Study":
        """The study of whole movies, in which each unit's time points are pooled."""
        if not self.time_factor:
            return self
        factors = tuple(factor for factor in self.design.factors if factor != self.time_factor)
        return replace(
            self,
            design=replace(self.design, factors=factors or (_SINGLE_GROUP,)),
            images=list(map(self.remove_time_level, self.images)),
            metrics=[*self.metrics, *self.event_metrics],
            time_factor=None,
        )

    @property
    def summarized(self) -> "Study":
        """The study for displays that have an item for each group, without a long time factor."""
        return self.without_time_factor if self.has_long_time_factor else self

    @cached_property
    def displayed_results(self) -> dict[str, int]:
        """The gallery index by result name. A long movie is shown by evenly spaced frames, and its worst."""
        selected = set()
        for frames in group_by_field(self.without_time_factor.images):
            frames.sort(key=lambda image: image.time_point)
            indices = np.linspace(0, len(frames) - 1, MAX_DISPLAYED_FRAMES).round().astype(int)
            selected |= {frames[index].result_name for index in indices}
            selected.add(min(frames, key=lambda image: image.quality_rank).result_name)
        names = [name for name in self.images_by_result if name in selected]
        return {name: index for index, name in enumerate(names)}

    @property
    def groups(self) -> list[Group]:
        """The groups that have images."""
        return list(self.images_by_group)

    @property
    def primary_values(self) -> ValuesByGroup:
        return group_values(self.samples, self.primary)

    @property
    def parts(self) -> list[str]:
        """The metrics that sum to the primary metric."""
        return [metric for metric in METRIC_PARTS.get(self.primary, ()) if metric in self.metrics]

    @property
    def headline_metrics(self) -> list[str]:
        """The primary metric, its parts, and the secondary metrics that are always displayed."""
        losses = [
            name for name in self.metrics if split_channel_prefix(name)[1] == HEADLINE_MEASURES[0]
        ]
        candidates = dict.fromkeys([self.primary, *self.parts, *HEADLINE_MEASURES, *losses])
        return [metric for metric in candidates if metric in self.metrics]

    @property
    def other_metrics(self) -> list[str]:
        """The remaining metrics, except those that are undefined in every sample."""
        headline_metrics = self.headline_metrics
        return [
            metric
            for metric in self.metrics
            if metric not in (*headline_metrics, *self.event_metrics)
            and any(math.isfinite(sample.values[metric]) for sample in self.samples)
        ]

    def exclude_unreliable(self) -> "Study":
        """Return the study without its unreliable images, and without levels that are then empty."""
        images, factors = [image for image in self.images if not image.is_unreliable], {}
        for index, factor in enumerate(self.design.factors):
            kept_levels = {factor.control, *(image.group[index] for image in images)}
            levels = tuple(level for level in factor.levels if level in kept_levels)
            factors[factor] = replace(factor, levels=levels)
        return replace(
            self,
            design=replace(self.design, factors=tuple(factors.values())),
            images=images,
            time_factor=self.time_factor and factors[self.time_factor],
            before_exclusion=self,
        )

    def remove_time_level(self, image: StudyImage) -> StudyImage:
        """Return `image` with its group in `without_time_factor`."""
        levels = zip(self.design.factors, image.group, strict=True)
        group = tuple(level for factor, level in levels if factor != self.time_factor)
        return replace(image, group=group or _SINGLE_GROUP.levels)

    def pool_images(self, images: Sequence[StudyImage]) -> dict[str, float]:
        """Return each metric over `images`. A primary metric that is not a ratio is averaged."""
        values = pool_measures(image.ratios for image in images)
        if self.event_metrics:
            values |= pool_events([image.events for image in images if image.events])
        if self.primary not in values:
            primary_values = np.array([image.summary[self.primary] for image in images], float)
            values[self.primary] = Ratio.from_mean(primary_values).value
        return values

    def pool_by_unit(self, images: Iterable[StudyImage]) -> list[Sample]:
        """Return one sample for each unit in each group, in the order of `design.groups`."""
        grouped: dict[Group, dict[Unit, list[StudyImage]]] = {
            group: defaultdict(list) for group in self.design.groups
        }
        for image in images:
            grouped[image.group][image.unit].append(image)
        return [
            Sample(unit, group, self.pool_images(unit_images), [i.name for i in unit_images])
            for group, images_by_unit in grouped.items()
            for unit, unit_images in images_by_unit.items()
        ]


def compute_detection_limit(images: Iterable[StudyImage]) -> float:
    """Return the median limit of the `images` that have a border loss, or NaN if one has no limit.

    It does not fall with the number of images, because their errors are largely systematic. A mean
    would let one poor image conceal the loss in the others.
    """
    limits = [
        image.summary.get("detection_limit", math.nan)
        for image in images
        if math.isfinite(image.summary["border_loss"])
    ]
    return median(limits) if limits and not any(map(math.isnan, limits)) else math.nan


def pool_quality(images: Sequence[StudyImage]) -> Row:
    """Return the quality columns of a unit's row.

    The interval's limits are pooled with the weights of `border_loss`, which assumes that the
    images' errors are fully correlated.
    """

    def pool_column(column: str) -> float:
        terms = (
            replace(
                i.ratios, by_stem={"border_loss": Ratio(i.summary.get(column, math.nan) * w, w)}
            )
            for i in images
            if (w := i.ratios.by_stem.get("border_loss", Ratio(0, 0)).denominator)
        )
        return pool_measures(terms)["border_loss"]

    return {column: pool_column(column) for column in INTERVAL_COLUMNS} | {
        "detection_limit": compute_detection_limit(images),
        "quality": min(images, key=lambda image: image.quality_rank).quality,
        "unreliable_image_count": sum(image.is_unreliable for image in images),
    }


def group_by_field(images: Iterable[StudyImage]) -> list[list[StudyImage]]:
    """Return a list for each field of view in each group: one image, or the frames of a movie."""
    fields = defaultdict(list)
    for image in images:
        fields[image.movie, "" if image.movie else image.name, image.group].append(image)
    return list(fields.values())


def group_values(samples: Iterable[Sample], metric: str) -> ValuesByGroup:
    """Return the finite values of `metric`. A group that has none maps to an empty dictionary."""
    values: ValuesByGroup = {}
    for sample in samples:
        values_by_unit = values.setdefault(sample.group, {})
        if math.isfinite(value := sample.values.get(metric, math.nan)):
            values_by_unit[sample.unit] = value
    return values
