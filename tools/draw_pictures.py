"""Redraw the docs' pictures of simulated images: python tools/draw_pictures.py"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from playwright.sync_api import sync_playwright

import tj_skeleton
from tj_skeleton.output.figure import FigureOptions
from tj_skeleton.output.preview import convert_to_greyscale
from tj_skeleton.results.figures import write_colour_map, write_figure
from tj_skeleton.simulation.channels import simulate_nuclei, simulate_protein
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.random_fields import simulate_random_field
from tj_skeleton.simulation.stacks import simulate_stack
from tj_skeleton.simulation.staining import Stain

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"


def save_image(name: str, image: np.ndarray, width_px: int) -> None:
    scale = width_px / image.shape[1]
    resized = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    cv2.imwrite(str(IMAGE_DIRECTORY / name), resized, [cv2.IMWRITE_JPEG_QUALITY, 85])


def draw_figure() -> None:
    field = simulate_field(1, shape=(320, 320), diameter_px=44)
    stain = Stain(border_sigma=0.025, cytoplasm=0.25, lost_edge_fraction=0.35)
    protein, nuclei = simulate_protein(2, field.mosaic, stain), simulate_nuclei(3, field.mosaic)
    image = np.array([field.image, protein.image, nuclei.image])
    result = tj_skeleton.analyze(
        image, axes="CYX", measure_channel=2, nuclei_channel=3, pixel_size_um=0.5
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        path, options = (
            Path(temporary_directory, "a.png"),
            FigureOptions(colour_by="edges.ch2_border_loss", limits=(0, 1)),
        )
        write_figure([result.save(temporary_directory)], path, options)
        save_image("figure.jpg", cv2.imread(str(path)), 1200)


def draw_report() -> None:
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        command = [sys.executable, "-m", "tj_skeleton", "demo", "--study", "-o", directory]
        subprocess.run(command, check=True)
        browser_path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
        browser = playwright.chromium.launch(executable_path=browser_path)
        page = browser.new_page(viewport={"width": 1180, "height": 714})
        page.goto(Path(directory, "report.html").as_uri())
        page.screenshot(path=IMAGE_DIRECTORY / "report.png")


def main() -> None:
    stack = simulate_stack(0)
    result = tj_skeleton.analyze(stack.image, pixel_size_um=stack.pixel_size_um)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = result.save(temporary_directory)
        preview = cv2.imread(str(directory / "preview.png"))
        save_image("colour-map.jpg", cv2.imread(str(write_colour_map(directory, "area_um2"))), 640)
    size_px = preview.shape[1]
    raw = np.full_like(preview, 24)
    raw[:size_px] = cv2.resize(convert_to_greyscale(result.projection), (size_px, size_px))[
        ..., None
    ]
    save_image("demo.jpg", np.hstack([raw, preview])[size_px // 2 :], 1600)

    draw_figure()
    draw_report()

    rngs = map(np.random.default_rng, range(18))
    fields = [
        convert_to_greyscale(simulate_random_field(rng, (192, 192), rng.uniform(16, 50)).image)
        for rng in rngs
    ]
    save_image("simulated.jpg", np.block([fields[:6], fields[6:12], fields[12:]]), 1152)


if __name__ == "__main__":
    main()
