"""Time courses: each unit's value at each time, and the mean of each group's units."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tj_skeleton.geometry.arrays import Array
from tj_skeleton.study.design.model import Row, Sample
from tj_skeleton.study.design.study import Study, StudyImage, group_values
from tj_skeleton.study.statistics.hypothesis_tests import compute_mean_interval


@dataclass(frozen=True, kw_only=True)
class TimeCourses:
    study: Study  # without time as a factor
    column: str  # "time_s", or "frame" unless every movie has times
    samples_by_time: dict[float, list[Sample]]  # in ascending order

    def generate_mean_rows(self, metrics: Sequence[str]) -> Iterator[Row]:
        """Yield the rows of `time_courses.csv`. An interval is pointwise, and over the units."""
        factor_names = [factor.name for factor in self.study.design.factors]
        for metric in metrics:
            for time, samples in self.samples_by_time.items():
                for group, by_unit in group_values(samples, metric).items():
                    mean, low, high = compute_mean_interval(by_unit.values(), metric)
                    yield (
                        {"metric": metric, **dict(zip(factor_names, group, strict=True))}
                        | {self.column: time, "n": len(by_unit)}
                        | {"mean": mean, "ci_low": low, "ci_high": high}
                    )


def compute_time_courses(study: Study) -> TimeCourses | None:
    """Pool each unit's frames at common times, or return None if `study` has no movie.

    The times are those of the longest movie. Each movie contributes its nearest frame, so movies
    with different frame intervals are aligned by time. None is extrapolated.
    """
    if not study.movies:
        return None
    column = "time_s" if study.has_times else "frame"
    timelines = [_build_timeline(images, column) for images in study.movies.values()]
    grid = max((times for times, _ in timelines), key=lambda times: (np.ptp(times), len(times)))
    images_by_index: dict[int, list[StudyImage]] = defaultdict(list)
    for images, (times, numbers) in zip(study.movies.values(), timelines, strict=True):
        intervals = np.gradient(times, numbers) if len(times) > 1 else np.zeros(1)
        by_number = defaultdict(list)  # a frame has an image for each zone
        for image in images:
            by_number[image.time_point].append(image)
        for index, time in enumerate(grid):
            nearest = np.abs(times - time).argmin()
            if abs(times[nearest] - time) <= intervals[nearest] / 2:
                images_by_index[index] += by_number[numbers[nearest]]
    overall = study.without_time_factor
    samples_by_time = {
        time: overall.pool_by_unit(map(study.remove_time_level, images_by_index[index]))
        for index, time in enumerate(grid.tolist())
    }
    return TimeCourses(study=overall, column=column, samples_by_time=samples_by_time)


def _build_timeline(images: Sequence[StudyImage], column: str) -> tuple[Array, Array]:
    """Return the (N,) values of `column` and the (N,) frame numbers of one movie, in order."""
    times = {
        i.time_point: i.summary[column] if column == "time_s" else i.time_point for i in images
    }
    numbers = sorted(times)
    return np.array([times[number] for number in numbers]), np.array(numbers)
