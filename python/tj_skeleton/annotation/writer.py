"""Writing an image and its labels to a labelled directory."""

from pathlib import Path

import cv2
import numpy as np
import tifffile

from tj_skeleton.errors import InputError
from tj_skeleton.evaluation.labels import Labels
from tj_skeleton.geometry.arrays import Image
from tj_skeleton.io.atomic import replace_atomically, translate_write_errors
from tj_skeleton.io.image_source import PixelSize
from tj_skeleton.io.label_suffixes import (
    BREAKS_SUFFIX,
    JUNCTIONS_SUFFIX,
    SKELETON_SUFFIX,
    VALID_SUFFIX,
)
from tj_skeleton.io.tables import write_rows
from tj_skeleton.output.tiff import write_tiff


def write_labelled_image(
    directory: Path, name: str, image: Image, pixel_size_um: PixelSize | None, source_path: Path
) -> None:
    """Write `name.tif` if it does not exist. Raises `InputError` if it exists with other pixels."""
    path = directory / f"{name}.tif"
    if not path.exists():
        with replace_atomically(path) as temporary_path:
            write_tiff(temporary_path, image, pixel_size_um)
    elif not path.samefile(source_path):
        stored = tifffile.imread(path)
        if stored.shape != image.shape or not np.allclose(stored, image, rtol=1e-4, equal_nan=True):
            raise InputError(
                f"{path} is a different image. Rename this one, or choose another directory."
            )


def write_labels(directory: Path, name: str, labels: Labels) -> None:
    """Write the label files of image `name`, and delete those that `labels` does not have."""
    valid = None if labels.valid.all() else labels.valid
    masks = {SKELETON_SUFFIX: labels.skeleton, VALID_SUFFIX: valid, BREAKS_SUFFIX: labels.breaks}
    with translate_write_errors(directory):
        for suffix, mask in masks.items():
            if mask is None:
                (directory / (name + suffix)).unlink(missing_ok=True)
                continue
            with replace_atomically(directory / (name + suffix)) as temporary_path:
                temporary_path.write_bytes(
                    cv2.imencode(".png", mask.view(np.uint8) * np.uint8(255))[1].tobytes()
                )
        if labels.points is None:
            (directory / (name + JUNCTIONS_SUFFIX)).unlink(missing_ok=True)
        else:
            rows = [{"x_px": x, "y_px": y} for y, x in labels.points.tolist()]
            write_rows(directory / (name + JUNCTIONS_SUFFIX), rows, ("x_px", "y_px"))
