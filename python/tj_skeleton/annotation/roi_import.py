"""`import-rois`: convert annotators' ROI sets and masks to a labelled directory."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from roifile import ROI_TYPE

from tj_skeleton.annotation.consensus import Consensus, compute_break_consensus, compute_consensus
from tj_skeleton.annotation.mask_import import read_mask_annotation
from tj_skeleton.annotation.roi_classification import Annotation, build_annotation
from tj_skeleton.annotation.writer import write_labelled_image, write_labels
from tj_skeleton.api import open_field
from tj_skeleton.errors import InputError, prefix_errors
from tj_skeleton.evaluation.labels import Labels, read_labels
from tj_skeleton.evaluation.scores import compute_tolerances
from tj_skeleton.fiji.jvm import start_imagej
from tj_skeleton.fiji.roi_sets import read_rois
from tj_skeleton.geometry.arrays import Shape
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.io.atomic import replace_atomically
from tj_skeleton.io.image_files import READERS_BY_SUFFIX
from tj_skeleton.io.tables import write_rows
from tj_skeleton.output.palette import COLOURS
from tj_skeleton.output.roi_format import encode_rois, read_overlay, write_roi_set
from tj_skeleton.pipeline import project_stack
from tj_skeleton.results.run_metadata import read_run_metadata
from tj_skeleton.settings import Settings


@dataclass(frozen=True)
class ImportSummary:
    role_counts: list[dict[str, Any]]  # the ROI count for each set, role and reason
    messages: list[str]


def import_rois(
    image_path: Path,
    roi_sets: Sequence[Path],
    output_directory: Path,
    settings: Settings,
    *,
    imagej: str | None = None,
    field: int | None = None,
    areas: str | None = None,
    tolerance_px: float | None = None,
) -> ImportSummary:
    """Write the projection of an image and the consensus of its labels to `output_directory`.

    Parameters
    ----------
    roi_sets : sequence of Path
        An ROI set or mask for each annotator. All single .roi files together form one set.
    imagej : str, optional
        The ImageJ installation that reads the ROIs.
    field : int, optional
        The field of view in the image file, from 1.
    areas : str, optional
        The role of unnamed areas, as for `build_annotation`.
    tolerance_px : float, optional
        The distance within which annotators agree. By default it scales with the cell diameter.
    """
    with (
        prefix_errors(image_path.name),
        open_field(image_path, field, settings.axes) as (source, metadata),
    ):
        projection, pixel_size_um = project_stack(source, settings)
    # Every result has an overlay.tif, so that name would not identify the image.
    if image_path.name == "overlay.tif" and read_run_metadata(image_path.parent):
        metadata = replace(metadata, name=image_path.absolute().parent.name)
    groups = [[path] for path in roi_sets if path.suffix.lower() != ".roi"]
    groups += filter(None, [[path for path in roi_sets if path.suffix.lower() == ".roi"]])
    names = [
        str(group[0]) + (f" and {len(group) - 1} more" if len(group) > 1 else "")
        for group in groups
    ]
    annotations = [
        _load_annotation(group, name, source.shape, imagej, areas)
        for group, name in zip(groups, names, strict=True)
    ]
    label_sets = [annotation.labels for annotation in annotations]
    traced = {
        name: labels for name, labels in zip(names, label_sets, strict=True) if labels.is_traced
    }
    output_stem, labels, messages = (
        output_directory / metadata.name,
        next(iter(traced.values()), label_sets[0]),
        [],
    )
    write_labelled_image(output_directory, metadata.name, projection, pixel_size_um, image_path)
    tolerance_px = tolerance_px or compute_tolerances(labels)[1]
    if len(traced) > 1:
        consensus = compute_consensus(list(traced.values()), tolerance_px)
        labels = consensus.labels
        messages += _write_consensus_report(output_stem, consensus, list(traced), tolerance_px)
    labels = replace(
        labels, valid=np.all([label_set.valid for label_set in (labels, *label_sets)], axis=0)
    )
    if break_masks := [
        label_set.breaks for label_set in label_sets if label_set.breaks is not None
    ]:
        breaks, disputed = compute_break_consensus(break_masks, tolerance_px)
        labels = replace(labels, breaks=breaks, valid=labels.valid & ~disputed)
        if disputed.any():
            messages.append("Breaks without a majority are excluded from scoring and training.")
    labels, kept_kind = _merge_existing_labels(labels, output_directory / f"{metadata.name}.tif")
    if kept_kind:
        messages.append(f"The {kept_kind} that were already in {output_directory} are kept.")
    write_labels(output_directory, metadata.name, labels)
    rows = [
        {
            "set": name,
            "roi": classified.roi.name,
            "read as": classified.role,
            "why": classified.reason,
        }
        for name, annotation in zip(names, annotations, strict=True)
        for classified in annotation.classified_rois
    ]
    write_rows(Path(f"{output_stem}.rois.csv"), rows, list(rows[0]))
    counts = Counter((row["set"], row["read as"], row["why"]) for row in rows)
    messages.append(
        f"The labels are in {output_directory}; {metadata.name}.rois.csv says how each ROI was read."
    )
    return ImportSummary(
        [
            dict(zip(("set", "read as", "why"), key, strict=True), count=count)
            for key, count in counts.items()
        ],
        messages,
    )


def _write_consensus_report(
    output_stem: Path, consensus: Consensus, set_names: Sequence[str], tolerance_px: float
) -> list[str]:
    """Write the agreement table and the disputed junctions, and return messages about them."""
    rows = [
        row | {key: set_names[int(row[key])] for key in ("first", "second")}
        for row in consensus.agreement
    ]
    write_rows(Path(f"{output_stem}.agreement.csv"), rows, list(rows[0]))
    disputed = Paths.from_points(consensus.disputed)
    with replace_atomically(Path(f"{output_stem}.disputed.zip")) as temporary_path:
        write_roi_set(
            temporary_path, encode_rois("disputed", ROI_TYPE.POINT, disputed, COLOURS["break"])
        )
    return [
        *(
            f"{row['first']} and {row['second']} agree with junction F1 "
            f"{row['junction_f1']:.3f} within {tolerance_px:.1f} px."
            for row in rows
        ),
        f"{len(disputed)} disputed junction(s) are excluded from scoring and training. "
        f"To review them, open {output_stem}.disputed.zip in Fiji.",
    ]


def _load_annotation(
    paths: Sequence[Path], name: str, shape: Shape, imagej: str | None, areas: str | None
) -> Annotation:
    with prefix_errors(name):
        if paths[0].suffix.lower() in (
            ".npy",
            ".txt",
        ):  # a _seg.npy is a pickle, which can run code
            raise InputError(
                "Save Cellpose's masks as PNG, or its outlines as ROIs, and give those."
            )
        if _is_mask_file(paths[0]):
            return read_mask_annotation(paths[0], shape)
    start_imagej(imagej, gateway=False)
    rois = []
    for path in paths:
        with prefix_errors(str(path)):
            rois += read_rois(path)
    with prefix_errors(name):
        return build_annotation(rois, shape, areas=areas)


def _is_mask_file(path: Path) -> bool:
    if path.suffix.lower() in (".tif", ".tiff"):
        with suppress(Exception):  # the mask reader reports a damaged file
            return not read_overlay(path, fall_back_to_selection=True)
    return path.suffix.lower() in READERS_BY_SUFFIX


def _merge_existing_labels(labels: Labels, image_path: Path) -> tuple[Labels, str]:
    """Return `labels` with the existing labels of any kind that it lacks, and the name of that kind.

    This lets breaks and borders be imported separately.
    """
    if labels.is_traced and labels.breaks is not None:
        return labels, ""
    try:
        existing = read_labels(image_path, labels.valid.shape)
    except InputError:  # damaged label files are replaced
        return labels, ""
    if not labels.is_traced and existing.is_traced:
        merged = replace(existing, breaks=labels.breaks, valid=existing.valid & labels.valid)
        return merged, "borders and junctions"
    if labels.breaks is None and existing.breaks is not None:
        return replace(labels, breaks=existing.breaks), "breaks"
    return labels, ""
