"""The report's image viewer and layout, in both Chromium and Firefox."""

import itertools
import time

import pytest
from playwright.sync_api import sync_playwright

from helpers import run_cli
from study.firefox import launch_firefox
from study.stored import PRIMARY_METRIC, launch_browser, limit_dot_plots, store_study
from tj_skeleton.measures.columns import HEADLINE_MEASURES
from tj_skeleton.output.tiff import read_tiff
from tj_skeleton.results.run_metadata import read_run_metadata

GENOTYPES = (
    "wild type littermates of the floxed line",
    "RPE65CreERT2;Tjp1flox/flox;ROSA26tdTomato",
)
TREATMENTS = ("vehicle control", "WWMM-2201")
PRIMARY_DOT = f'[data-name="{PRIMARY_METRIC}"] .dot'
IS_VIEWER_OPEN = "document.getElementById('viewer').open"


@pytest.fixture(scope="module")
def results_directory(saved_result, tmp_path_factory):
    results_directory = tmp_path_factory.mktemp("viewer") / "out"
    groups = itertools.product(GENOTYPES, TREATMENTS, range(3))
    rows = [
        (f"m{n}", genotype, drug, 0.1 + n / 100) for n, (genotype, drug, _) in enumerate(groups)
    ]
    store_study(saved_result, results_directory, "animal,genotype,treatment", rows)
    factors = ("--factor", "genotype", "--factor", "treatment")
    controls = ("--control", GENOTYPES[0], "--control", TREATMENTS[0])
    with limit_dot_plots(*HEADLINE_MEASURES, "tortuosity"):
        run_cli("report", results_directory, *factors, *controls).assert_ok()
    (results_directory / "previous.html").write_text("<!doctype html><title>previous</title>")
    return results_directory


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser_page(request, tmp_path_factory):
    if request.param == "firefox":
        with launch_firefox(tmp_path_factory.mktemp("profile")) as page:
            yield page
    else:
        with sync_playwright() as playwright:
            yield launch_browser(playwright).new_page()


@pytest.fixture
def page(browser_page, results_directory):
    browser_page.set_viewport_size({"width": 1280, "height": 720})
    for filename in ("previous.html", "report.html"):
        browser_page.goto((results_directory / filename).as_uri())
    return browser_page


def wait_until(page, expression, timeout_s=20):
    deadline = time.monotonic() + timeout_s
    while not page.evaluate(expression):
        assert time.monotonic() < deadline, expression
        time.sleep(0.05)


def get_boxes(page, selector):
    elements = f"[...document.querySelectorAll(`{selector}`)]"
    return page.evaluate(f"{elements}.map(e => e.getBoundingClientRect().toJSON())")


def get_text(page, selector):
    return page.evaluate(f"document.querySelector(`{selector}`).textContent")


def click_element(page, selector):
    page.evaluate(f"document.querySelector(`{selector}`).scrollIntoView({{block: 'center'}})")
    box = get_boxes(page, selector)[0]
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.up()


def test_back_closes_viewer_and_close_leaves_no_history_entry(page):
    click_element(page, PRIMARY_DOT)
    assert page.evaluate(IS_VIEWER_OPEN)
    page.go_back()
    wait_until(page, f"!{IS_VIEWER_OPEN}")
    assert page.evaluate("document.title") == "TJ Skeleton report"
    for close_viewer in (
        lambda: click_element(page, "#close"),
        lambda: page.keyboard.press("Escape"),
    ):
        click_element(page, PRIMARY_DOT)
        assert page.evaluate(IS_VIEWER_OPEN)
        close_viewer()
        wait_until(page, f"!{IS_VIEWER_OPEN} && !history.state")
    page.go_back()
    wait_until(page, "document.title === 'previous'")


def test_keys_work_after_next_break_and_zooming_out(page):
    click_element(page, ".large [data-images]")
    names = [get_text(page, "#name")]
    for _ in range(2):
        click_element(page, "#next-break")
        page.keyboard.press("-")
        page.keyboard.press("o")  # paging then hides the focused button
        page.keyboard.press("ArrowRight")
        names.append(get_text(page, "#name"))
        assert get_boxes(page, "#next-break")[0]["width"] == 0
        page.keyboard.press("o")
        assert get_boxes(page, "#next-break")[0]["width"] > 0
    assert len(set(names)) == 3


def test_dragging_and_shifted_arrows_pan_and_clicking_zooms(page):
    click_element(page, ".large [data-images]")
    for _ in range(3):
        page.keyboard.press("+")
    (before,) = get_boxes(page, "#image")
    page.mouse.move(600, 300)
    page.mouse.down()
    page.mouse.move(560, 320)
    page.mouse.move(500, 350)
    page.mouse.up()
    page.mouse.move(300, 300)
    page.keyboard.press("Shift+ArrowRight")
    (after,) = get_boxes(page, "#image")
    changes = [after[key] - before[key] for key in ("x", "y", "width")]
    assert changes == pytest.approx([-100 - 60, 50, 0], abs=1)
    click_element(page, "#viewport")
    assert get_boxes(page, "#image")[0]["width"] == pytest.approx(1.6 * before["width"], abs=3)


def test_scale_bar_matches_pixel_size_at_each_zoom(page, saved_result):
    pixel_size_um = read_run_metadata(saved_result)["summary"]["pixel_size_um"]
    width_um = read_tiff(saved_result / "overlay.tif").shape[1] * pixel_size_um
    click_element(page, PRIMARY_DOT)
    for _ in range(3):
        length, unit = get_text(page, "#scale-bar").split()
        (bar,), (image,) = get_boxes(page, "#scale-bar"), get_boxes(page, "#image")
        assert unit == "µm" and bar["left"] >= 0 and bar["bottom"] < 720
        assert bar["width"] / image["width"] == pytest.approx(float(length) / width_um, rel=0.01)
        page.keyboard.press("+")


def test_viewer_shows_measure_of_clicked_dot(page, saved_result):
    page.evaluate("document.querySelector('details').open = true")
    click_element(page, '[data-name="tortuosity"] .dot')
    title, value = get_text(page, "#measure").split(": ")
    expected = read_run_metadata(saved_result)["summary"]["tortuosity"]
    assert (title, float(value)) == ("Tortuosity", pytest.approx(expected, abs=0.005))
    page.keyboard.press("Escape")
    wait_until(page, "!history.state")
    click_element(page, ".large [data-images]")
    assert get_text(page, "#measure") == ""


def test_long_level_names_do_not_overlap(page):
    plot = f'[data-name="{PRIMARY_METRIC}"]'
    text = "".join(get_text(page, f"{plot} svg").split())
    assert all("".join(level.split()) in text for level in GENOTYPES)
    # Rotated lines are parallel, and may have overlapping bounding boxes.
    boxes = get_boxes(page, f'{plot} text:not([transform*="(-35"], [transform*="(-90"])')
    assert len(boxes) > 8
    for a, b in itertools.combinations(boxes, 2):
        overlap_x = min(a["right"], b["right"]) - max(a["left"], b["left"])
        overlap_y = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
        assert overlap_x < 0 or overlap_y < min(a["height"], b["height"]) / 3, (a, b)


def test_table_rows_fit_phone_screen(page):
    page.set_viewport_size({"width": 360, "height": 640})
    wait_until(page, "innerWidth === 360")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert all(cell["right"] <= 360 for cell in get_boxes(page, "td"))
    assert all(row["height"] < 320 for row in get_boxes(page, "tr"))
    second_row = page.evaluate("document.querySelectorAll('.comparisons tbody tr')[1].innerText")
    assert "Border loss" in second_row and "versus" in second_row
