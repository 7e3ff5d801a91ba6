"""`pseudo-label`: the paper's weak supervision, from raw images to a labelled directory."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from roifile import ROI_TYPE

from tj_skeleton.annotation.confidence_mask import compute_confidence_mask
from tj_skeleton.annotation.skeleton_refinement import SkeletonRefinement
from tj_skeleton.annotation.writer import write_labelled_image, write_labels
from tj_skeleton.errors import InputError
from tj_skeleton.evaluation.labels import Labels
from tj_skeleton.geometry.arrays import Mask
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.io.atomic import replace_atomically
from tj_skeleton.io.image_files import open_image_sources
from tj_skeleton.io.image_source import ImageSource
from tj_skeleton.io.label_suffixes import BREAKS_SUFFIX, JUNCTIONS_SUFFIX, SKELETON_SUFFIX
from tj_skeleton.io.plane_sets import PlaneSet
from tj_skeleton.io.source_metadata import SourceMetadata, make_directory_name
from tj_skeleton.output.palette import COLOURS
from tj_skeleton.output.roi_format import NamedRoi, encode_rois, write_roi_set
from tj_skeleton.output.rois import encode_result_rois
from tj_skeleton.pipeline import analyze_scan
from tj_skeleton.result import InMemoryResult
from tj_skeleton.settings import Settings


def compute_pseudo_labels(
    source: ImageSource, metadata: SourceMetadata, settings: Settings, *, from_model: bool = False
) -> tuple[InMemoryResult, Labels]:
    """Trace `source` by skeleton refinement, or with the network if `from_model`, and derive labels."""
    result = analyze_scan(
        source, settings, metadata, model=None if from_model else SkeletonRefinement()
    )
    return result, Labels(result.skeleton, result.graph.junctions, compute_confidence_mask(result))


def write_pseudo_labels(
    path: Path,
    metadata: SourceMetadata,
    output_directory: Path,
    settings: Settings,
    plane_set: PlaneSet | None = None,
    *,
    from_model: bool,
) -> list[dict[str, Any]]:
    """Label each field of view in the file at `path`, and return a summary row for each.

    Existing labels are kept, since the user may have corrected them.
    """
    rows: list[dict[str, Any]] = []
    with (plane_set.open_sources if plane_set else open_image_sources)(
        path, settings.axes
    ) as sources:
        for source in sources:
            name = make_directory_name(metadata.name, source.label)
            result, labels = compute_pseudo_labels(
                source, metadata, settings, from_model=from_model
            )
            if not len(result.cells):
                raise InputError("No cells were found. Give --cell-diameter, or add --from-model.")
            write_labelled_image(
                output_directory, name, result.projection, result.pixel_size_um, path
            )
            row = {
                "image": name,
                "cells": None,
                "sure_share": None,
                "labels": "already there, kept",
            }
            if any(
                (output_directory / (name + suffix)).exists()
                for suffix in (SKELETON_SUFFIX, JUNCTIONS_SUFFIX, BREAKS_SUFFIX)
            ):
                rows.append(row)
                continue
            with replace_atomically(output_directory / f"{name}.rois.zip") as temporary_path:
                write_roi_set(
                    temporary_path,
                    [*encode_result_rois(result, ["edge"]), *_encode_valid_mask(labels.valid)],
                )
            write_labels(output_directory, name, labels)
            counts = {"cells": len(result.cells), "sure_share": float(labels.valid.mean())}
            rows.append(row | counts | {"labels": "written"})
    return rows


def _encode_valid_mask(valid: Mask) -> list[NamedRoi]:
    """Encode `valid` as area ROIs named `valid` and `exclude`, which `import-rois` reads."""
    # Contours run through pixel centres, so they are taken on a doubled grid to enclose whole pixels.
    doubled = cv2.resize(valid.view(np.uint8), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return []
    rois: list[NamedRoi] = []
    for name, is_hole, colour in (("valid", False, "cell"), ("exclude", True, "ungraded")):
        polygons = [
            (contour[:, 0, ::-1] + 0.5) / 2
            for contour, links in zip(contours, hierarchy[0], strict=True)
            if (links[3] >= 0) == is_hole
        ]
        rois += encode_rois(name, ROI_TYPE.POLYGON, Paths.from_lines(polygons), COLOURS[colour])
    return rois
