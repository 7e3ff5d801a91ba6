"""Tracing accuracy on simulated and degraded images. `damage.py` scores the unaltered labelled sets."""

import itertools
from collections import Counter

import cv2
import numpy as np
import tifffile
from common import print_metrics, register_benchmark, run_benchmarks
from real_images import read_flatmount

import tj_skeleton
from tj_skeleton.evaluation.labels import Labels, find_labelled_images, read_labels
from tj_skeleton.evaluation.metrics import match_cells
from tj_skeleton.evaluation.scores import estimate_labelled_diameter, pool_scores, score_skeleton
from tj_skeleton.evaluation.skeletons import label_closed_regions
from tj_skeleton.geometry.arrays import blur_image, compute_norms, is_inside_image
from tj_skeleton.geometry.raster import draw_skeleton
from tj_skeleton.inference.model import load_model
from tj_skeleton.pipeline import predict_maps
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.mosaic import MosaicParameters
from tj_skeleton.simulation.stacks import simulate_stack
from tj_skeleton.simulation.staining import Stain
from tj_skeleton.simulation.textures import generate_grain, generate_smooth_noise, render_spots
from tj_skeleton.tracing.trace import trace_borders

SEEDS = range(5001, 5009)  # used for nothing else
SCORES = (
    "sdr",
    "skeleton_recall",
    "junction_f1",
    "wrong_cells_per_100",
    "betti_error_per_window",
    "gcr",
    "mnde",
)


def score_against_specimen(result, specimen):
    return score_skeleton(
        result.skeleton,
        Labels(specimen.skeleton, None, np.ones(result.skeleton.shape, bool)),
        tolerance_px=5,
    )


@register_benchmark
def score_degraded(data_directory, _):
    """Score the labelled real images under noise, mottling and granules about as bright as a border."""
    for name, strength in (
        ("zo1-hipsc-dlite", 1.3),
        ("fly-embryo-kursawe", 0.8),
        ("fly-ishihara", 0.8),
    ):
        rows = []
        for path, seed in itertools.product(
            find_labelled_images(data_directory / "validation" / name), SEEDS[:3]
        ):
            rng, image = np.random.default_rng(seed), tifffile.imread(path).astype(np.float32)
            labels, shape = read_labels(path, image.shape), image.shape
            diameter_px = estimate_labelled_diameter(labels)
            clutter = max(1, diameter_px / 40) / 2 * rng.standard_normal(shape)
            clutter += 0.25 * generate_smooth_noise(rng, shape, 0.15 * diameter_px)
            clutter += 0.8 * render_spots(
                rng, shape, 3 * image.size / diameter_px**2, max(0.9, diameter_px / 60)
            )
            border_contrast = np.quantile(image - blur_image(image, diameter_px / 8), 0.96)
            rows.append(
                score_skeleton(
                    tj_skeleton.analyze(image + strength * border_contrast * clutter).skeleton,
                    labels,
                )
            )
        print_metrics(name, **{column: pool_scores(rows)[column] for column in SCORES[:4]})


@register_benchmark
def score_simulated(*_):
    rows = [
        score_against_specimen(tj_skeleton.analyze(stack.image), stack)
        for stack in map(simulate_stack, SEEDS)
    ]
    print_metrics(
        f"{len(rows)} stacks at 5 px", **{column: pool_scores(rows)[column] for column in SCORES}
    )


@register_benchmark
def score_projections(*_):
    for photons in (60, 1, 0.4):
        stacks = [simulate_stack(seed, photons=photons) for seed in SEEDS[:3]]
        for method in ("max", "surface"):
            # Without the detector's offset, border_to_cytoplasm should not depend on the photon count.
            results = [
                tj_skeleton.analyze(stack.image - np.float32(100), projection=method)
                for stack in stacks
            ]
            scores = pool_scores(
                [score_against_specimen(*pair) for pair in zip(results, stacks, strict=True)]
            )
            means = {
                column: float(np.mean([result.summary[column] for result in results]))
                for column in ("break_fraction", "border_to_cytoplasm")
            }
            print_metrics(
                f"{photons} photons, {method}", junction_f1=scores["junction_f1"], **means
            )


