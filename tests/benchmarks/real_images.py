"""The real image sets of the benchmarks, their development and test splits, and their reference borders.

`python tests/benchmarks/real_images.py DATA MODEL` stores the reference tracings in the cache
directory, which is $TJ_BENCHMARK_CACHE or else build/benchmarks. MODEL must be version 0.3.1's
(`git show 747e308:models/model.onnx`), so that synthetic damage does not depend on the model under
test. The labels cannot serve: noisy RPE has none, and the other two sets are labelled only in part.
"""

import hashlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import Image

import tj_skeleton

CACHE_DIRECTORY = Path(
    os.environ.get("TJ_BENCHMARK_CACHE", Path(__file__).parents[2] / "build/benchmarks")
)
SPLITS = ("development", "test")
REFERENCE_MODEL_SHA256 = "130b038b9534d9818dce46a19e6e4d33f63dab4aca346efb2ab18b548976c27a"


@dataclass(frozen=True)
class ImageSet:
    """Confluent tissue with nearly all borders stained, and its approximate dimensions."""

    name: str
    pattern: str
    diameter_px: float
    border_width_px: float
    erase_radius_px: float  # covers the halo and the junctions' bright spots


INTACT_SETS = (
    ImageSet("live ZO-1", "validation/zo1-hipsc-dlite/*.tif", 250, 9, 30),
    ImageSet("RPE", "validation/rpe-emory/*.tif", 15, 3, 4),
    ImageSet("noisy RPE", "damage/noisy-rpe-0?.png", 50, 3, 5),
)


def get_split(path):
    """Return the split of an image: in each directory, specimens alternate in order of name.

    The strips of one flatmount are one specimen, and so are an image and its `-planted` copy.
    """

    def get_specimen(image_path):
        stem = image_path.stem.removesuffix("-planted")
        return stem.rpartition("_")[0] if path.parent.name == "rpe-emory" else stem

    specimens = sorted({get_specimen(other) for other in path.parent.glob(f"*{path.suffix}")})
    return SPLITS[specimens.index(get_specimen(path)) % 2]


def find_images(data_directory, pattern, split=None):
    """Return the sorted paths that match `pattern`, in `split` or else in both splits."""
    paths = sorted(data_directory.glob(pattern))
    if not paths:
        sys.exit(f"{data_directory} has no {pattern}. See docs/benchmarks.md for its layout.")
    return [path for path in paths if split in (None, get_split(path))]


def read_image(path):
    image = tifffile.imread(path) if path.suffix == ".tif" else cv2.imread(str(path), -1)
    return image.astype(np.float32)


def read_flatmount(data_directory):
    """Return the green channel of the real flatmount, as uint8."""
    return np.asarray(Image.open(data_directory / "rpe/sample_01.jpg"))[..., 1]


def get_reference_path(image_path):
    return CACHE_DIRECTORY / "reference" / f"{image_path.stem}.skeleton.png"


def read_reference_skeleton(image_path):
    path = get_reference_path(image_path)
    if not path.exists():
        sys.exit(f"{path} is missing. To write it, see {__file__}.")
    return read_image(path) > 0


def write_reference_skeletons(data_directory, model_path):
    if hashlib.sha256(model_path.read_bytes()).hexdigest() != REFERENCE_MODEL_SHA256:
        sys.exit(f"{model_path} is not the model of version 0.3.1.")
    (CACHE_DIRECTORY / "reference").mkdir(parents=True, exist_ok=True)
    for image_set in INTACT_SETS:
        for path in find_images(data_directory, image_set.pattern):
            skeleton = tj_skeleton.analyze(read_image(path), model=model_path).skeleton
            cv2.imwrite(str(get_reference_path(path)), skeleton * np.uint8(255))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    write_reference_skeletons(*map(Path, sys.argv[1:]))
