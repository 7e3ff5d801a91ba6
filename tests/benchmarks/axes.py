"""Error rates of the checks for wrong stack axes and for inverted contrast."""

import itertools
from functools import partial

import cv2
import numpy as np
import tifffile
from common import register_benchmark, run_benchmarks

from tj_skeleton.inference.model import load_model
from tj_skeleton.inference.polarity import is_negative_image
from tj_skeleton.preprocessing.stack_validation import validate_stack_axes
from tj_skeleton.simulation.stacks import simulate_stack
from tj_skeleton.simulation.staining import Stain

STACKS = ("damage/real-stack", "train/zstack-lec-kursawe/t00", "train/zstack-lec-kursawe/t06")


def print_rejections(title, cases, *, is_stack):
    """Print how many of the (name, planes) `cases` are rejected, with and without a Z axis label."""
    cases = list(cases)
    for is_z_labelled in (True, False):
        rejections = {
            name: bool(
                validate_stack_axes(
                    planes.__getitem__,
                    range(len(planes)),
                    planes.max(axis=0),
                    is_z_labelled=is_z_labelled,
                ).problem
            )
            for name, planes in cases
        }
        errors = [name for name, is_rejected in rejections.items() if is_rejected == is_stack]
        print(
            f"{title}, {is_z_labelled=}: {sum(rejections.values())} of {len(cases)} rejected; wrong:",
            *errors,
        )


def simulate_random_stack(seed):
    rng = np.random.default_rng(seed)
    diameter = rng.choice([20, 35, 60, 100])
    stain = Stain(
        border_sigma=max(0.012, 0.9 / diameter),
        granule_sigma=max(0.014, 1 / diameter),
        lost_edge_fraction=rng.choice([0, 0, 0.5, 0.95]),
        granules_per_cell=rng.choice([1, 6, 25]),
        granule_level=rng.uniform(0.3, 1.5),
        nuclei=rng.choice([-0.04, 0.8]),
        fibre_level=rng.choice([0, 0.3]),
    )
    return simulate_stack(
        seed,
        shape=(288, 320),
        slices=rng.choice([3, 4, 6, 9, 12, 18]),
        diameter_px=diameter,
        stain=stain,
        photons=rng.choice([3, 15, 60, 400]),
        relief=rng.choice([0, 0.5, 1.5, 3]),
        tilt=rng.choice([0, 0, 4]),
        haze_fraction=rng.choice([0, 0.6, 1.5]),
    ).image


@register_benchmark
def score_stacks(data_directory, _):
    print_counts = partial(print_rejections, is_stack=True)
    real = {name[-3:]: tifffile.imread(data_directory / f"{name}.tif") for name in STACKS}
    print_counts(
        "true, real, every 1st to 4th slice",
        (
            (f"{name}[{start}::{step}]", planes[start::step])
            for name, planes in real.items()
            for step in (1, 2, 3, 4)
            for start in range(step)
        ),
    )
    sharpest_index = {
        name: int(planes.reshape(len(planes), -1).std(axis=1).argmax())
        for name, planes in real.items()
    }
    print_counts(
        "true, real, 3 to 8 slices",
        (
            (f"{name}[{count}]", planes[sharpest_index[name] - count // 2 :][:count])
            for name, planes in real.items()
            for count in range(3, 9)
        ),
    )
    simulated = [(str(seed), simulate_random_stack(seed)) for seed in range(100)]
    print_counts("true, simulated", simulated)
    print_counts(
        "true, simulated and denoised",
        (
            (name, np.array([cv2.GaussianBlur(plane, (0, 0), 1) for plane in planes]))
            for name, planes in simulated[:40]
        ),
    )


@register_benchmark
def score_non_stacks(data_directory, _):
    print_counts = partial(print_rejections, is_stack=False)

    def read_movie(pattern):
        return np.array([tifffile.imread(path) for path in sorted(data_directory.glob(pattern))])

    movies = (
        "validation/fly-embryo-kursawe",
        "validation/zo1-hipsc-dlite",
        "train/fly-abdomen-kursawe",
    )
    laser_cuts = [
        (path.stem, tifffile.imread(path))
        for path in sorted(data_directory.glob("damage/laser-cut-*.tif"))
    ]
    print_counts(
        "real time points", [*((name, read_movie(f"{name}/*.tif")) for name in movies), *laser_cuts]
    )
    print_counts(
        "real channels",
        (
            (path.stem, tifffile.imread(path))
            for path in sorted(data_directory.glob("channels/**/*.tif"))
        ),
    )
    real = [
        tifffile.imread(data_directory / f"{name}.tif")[:, :400, :400].astype(float)
        for name in STACKS[1:]
    ]
    print_counts(
        "real stacks on top of each other",
        (
            (str(index), np.concatenate([upper, lower[:, ::-1]]))
            for index, (upper, lower) in enumerate(itertools.product(real, repeat=2))
        ),
    )


@register_benchmark
def score_negatives(data_directory, _):
    counts, model = np.zeros(6, int), load_model()
    for path in sorted(
        [
            *data_directory.glob("train/*/*.tif"),
            *data_directory.glob("validation/*/*.tif"),
            *data_directory.glob("rpe/*.tif"),
        ]
    ):
        image = tifffile.imread(path)
        if (image := image[..., 1] if image.shape[-1] == 3 else image).ndim == 2:
            low, high = np.percentile(image, (0.5, 99.5))
            normalized = ((image - low) / (high - low)).clip(0, 1)
            versions = (
                (3 * normalized).clip(0, 1),
                normalized**0.35,
                normalized**0.2,
                1 - normalized,
            )
            counts += (
                1,
                is_negative_image(model, np.float32(image)),
                *(
                    is_negative_image(model, np.float32(np.rint(255 * version)))
                    for version in versions
                ),
            )
    template = "Of {} real images, refused: {} as saved, {} saturated, {} at gamma 0.35, {} at gamma 0.2, {} inverted"
    print(template.format(*counts))


if __name__ == "__main__":
    run_benchmarks()
