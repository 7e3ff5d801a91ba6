"""Second proteins and nuclei: their accuracy on real and simulated images, and their cost."""

import time

import numpy as np
import tifffile
from common import print_metrics, register_benchmark, run_benchmarks
from inpainting import FILLS
from real_images import INTACT_SETS, find_images
from scipy import ndimage
from synthetic_damage import PATTERNS, Borders, load_erased_image, load_intact_image

import tj_skeleton
from tj_skeleton.geometry.arrays import sample_nearest
from tj_skeleton.measures.columns import NUCLEUS_COUNT_CLASSES
from tj_skeleton.simulation.channels import NuclearStain, simulate_nuclei, simulate_protein
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.stacks import simulate_stack
from tj_skeleton.simulation.staining import Stain


def measure_channel_losses(image, channels):
    """Return the border loss of each image in `channels`, along the borders traced in `image`."""
    numbers = range(2, len(channels) + 2)
    stack = np.array([image, *channels], np.float32)
    summary = tj_skeleton.analyze(stack, axes="CYX", measure_channel=numbers).summary
    return [summary[f"ch{number}_border_loss"] for number in numbers]


def make_damaged_copies(rng, path, image_set):
    image, borders = load_intact_image(path)
    erased = {fill: load_erased_image(path, image_set, fill) for fill in FILLS}
    copies = {"none": image}
    for pattern in PATTERNS:
        ranks = borders.rank_points(rng, pattern, image_set.diameter_px, image_set.border_width_px)
        is_lost = borders.select_lost_points(ranks, 0.5)[0]
        copies[f"half in {pattern}"] = borders.erase_points(image, erased["exemplar"], is_lost)
    is_upper = borders.select_lost_points(borders.pixels[0], 0.5)[0]
    half_erased = borders.erase_points(image, erased["synthesis"], is_upper)
    copies["95% in half"] = 0.05 * image + 0.95 * half_erased
    return copies | {f"all, by {fill}": erased[fill] for fill in FILLS}


@register_benchmark
def score_copies(data_directory, _):
    """Measure a real image's damaged copies, dimmed to 0.4 and shifted by a quarter of the FWHM."""
    for image_set in INTACT_SETS:
        losses = []
        for seed, path in enumerate(find_images(data_directory, image_set.pattern)):
            copies = make_damaged_copies(np.random.default_rng(seed), path, image_set)
            direction = np.array([np.sin(1 + 2 * seed), np.cos(1 + 2 * seed)])
            shift_px = image_set.border_width_px / 4 * direction
            channels = [
                ndimage.shift(0.4 * copy, shift_px, order=1, mode="nearest")
                for copy in copies.values()
            ]
            losses.append(measure_channel_losses(copies["none"], channels))
        for name, values in zip(copies, np.transpose(losses), strict=True):
            print_metrics(f"{image_set.name}, {name}", min=values.min(), max=values.max())


@register_benchmark
def score_proteins(*_):
    """Measure a simulated second protein with its own brightness, texture and noise."""
    fractions = (0, 0.2, 0.5, 0.9, 1)
    for label, diameter_px, photons, sigma in (
        ("clear", 48, 80, 0.02),
        ("6 photons", 48, 6, 0.02),
        ("three times as wide", 48, 80, 0.06),
        ("small cells", 16, 80, 0.055),
    ):
        field = simulate_field(1, diameter_px=diameter_px)
        stain, borders = (
            Stain(border_sigma=sigma, cytoplasm=0.3),
            Borders.from_skeleton(field.skeleton),
        )
        nearest_index = sample_nearest(borders.nearest_index, field.mosaic.paths.points)
        for pattern in PATTERNS:
            width_px = 2.355 * sigma * diameter_px
            ranks = borders.rank_points(np.random.default_rng(0), pattern, diameter_px, width_px)
            channels = []
            for fraction in fractions:
                is_lost = borders.select_lost_points(ranks, fraction)[0] & (fraction > 0)
                levels = 1.0 - is_lost[nearest_index]
                channels.append(
                    simulate_protein(2, field.mosaic, stain, levels=levels, photons=photons).image
                )
            measured = np.round(measure_channel_losses(field.image, channels), 2)
            print_metrics(f"{label}, {pattern}", expected=fractions, measured=measured)


