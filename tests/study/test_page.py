"""The HTML pages, in Chromium."""

import base64
import io
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pypdf
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from helpers import run_cli
from study.stored import PRIMARY_METRIC, launch_browser, store_study
from tj_skeleton.output.palette import COLOURS, FILL_OPACITY
from tj_skeleton.results.run_metadata import read_run_metadata
from tj_skeleton.study.formatting import format_p_value
from tj_skeleton.study.report import thumbnails

DESKTOP = {"viewport": {"width": 1280, "height": 720}}
PHONE = {"viewport": {"width": 390, "height": 760}, "is_mobile": True, "has_touch": True}
GROUPS = {"wild type littermates": 0.1, "<b>conditional knock-out": 0.3}


@pytest.fixture(scope="module")
def results_directory(saved_result, tmp_path_factory):
    results_directory = tmp_path_factory.mktemp("page") / "out"
    rows = [
        (f"mouse-{group_index}{n}", group, value + n / 200 + image / 50)
        for group_index, (group, value) in enumerate(GROUPS.items())
        for n in range(3)
        for image in (-1, 1)
    ]
    store_study(saved_result, results_directory, "animal,group", rows)
    (results_directory / "scan0/overlay.tif").unlink()
    run_cli("report", results_directory, "--control", "wild type littermates").assert_ok()
    return results_directory


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch_browser(playwright)


@pytest.fixture
def open_page(browser, results_directory):
    """Yield a function that opens a page. Teardown asserts no errors and no external requests."""
    errors, pages = [], []

    def open_url(name="report.html", device=DESKTOP):
        pages.append(page := browser.new_page(**device))
        page.goto((results_directory / name).as_uri())
        page.on("pageerror", errors.append)
        page.on("console", errors.append)
        page.on(
            "request",
            lambda r: re.match("data:|blob:", r.url) or r.url == page.url or errors.append(r),
        )
        return page

    yield open_url
    for page in pages:
        page.close()
    assert not errors


def locate_point(page, name):
    return page.locator(f'[data-name="{PRIMARY_METRIC}"] .dot', has_text=re.compile(f"^{name}"))


def measure_viewport(page):
    """Return the number of break-coloured pixels, and the standard deviation of all pixels."""
    pixels = np.asarray(
        Image.open(io.BytesIO(page.locator("#viewport").screenshot())).convert("RGB")
    )
    return (pixels == COLOURS["break"]).all(axis=2).sum(), pixels.std()


