"""The combined cell table of a study, and the distribution of cell areas."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tj_skeleton.geometry.arrays import Array
from tj_skeleton.io.spreadsheets import escape_formula
from tj_skeleton.measures.columns import get_column_names
from tj_skeleton.study.design.model import Design, Row, Sample
from tj_skeleton.study.design.sample_sheet import ZONE
from tj_skeleton.study.design.study import Study, StudyImage

_BIN_COUNT, _RANGE_PERCENTILE = 30, 99.5  # the bins span this percentile; one overflow bin follows


@dataclass(frozen=True)
class AreaDistribution:
    column: str  # of `cells.csv`
    bin_edges: Array  # the last bin also counts every larger cell
    histograms: list[tuple[Sample, Array]]  # the fraction of each sample's cells in each bin
    unreadable_images: list[str]  # their `cells.csv` is missing or corrupt

    def generate_rows(self, design: Design) -> Iterator[Row]:
        """Yield the rows of `cell_areas.csv`."""
        lower_edges = self.bin_edges[:-1].tolist()
        upper_edges = [*lower_edges[1:], np.nan]
        for sample, fractions in self.histograms:
            labels = design.get_labels(sample.unit, sample.group)
            for low, high, fraction in zip(
                lower_edges, upper_edges, fractions.tolist(), strict=True
            ):
                yield labels | {
                    f"from_{self.column}": low,
                    f"to_{self.column}": high,
                    "share": fraction,
                }


def write_cell_table(path: Path, study: Study) -> None:
    """Concatenate every image's `cells.csv`, prefixed with the image's labels.

    One image is in memory at a time, and its numbers are copied as text.
    """
    headers = (_read_cell_table(study, image, nrows=0) for image in study.images)
    stored_columns = [str(name) for header in headers if header is not None for name in header]
    cell_columns = list(dict.fromkeys(stored_columns or get_column_names("cells")))
    if study.images[0].zone and ZONE in cell_columns:
        cell_columns.remove(ZONE)
    label_columns = list(dict.fromkeys(["image", *study.design.columns]))
    header = label_columns + [f"cell_{c}" if c in label_columns else c for c in cell_columns]
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        pd.DataFrame(columns=header).to_csv(file, index=False, lineterminator="\n")
        for image in study.images:
            if (cells := _read_cell_table(study, image, dtype=object, na_filter=False)) is None:
                continue
            labels = study.design.get_labels(image.unit, image.group) | {"image": image.result_name}
            prefix = pd.DataFrame(
                {c: escape_formula(labels[c]) for c in label_columns}, cells.index
            )
            table = pd.concat([prefix, cells.reindex(columns=cell_columns)], axis=1)
            table.to_csv(file, header=False, index=False, lineterminator="\n")


def compute_area_distribution(study: Study) -> AreaDistribution:
    """Weight cells by `frame_weight`, because large cells are more often cut by the image boundary."""
    column = "area_um2" if any(image.ratios.pixel_size_um for image in study.images) else "area_px2"
    columns = [column, "frame_weight"]
    cells_by_image, no_cells = {}, np.empty((0, 2))
    for image in study.images:
        cells = _read_cell_table(
            study,
            image,
            usecols=[*columns, ZONE] if image.zone else columns,
            dtype=dict.fromkeys(columns, float) | {ZONE: str},
        )
        if cells is not None:
            cells_by_image[image.name] = cells[columns].dropna().to_numpy()
    all_areas = np.concatenate([no_cells, *cells_by_image.values()])[:, 0]
    max_area = np.percentile(all_areas, _RANGE_PERCENTILE) if len(all_areas) else 1
    bin_edges = float(f"{max_area / _BIN_COUNT:.2g}") * np.arange(_BIN_COUNT + 2)
    histograms = []
    for sample in study.samples:
        areas, weights = np.concatenate(
            [cells_by_image.get(n, no_cells) for n in sample.image_names]
        ).T
        if len(areas):
            counts = np.histogram(areas.clip(max=bin_edges[-1]), bin_edges, weights=weights)[0]
            histograms.append((sample, counts / counts.sum()))
    unreadable_images = [image.name for image in study.images if image.name not in cells_by_image]
    return AreaDistribution(column, bin_edges, histograms, unreadable_images)


def _read_cell_table(study: Study, image: StudyImage, **csv_options: Any) -> pd.DataFrame | None:
    """Return the cells of `image`, or None if its `cells.csv` is missing or corrupt."""
    path = study.results_directory / image.result_name / "cells.csv"
    try:
        cells: pd.DataFrame = pd.read_csv(path, **csv_options)
    except (OSError, ValueError):
        return None
    if image.zone and ZONE in cells:
        cells = cells[cells[ZONE] == escape_formula(image.zone)]
    return cells if "frame_weight" in cells else None