@register_benchmark
def score_pairs(data_directory, _):
    """Measure each of two real stains along the other's borders. Their loss is not labelled."""
    for path in sorted(data_directory.glob("channels/*.tif")):
        for traced_channel, measured_channel in ((1, 2), (2, 1)):
            row = tj_skeleton.analyze(path, measure_channel=measured_channel).summary
            print_metrics(
                f"{path.stem}, traced on {traced_channel}",
                traced=row["stain_loss"],
                measured=row[f"ch{measured_channel}_stain_loss"],
            )


@register_benchmark
def score_simulated_nuclei(*_):
    for label, diameter_px, stain in (
        ("cells of 16 px", 16, NuclearStain()),
        ("cells of 32 px", 32, NuclearStain()),
        ("cells of 80 px", 80, NuclearStain()),
        ("overlapping pairs", 32, NuclearStain(spacing=(0.75, 0.95))),
        ("5 photons", 32, NuclearStain(photons=5)),
        (
            "large and oval",
            32,
            NuclearStain(radius=0.3, count_fractions=(0.03, 0.97), elongation=1.6),
        ),
        ("coarse chromatin", 48, NuclearStain(chromatin=0.5, brightness_spread=0.45)),
    ):
        true_counts, counts = [], []
        for seed in (11, 12):
            field = simulate_field(seed, shape=(15 * diameter_px,) * 2, diameter_px=diameter_px)
            nuclei = simulate_nuclei(seed, field.mosaic, stain)
            image = np.array([field.image, nuclei.image])
            cells = tj_skeleton.analyze(image, axes="CYX", nuclei_channel=2).cells
            regions = sample_nearest(field.mosaic.regions, cells[["y_px", "x_px"]].to_numpy())
            true_counts += nuclei.counts[regions].tolist()
            counts += cells["nucleus_count"].tolist()
        is_correct, is_binucleate = np.equal(true_counts, counts), np.equal(true_counts, 2)
        binucleate_accuracy = (
            float(is_correct[is_binucleate].mean()) if is_binucleate.any() else None
        )
        print_metrics(
            label,
            cells=len(true_counts),
            accuracy=float(is_correct.mean()),
            binucleate_accuracy=binucleate_accuracy,
        )


@register_benchmark
def score_real_nuclei(data_directory, _):
    for path in sorted(data_directory.glob("channels/rpe-emory/*.tif")):
        result = tj_skeleton.analyze(tifffile.imread(path), axes="CYX", nuclei_channel=2)
        area = result.cells.groupby("nucleus_count")["area_px2"].mean()
        print_metrics(
            path.stem,
            fractions=np.round([result.summary[column] for column in NUCLEUS_COUNT_CLASSES], 3),
            binucleate_over_mononucleate_area=float(area.get(2, np.nan) / area.get(1, np.nan)),
        )


@register_benchmark
def time_channels(data_directory, _):
    """Print the CPU seconds of `analyze`, and the fraction that each option adds."""
    strip = tifffile.imread(data_directory / "channels/rpe-emory/P060_7643_1.tif")
    field, stack = simulate_field(1, diameter_px=48), simulate_stack(1)
    nuclear_stack = simulate_nuclei(1, stack.mosaic, depths=np.arange(12.0) - 8).image
    for label, axes, planes in (
        ("real strip", "CYX", strip[[0, 0, 1]]),
        ("512 px field", "CYX", [field.image, field.image, simulate_nuclei(1, field.mosaic).image]),
        ("2048 px stack", "CZYX", [stack.image, stack.image, nuclear_stack]),
    ):
        image, durations = np.array(planes), []
        for _ in range(4):
            for options in ({}, {"measure_channel": 2}, {"nuclei_channel": 3}):
                start = time.process_time()
                assert tj_skeleton.analyze(image, axes=axes, channel=1, **options).summary
                durations.append(time.process_time() - start)
        base_seconds, protein_seconds, nuclei_seconds = np.median(
            np.reshape(durations, (-1, 3))[1:], axis=0
        ).tolist()
        print_metrics(
            label,
            seconds=base_seconds,
            protein=protein_seconds / base_seconds - 1,
            nuclei=nuclei_seconds / base_seconds - 1,
        )


if __name__ == "__main__":
    run_benchmarks()