@pytest.mark.parametrize("device", [DESKTOP, PHONE])
def test_findings_are_visible_without_scrolling(open_page, device):
    page = open_page(device=device)
    result = page.locator("#result")
    expect(result).to_be_in_viewport(ratio=1)
    assert re.search(
        r"higher in <b>conditional knock-out than in wild type littermates: mean 0.305 versus 0.105, a difference"
        r" of 0.200 \(95% CI 0.189 to 0.211; p < 0.0001; n = 3 and 3 animals\)",
        result.inner_text(),
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= device["viewport"]["width"]


def test_clicking_point_opens_viewer(open_page):
    page = open_page()
    assert (
        locate_point(page, "scan9")
        .text_content()
        .startswith("scan9 (mouse-11, <b>conditional knock-out): 0.325")
    )
    locate_point(page, "scan9").click()
    expect(page.locator("#name")).to_have_text("scan9")
    fitted_height = page.locator("#image").bounding_box()["height"]
    assert fitted_height > 580 and measure_viewport(page)[0] > 50
    page.get_by_text("Next break").click()
    assert page.locator("#image").bounding_box()["height"] > 1.5 * fitted_height
    expect(page.locator("#marker")).to_be_in_viewport()
    page.get_by_label("Overlay").uncheck()
    break_pixel_count, contrast = measure_viewport(page)
    assert break_pixel_count == 0 and contrast > 10
    page.keyboard.press("Escape")
    expect(page.locator("#viewer")).to_be_hidden()

    locate_point(page, "mouse-01").press("Enter")
    expect(page.locator("#name")).to_have_text("scan2")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#name")).to_have_text("scan3")


def test_closing_viewer_preserves_scroll_position(open_page):
    page = open_page(device=PHONE)
    thumbnail = page.get_by_alt_text("Open scan5").last
    thumbnail.scroll_into_view_if_needed()
    before = thumbnail.bounding_box()
    thumbnail.tap()
    expect(page.locator("#name")).to_have_text("scan5")
    assert page.locator("#image").bounding_box()["width"] > 380
    page.get_by_text("Close").tap()
    assert thumbnail.bounding_box() == before


def test_missing_overlay_file_gets_message(open_page):
    page = open_page()
    expect(page.locator(".gallery figure", has_text="scan0").last).to_contain_text("overlay.tif")
    locate_point(page, "scan0").dispatch_event("click")
    expect(page.locator("#missing")).to_be_visible()


def test_plot_downloads_as_svg_and_png(open_page):
    page, paths = open_page(), {}
    for file_format in ("SVG", "PNG"):
        with page.expect_download() as download:
            page.get_by_role("button", name=file_format).first.click()
        assert download.value.suggested_filename == f"{PRIMARY_METRIC}.{file_format.lower()}"
        paths[file_format] = download.value.path()
    assert "(fraction, 0 to 1)" in ElementTree.parse(paths["SVG"]).getroot().itertext()
    with Image.open(paths["PNG"]) as png:
        assert png.height > 1000 and np.asarray(png.convert("L")).std() > 10


def test_printed_page_fits_a4_and_expands_sections(open_page, results_directory):
    page = open_page(device={"viewport": {"width": 688, "height": 1000}})  # A4 without margins
    pdf_pages = pypdf.PdfReader(io.BytesIO(page.pdf(prefer_css_page_size=True))).pages
    assert pdf_pages[0].mediabox[2:] == pytest.approx([595, 842], abs=1)
    text = "".join("".join(pdf_page.extract_text() for pdf_page in pdf_pages).split())
    primary = pd.read_csv(results_directory / "statistics.csv").query("role == 'primary'")
    assert text.count(format_p_value(primary["p_value"].item()).replace(" ", "")) >= 3
    assert (
        "Tortuosity(ratio)" in text and "scan11" in text
    )  # from a collapsed table, and from the last caption
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    right_edges = page.evaluate(
        "[...document.querySelectorAll('td, th, main svg, img')].map(e => e.getBoundingClientRect().right)"
    )
    assert max(right_edges) <= 688.5


def test_blind_page_contains_no_identifying_text(open_page, results_directory):
    command = run_cli("report", results_directory, "--blind").assert_ok()
    source = (
        re.sub(r"base64,[^\"]*", "", (results_directory / "blind.html").read_text())
        + command.stderr
    )
    for identifying_text in (
        "scan",
        "mouse",
        "wild type",
        "knock",
        "fraction",
        "loss",
        "0.3",
        results_directory.parent.name,
    ):
        assert identifying_text not in source
    key = pd.read_csv(results_directory / "blind-key.csv")
    names = [f"scan{n}" for n in range(12)]
    assert sorted(key["image"]) == sorted(names) and key["image"].tolist() not in (
        names,
        sorted(names),
    )

    page = open_page("blind.html")
    page.reload()
    numbers = key.set_index("image")["number"]
    expect(page.locator("figure").nth(numbers["scan0"] - 1)).to_contain_text("No image")
    page.get_by_alt_text(f"Open Image {numbers['scan1']}", exact=True).click()
    assert page.locator(".title").inner_text().strip() == f"Image {numbers['scan1']}"
    assert measure_viewport(page)[0] == 0
    page.get_by_label("Overlay").check()
    assert measure_viewport(page)[0] > 50


def test_thumbnail_tints_regions_and_leaves_other_pixels():
    square = np.array([[0, 0], [50, 0], [50, 100], [0, 100]], float)
    url = thumbnails._encode_thumbnail(
        np.zeros((100, 100), np.uint8), {"acellular": [square]}, 1, is_large=False
    )
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))
    assert pixels[75, 30] == pytest.approx(FILL_OPACITY * np.array(COLOURS["acellular"]), abs=6)
    assert pixels[75, 120].max() < 6


def test_embedded_image_is_downsampled_to_size_limit(saved_result, monkeypatch):
    runs = {saved_result.name: read_run_metadata(saved_result)}
    (full,) = thumbnails.embed_images(saved_result.parent, runs).values()
    monkeypatch.setattr(thumbnails, "_MAX_TOTAL_BYTES", 50_000)
    (reduced,) = thumbnails.embed_images(saved_result.parent, runs).values()
    assert full.scale == 1 > reduced.scale and "break" in reduced.svg_paths
    assert (
        len(reduced.url) + len(reduced.thumbnail_url) + sum(map(len, reduced.svg_paths.values()))
        <= 50_000
    )
