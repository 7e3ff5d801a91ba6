"""Accuracy of the break measures, with default settings."""

import numpy as np
import tifffile
from common import print_metrics, register_benchmark, run_benchmarks
from scipy.spatial import KDTree

import tj_skeleton
from tj_skeleton.evaluation.metrics import Matches, match_points
from tj_skeleton.geometry.arrays import blur_image, is_inside_image, sample_bilinear
from tj_skeleton.measures.columns import HEADLINE_MEASURES
from tj_skeleton.simulation.mosaic import MosaicParameters
from tj_skeleton.simulation.stacks import simulate_stack
from tj_skeleton.simulation.staining import Stain

SEEDS = range(6001, 6004)  # used for nothing else
HIPSC_PIXEL_UM = 0.065


def read_hipsc_images(data_directory):
    return [
        tifffile.imread(path).astype(np.float32)
        for path in sorted(data_directory.glob("validation/zo1-hipsc-dlite/*.tif"))
    ]


@register_benchmark
def score_simulated(*_):
    for gap_fraction in (0, 0.03, 0.1, 0.2, 0.3, 0.5):
        counts, errors, ungraded = np.zeros(3, int), [], []
        for seed in SEEDS:
            stack = simulate_stack(seed, stain=Stain(gap_fraction=gap_fraction))
            result = tj_skeleton.analyze(stack.image, pixel_size_um=stack.pixel_size_um)
            matches = match_points(
                result.breaks[["y_px", "x_px"]].to_numpy(),
                stack.breaks.midpoints,
                2 / stack.pixel_size_um,
            )
            counts += (matches.matched, matches.spurious, matches.missed)
            errors.append(result.summary["break_fraction"] - stack.break_fraction)
            ungraded.append(result.summary["ungraded_fraction"])
        print_metrics(
            f"damage {gap_fraction}",
            break_f1=Matches(*counts).f1,
            worst_error=max(errors, key=abs),
            max_ungraded=max(ungraded),
            shortest_um=result.summary["shortest_detectable_break_um"],
        )


@register_benchmark
def score_synthetic_gaps(data_directory, _):
    """Overwrite 3 um in the middle of real ZO-1 edges with adjacent cytoplasm, and count the breaks."""
    found_count = gap_count = 0
    for image in read_hipsc_images(data_directory):
        intact = tj_skeleton.analyze(image, pixel_size_um=HIPSC_PIXEL_UM)
        print_metrics(
            "intact", **{column: intact.summary[column] for column in HEADLINE_MEASURES[:2]}
        )
        paths, half_gap_px = intact.graph.paths, 1.5 / HIPSC_PIXEL_UM
        tree, (y, x) = KDTree(paths.points), np.indices(image.shape)
        distance, nearest = tree.query(
            np.column_stack([y.ravel(), x.ravel()]), distance_upper_bound=16
        )
        nearest = np.where(np.isfinite(distance), nearest, 0).reshape(image.shape)
        is_mid_edge = (
            np.isfinite(distance).reshape(image.shape)
            & (np.abs(paths.arc_lengths - paths.repeat_per_point(paths.lengths) / 2) < half_gap_px)[
                nearest
            ]
        )
        edges = np.flatnonzero(paths.lengths > 4 * half_gap_px)
        for selected_edges in (edges[0::3], edges[1::3], edges[2::3]):
            damaged = image.copy()
            for edge in selected_edges:
                patch = np.argwhere(is_mid_edge & (paths.path_indices[nearest] == edge))
                normal = paths.normals[(paths.first_indices[edge] + paths.last_indices[edge]) // 2]
                sources = [np.rint(patch + side * 40 * normal) for side in (1, -1)]
                source = max(
                    sources,
                    key=lambda points: (
                        is_inside_image(points, image.shape).all() * tree.query(points)[0].min()
                    ),
                )
                damaged[tuple(patch.T)] = sample_bilinear(image, *source.T)
            breaks = tj_skeleton.analyze(damaged).breaks[["y_px", "x_px"]].to_numpy()
            found_count += match_points(
                breaks, paths.midpoints[selected_edges], half_gap_px
            ).matched
            gap_count += len(selected_edges)
    print_metrics(
        "synthetic gaps", found=found_count, total=gap_count, recall=found_count / gap_count
    )


@register_benchmark
def score_faults(data_directory, _):
    rng = np.random.default_rng(0)

    def add_noise(image):
        noise_sd = 1.48 * np.median(np.abs(np.diff(image, axis=-1))) / 2**0.5
        return image + 3**0.5 * noise_sd * rng.standard_normal(image.shape, np.float32)

    def defocus_quadrant(image):
        planes, half_size = image.reshape(-1, *image.shape[-2:]).copy(), image.shape[-1] // 2
        for plane in planes:
            plane[:half_size, :half_size] = blur_image(plane, 10)[:half_size, :half_size]
        return planes

    faults_by_name = {
        "half": lambda image: np.round(image / 2),
        "shaded": lambda image: image * np.linspace(0.3, 1, image.shape[-1], dtype=np.float32),
        "noisier": add_noise,
        "defocused": defocus_quadrant,
    }
    images = {
        "simulated": [simulate_stack(seed).image.astype(np.float32) for seed in SEEDS],
        "real ZO-1": read_hipsc_images(data_directory),
    }
    for name, set_images in images.items():
        before = np.array(
            [tj_skeleton.analyze(image).summary["break_fraction"] for image in set_images]
        )
        changes = {
            fault: np.array(
                [
                    tj_skeleton.analyze(apply_fault(image)).summary["break_fraction"]
                    for image in set_images
                ]
            )
            - before
            for fault, apply_fault in faults_by_name.items()
        }
        print_metrics(
            f"{name}, largest change",
            **{fault: float(np.abs(change).max()) for fault, change in changes.items()},
        )


@register_benchmark
def score_damage_kinds(*_):
    for name, options in {
        "healthy": {"stain": Stain()},
        "a fifth of the borders lost": {"stain": Stain(lost_edge_fraction=0.2)},
        "a tenth of the cells lost, singly": {
            "stain": Stain(),
            "layout": MosaicParameters(lost_cell_fraction=0.1),
        },
        "a quarter lost, in patches": {
            "stain": Stain(),
            "layout": MosaicParameters(cell_free_fraction=0.25, cell_free_size=2.5),
        },
        "stain moved to the cytoplasm": {"stain": Stain(border_level=0.4, cytoplasm=0.3)},
    }.items():
        rows = [
            tj_skeleton.analyze(simulate_stack(seed, **options).image).summary for seed in SEEDS[:2]
        ]
        print_metrics(
            f"simulated, {name}",
            **{
                column: round(float(np.mean([row[column] for row in rows])), 3)
                for column in HEADLINE_MEASURES
            },
        )


if __name__ == "__main__":
    run_benchmarks()
