"""Labels from other tools' segmentation masks."""

from pathlib import Path

import numpy as np

from tj_skeleton.annotation.roi_classification import Annotation, ClassifiedRoi
from tj_skeleton.errors import InputError
from tj_skeleton.evaluation.labels import Labels
from tj_skeleton.geometry.arrays import Shape
from tj_skeleton.geometry.labels import sum_by_label
from tj_skeleton.geometry.raster import skeletonize_lines
from tj_skeleton.geometry.shapes import DrawnShape
from tj_skeleton.geometry.tessellation import tessellate_cells
from tj_skeleton.io.segmentation_masks import read_mask_file


def read_mask_annotation(path: Path, shape: Shape) -> Annotation:
    """Read a mask of cells or border lines, for an image of (H, W) `shape`."""
    mask, roi = read_mask_file(path, shape), DrawnShape(path.name, "area", [])
    if mask is None:
        raise InputError(
            "The file is not a mask of cells or borders, and has no ROIs. Give a RoiSet.zip, "
            "a TIFF with an overlay, or a mask such as "
            "Cellpose's _cp_masks.png or Tissue Analyzer's handCorrection.tif."
        )
    if mask.lines is not None:
        labels = Labels(skeletonize_lines(mask.lines.view(np.uint8)), None, np.ones(shape, bool))
        return Annotation([ClassifiedRoi(roi, "borders", "a mask of lines")], labels)
    tessellation = tessellate_cells(mask.cells)
    skeleton = skeletonize_lines(tessellation.borders)
    reason = f"a mask of {np.count_nonzero(sum_by_label(mask.cells)[1:])} cells"
    return Annotation(
        [ClassifiedRoi(roi, "cells", reason)],
        Labels(skeleton, None, tessellation.compute_valid_mask(skeleton)),
    )
