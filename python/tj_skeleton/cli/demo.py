"""`demo`: simulated images, analysed as any others would be."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tj_skeleton.api import analyze
from tj_skeleton.batch.runner import run_batch
from tj_skeleton.errors import InputError
from tj_skeleton.io.atomic import replace_atomically, translate_write_errors
from tj_skeleton.io.tables import write_rows
from tj_skeleton.output.tiff import write_tiff
from tj_skeleton.settings import Settings
from tj_skeleton.simulation.specimen import Specimen
from tj_skeleton.simulation.stacks import simulate_stack
from tj_skeleton.simulation.staining import Stain
from tj_skeleton.study.design.model import ReportOptions
from tj_skeleton.study.design.sample_sheet import DEFAULT_COLUMNS

# The fraction of each group's border length that is unstained.
GAP_FRACTION_BY_GROUP = {"simulated control": 0.02, "simulated 2 h": 0.06, "simulated 4 h": 0.13}


def write_specimen(path: Path, specimen: Specimen) -> Path:
    """Write the image of `specimen` as a calibrated TIFF, and return `path`."""
    pixel_size_um = specimen.pixel_size_um
    with replace_atomically(path) as temporary_path:
        write_tiff(
            temporary_path,
            specimen.image,
            (pixel_size_um, pixel_size_um) if pixel_size_um else None,
        )
    return path


def run_stack_demo(output_directory: Path) -> tuple[Path, dict[str, Any], float]:
    """Analyse a simulated stack. Return the preview's path, the summary row and the true border loss."""
    with translate_write_errors(output_directory):
        output_directory.mkdir(parents=True, exist_ok=True)
    specimen = simulate_stack(seed=0)
    result = analyze(
        write_specimen(output_directory / "simulated-rpe.tif", specimen),
        edits_from=output_directory,
    )
    return result.save(output_directory) / "preview.png", result.summary, specimen.break_fraction


def simulate_study(
    seed: int, animals_per_group: int, images_per_animal: int
) -> Iterator[tuple[dict[str, str], Specimen]]:
    """Yield a sample-sheet row and a small stack for each image. The damage varies between animals."""
    rng = np.random.default_rng(seed)
    groups = [group for group in GAP_FRACTION_BY_GROUP for _ in range(animals_per_group)]
    for number, group in enumerate(groups, 1):
        gap_fraction = GAP_FRACTION_BY_GROUP[group] * rng.lognormal(0, 0.2)
        for field in range(1, images_per_animal + 1):
            stain = Stain(gap_fraction=gap_fraction * rng.lognormal(0, 0.15), border_sigma=0.012)
            stack = simulate_stack(
                int(rng.integers(2**32)),
                shape=(640, 640),
                slices=8,
                diameter_px=100,
                stain=stain,
                relief=0.8,
            )
            name = f"simulated-{number:02}-{field}"
            yield {"image": name, "animal": f"mouse {number}", "group": group}, stack


def run_study_demo(output_directory: Path) -> Path:
    """Analyse and report a simulated study, and return the report's path."""
    from tj_skeleton.study.report.writer import write_report

    rows, files = [], []
    for row, stack in simulate_study(seed=0, animals_per_group=4, images_per_animal=2):
        rows.append(row)
        files.append(
            write_specimen(output_directory / "simulated-images" / f"{row['image']}.tif", stack)
        )
    sample_sheet = output_directory / "simulated-samples.csv"
    write_rows(sample_sheet, rows, DEFAULT_COLUMNS)
    for outcome in run_batch(files, output_directory, Settings()):
        if outcome.error:
            raise InputError(outcome.error)
    write_report(
        output_directory, sample_sheet, ReportOptions(controls=[next(iter(GAP_FRACTION_BY_GROUP))])
    )
    return output_directory / "report.html"
