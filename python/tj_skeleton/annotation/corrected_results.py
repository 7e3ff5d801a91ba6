"""`export-labels`: convert saved results with their corrections to a labelled directory."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import cv2
import tifffile

from tj_skeleton.annotation.confidence_mask import compute_line_margin
from tj_skeleton.annotation.writer import write_labelled_image, write_labels
from tj_skeleton.errors import InputError, prefix_errors
from tj_skeleton.evaluation.labels import Labels
from tj_skeleton.geometry.arrays import Image, Mask, Shape, make_disk, resize_mask
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.geometry.raster import draw_lines
from tj_skeleton.geometry.shapes import DrawnShape
from tj_skeleton.measures.areas import TISSUE_CLASS
from tj_skeleton.output.roi_format import decode_roi, is_generated_roi, read_overlay
from tj_skeleton.output.tiff import REGION_CLASS_FILE
from tj_skeleton.results.run_metadata import read_all_run_metadata
from tj_skeleton.tracing.edits import Edits, get_edits_path, load_edits

_REVIEWED_RADIUS = 5  # cell diameters around a correction: roughly what was on the screen


def export_corrected_results(
    results_directory: Path, output_directory: Path, *, is_fully_reviewed: bool
) -> list[dict[str, Any]]:
    """Write an image and its labels for each corrected result, and return a summary row for each.

    Only saved files are read, so the labels are what the user saw, whatever the current model is.
    They are valid near the corrections, or everywhere if `is_fully_reviewed`.
    """
    if output_directory.resolve().is_relative_to(results_directory.resolve()):
        raise InputError(
            f"{output_directory} is inside the results. Choose a directory outside {results_directory}."
        )
    corrected = {}
    for name, metadata in read_all_run_metadata(results_directory).items():
        edits = load_edits(get_edits_path(results_directory, name))
        if edits and edits.manual_edits and metadata.get("cell_diameter_px"):
            if edits.to_json()["edits"] != metadata.get("edits"):
                raise InputError(
                    f"The saved result of {name} lacks its latest corrections. "
                    f"Analyse it into {results_directory} again."
                )
            corrected[name] = metadata, edits
    if not corrected:
        raise InputError(
            f"{results_directory} contains no corrected result. Correct or review an image in Fiji, "
            "and give the directory that it was saved to."
        )
    rows = []
    for name, (metadata, edits) in corrected.items():
        with prefix_errors(name):
            image, labels = _read_result_labels(
                results_directory / name,
                edits,
                metadata["cell_diameter_px"],
                is_fully_reviewed=is_fully_reviewed,
            )
        row = {"image": name, "edits": len(edits.manual_edits), "valid_share": labels.valid.mean()}
        if labels.skeleton is None or not (labels.skeleton & labels.valid).any():
            rows.append(row | {"labels": "no border near the edits, left out"})
            continue
        pixel_height_um, pixel_width_um = (
            metadata["summary"].get(key) for key in ("pixel_height_um", "pixel_size_um")
        )
        write_labelled_image(
            output_directory,
            name,
            image,
            pixel_width_um and (pixel_height_um or pixel_width_um, pixel_width_um),
            results_directory / name,
        )
        write_labels(output_directory, name, labels)
        rows.append(row | {"labels": "written"})
    return rows


def _read_result_labels(
    directory: Path, edits: Edits, diameter_px: float, *, is_fully_reviewed: bool
) -> tuple[Image, Labels]:
    try:
        image, skeleton = (
            tifffile.imread(directory / file_name) for file_name in ("overlay.tif", "skeleton.tif")
        )
        points_by_kind = defaultdict(list)
        for name, xy in map(
            decode_roi, filter(is_generated_roi, read_overlay(directory / "overlay.tif"))
        ):
            points_by_kind[name.rpartition("-")[0]].append(xy[:, ::-1].astype(float))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read its saved files ({error}). Analyse it again.") from error
    shape, disk = image.shape, make_disk(compute_line_margin(diameter_px))

    def draw_rois(kind: str) -> Image:
        return draw_lines(Paths.from_lines(points_by_kind[kind]), shape)

    # Where there is no stain, the user could not verify the tracing.
    is_invalid = cv2.dilate(draw_rois("ungraded"), disk) > 0
    for outline in points_by_kind["lesion"]:
        DrawnShape("", "area", [outline - 0.5]).add_to_image(is_invalid)
    if (excluded := edits.compute_excluded_mask(shape)) is not None:
        is_invalid |= excluded
    if (directory / REGION_CLASS_FILE).exists():  # it also has padding and slide background
        is_invalid |= resize_mask(
            tifffile.imread(directory / REGION_CLASS_FILE) != TISSUE_CLASS, shape
        )
    valid = (
        ~is_invalid
        if is_fully_reviewed
        else _compute_reviewed_mask(edits, shape, diameter_px) & ~is_invalid
    )
    return image, Labels(skeleton > 0, None, valid, draw_rois("break") > 0)


def _compute_reviewed_mask(edits: Edits, shape: Shape, diameter_px: float) -> Mask:
    edit_lines = draw_lines(
        Paths.from_lines([line for edit in edits.manual_edits for line in edit.drawn_shape.lines]),
        shape,
    )
    is_reviewed: Mask = (
        cv2.distanceTransform(1 - edit_lines, cv2.DIST_L2, 3) < _REVIEWED_RADIUS * diameter_px
    )
    return is_reviewed