@register_benchmark
def score_tears(*_):
    traced_lengths, expected_length = [], 0
    for seed in range(5001, 5031):
        field = simulate_field(
            seed,
            diameter_px=24,
            layout=MosaicParameters(cell_free_fraction=0.4, cell_free_size=8),
            stain=Stain(border_sigma=0.04, granules_per_cell=1, cell_free_level=0.2),
        )
        interior = cv2.erode(field.cell_free_mask.view(np.uint8), np.ones((9, 9))) > 0
        traced_lengths.append(tj_skeleton.analyze(field.image).skeleton[interior].sum())
        expected_length += field.skeleton[~field.cell_free_mask].mean() * interior.sum()
    print_metrics(
        "30 simulated tears",
        relative_border_density=sum(traced_lengths) / expected_length,
        fraction_in_worst_tear=max(traced_lengths) / sum(traced_lengths),
    )
    noise_images = [
        np.random.default_rng(seed).poisson(level, (700, 700))
        for seed, level in enumerate([0.1, 1, 10, 1000] * 3)
    ]
    print_metrics(
        "12 fields of noise",
        cells=sum(len(tj_skeleton.analyze(noise).cells) for noise in noise_images),
    )
    rng = np.random.default_rng(SEEDS[0])
    haze_images = (
        rng.poisson(
            rng.choice([20, 80, 2000]) * np.exp(contrast * generate_grain(rng, (600, 600), size))
        )
        for contrast, size in itertools.product((0.15, 0.3, 0.45, 0.6), (3, 6, 12, 25, 50) * 2)
    )
    print_metrics("40 fields of haze", **Counter(map(classify_outcome, haze_images)))


def classify_outcome(image):
    try:
        return "with_cells" if len(tj_skeleton.analyze(image).cells) else "without_cells"
    except tj_skeleton.InputError:
        return "refused"


@register_benchmark
def score_invariance(data_directory, _):
    image = read_flatmount(data_directory)[1400:2700, 2900:4200].astype(np.float32)
    graphs = [
        trace_borders(predict_maps(load_model(), image, 18, **options), image).graph
        for options in ({"tile_px": 4096}, {})
    ]
    print_metrics(
        "real flatmount, tiled against untiled",
        cell_f1=match_cells(
            *(label_closed_regions(draw_skeleton(graph.paths, graph.shape)) for graph in graphs)
        ).f1,
    )
    transforms = {
        "turned": (np.rot90, 1),
        "flipped": (np.fliplr, 1),
        "doubled": (
            lambda image: cv2.resize(image, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC),
            2,
        ),
    }
    paths = [
        *sorted(data_directory.glob("rpe/*.tif")),
        *(
            next(iter(sorted(data_directory.glob(f"validation/{prefix}*/*.tif"))))
            for prefix in ("zo1", "fly-e", "fly-i")
        ),
    ]
    for path in paths:
        image = tifffile.imread(path).astype(np.float32)
        rows = [
            tj_skeleton.analyze(transform(image), pixel_size_um=1 / scale).summary
            for transform, scale in ((np.array, 1), *transforms.values())
        ]
        print_metrics(
            f"real {path.stem}",
            **{
                column: " ".join(f"{row[column] / rows[0][column] - 1:+.1%}" for row in rows[1:])
                for column in ("cell_count", "border_length_um")
            },
        )


@register_benchmark
def score_geometry(*_):
    for diameter_px in (16, 40, 240):
        field = simulate_field(
            5001, shape=(max(600, 8 * diameter_px),) * 2, diameter_px=diameter_px
        )
        row = tj_skeleton.analyze(field.image).summary
        print_metrics(
            f"simulated cells of {diameter_px} px",
            length_over_true=row["border_length_px"] / field.border_length_px,
        )
    for amplitude, wavelength in ((0.015, 0.14), (0.025, 0.16), (0.04, 0.2), (0.03, 0.1)):
        stack = simulate_stack(
            5002, layout=MosaicParameters(zigzag_amplitude=amplitude, zigzag_wavelength=wavelength)
        )
        paths = stack.mosaic.paths
        is_inside = paths.sum_per_path(~is_inside_image(paths.points, stack.mosaic.shape)) == 0
        true_tortuosity = (
            paths.lengths[is_inside].sum()
            / compute_norms(paths.points[paths.last_indices] - paths.points[paths.first_indices])[
                is_inside
            ].sum()
        )
        print_metrics(
            f"simulated zigzag {amplitude}, {wavelength}",
            expected=float(true_tortuosity),
            tortuosity=tj_skeleton.analyze(stack.image).summary["tortuosity"],
        )


if __name__ == "__main__":
    run_benchmarks()
