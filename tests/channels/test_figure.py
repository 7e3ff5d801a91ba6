import json
import shutil
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import tifffile

from helpers import run_cli
from tj_skeleton.output.figure import FigureOptions, draw_colour_map, draw_figure
from tj_skeleton.output.panels import SavedResult
from tj_skeleton.results.exports import open_result
from tj_skeleton.results.run_metadata import read_run_metadata

SVG = "{http://www.w3.org/2000/svg}"


def parse_svg(path):
    """Return the texts, the number of raster images, and the number of paths in each named group."""
    root = ElementTree.parse(path).getroot()
    path_counts = {
        group.get("id"): len(list(group.iter(f"{SVG}path"))) for group in root.iter(f"{SVG}g")
    }
    return (
        [text.text for text in root.iter(f"{SVG}text")],
        len(list(root.iter(f"{SVG}image"))),
        path_counts,
    )


def test_figure_has_channels_and_vector_network(
    three_channel_result, three_channel_directory, tmp_path
):
    run = run_cli("figure", three_channel_directory, "-o", tmp_path / "a.svg").assert_ok()
    assert "DAPI is shown linearly from" in run.stdout
    texts, image_count, path_counts = parse_svg(tmp_path / "a.svg")
    assert {"ZO-1", "$occludin$ <b>", "DAPI", "50 µm", "nucleus"} <= set(texts) and image_count == 4
    assert (path_counts["edge"], path_counts["nucleus"]) == (
        len(three_channel_result.edges),
        len(three_channel_result.nuclei),
    )


def test_cropped_figure_has_only_visible_cells(
    three_channel_result, three_channel_directory, tmp_path
):
    options = [
        "--colour-by",
        "cells.ch2_border_loss",
        "--limits",
        0,
        1,
        "--crop",
        150,
        100,
        120,
        100,
    ]
    run_cli("figure", three_channel_directory, "-o", tmp_path / "a.svg", *options).assert_ok()
    texts, _, path_counts = parse_svg(tmp_path / "a.svg")
    assert {"Border loss, $occludin$ <b>", "10 µm"} <= set(texts)
    assert 12 < path_counts["cells"] < len(three_channel_result.cells) / 3


def test_figure_is_written_as_pdf_and_png(three_channel_directory, tmp_path):
    run_cli(
        "figure", three_channel_directory, "-o", tmp_path / "a.pdf", "--crop", 0, 0, 60, 60
    ).assert_ok()
    assert (
        b"/CIDFontType2" in (tmp_path / "a.pdf").read_bytes()
    )  # text is not converted to outlines
    run_cli("figure", three_channel_directory, "-o", tmp_path / "a.png", "--width", 60).assert_ok()
    assert cv2.imread(str(tmp_path / "a.png")).shape[1] == pytest.approx(60 / 25.4 * 600, abs=1)


def test_colour_map_axes_are_in_micrometres(three_channel_directory):
    axes = draw_colour_map(
        SavedResult(three_channel_directory, read_run_metadata(three_channel_directory)),
        "nucleus_count",
    ).axes[0]
    assert axes.get_xlabel() == "x (µm)" and axes.get_xlim() == (-0.25, 223.75)
    [bar] = axes.artists
    assert bar.txt_label.get_text() == "50 µm" and bar.size_bar.get_children()[0].get_width() == 50


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "a.jpg"], ".svg, .pdf or .png"),
        (["--crop", 400, 0, 100, 100], "448 x 352"),
        (["--colour-by", "edges.ch3_ratio"], "--measure-channel 3"),
        (["--white", 100], "once for each"),
        (["--title", "a", "--title", "b"], "--title once for each"),
        (["--channel-title", "a"], "channels 1, 2, 3"),
        (["--colour-by", "area_um2", "--limits", 2, 1], "lower one first"),
    ],
)
def test_invalid_figure_options_are_rejected(
    three_channel_directory, tmp_path, monkeypatch, options, message
):
    monkeypatch.chdir(tmp_path)
    run_cli("figure", three_channel_directory, "-o", "a.svg", *options).assert_refused(message)
    assert not list(tmp_path.iterdir())


def test_figure_does_not_overwrite_result_file(three_channel_directory):
    run_cli(
        "figure", three_channel_directory, "-o", three_channel_directory / "preview.png"
    ).assert_refused("another name")


def copy_with_pixel_size(directory, target, width_um, height_um):
    path = shutil.copytree(directory, target) / "run.json"
    metadata = json.loads(path.read_text())
    metadata["summary"] |= {"pixel_size_um": width_um, "pixel_height_um": height_um}
    path.write_text(json.dumps(metadata))
    return target


def test_one_scale_bar_holds_for_different_pixel_sizes(three_channel_directory, tmp_path):
    other = copy_with_pixel_size(three_channel_directory, tmp_path / "other", 0.31, 0.9)
    options = FigureOptions(titles=["Control", "Treated"], channel_titles=["a", "b", "c"])
    figure, sentences = draw_figure([*map(open_result, (three_channel_directory, other))], options)
    assert [axes.get_title() for axes in figure.axes[:2]] == ["Control", "Treated"]
    assert [axes.get_ylabel() for axes in figure.axes[::2]] == ["a", "b", "c", "Network"]
    assert "eye is cropped to its central 139 x 176 µm" in " ".join(sentences)
    [bar] = [artist for axes in figure.axes for artist in axes.artists]
    assert bar.txt_label.get_text() == "20 µm"
    bar_length = bar.size_bar.get_children()[0].get_window_extent().width
    for axes, pixel_size in zip(figure.axes, [(0.5, 0.5), (0.31, 0.9)] * 4, strict=True):
        [image] = axes.images
        drawn_pixel_size = np.abs(image.get_window_extent().size) / image.get_size()[::-1]
        assert drawn_pixel_size / bar_length * 20 == pytest.approx(pixel_size)


def test_results_share_display_ranges_and_colour_scale(three_channel_directory, tmp_path):
    dim = shutil.copytree(three_channel_directory, tmp_path / "dim")
    tifffile.imwrite(dim / "channel-2.tif", tifffile.imread(dim / "channel-2.tif") // 2)
    (dim / "cells.csv").write_text("id,area_um2\n")
    results = [open_result(dim), open_result(three_channel_directory)]
    figure, _ = draw_figure(results, FigureOptions(colour_by="area_um2"))
    dim_grey, grey = (np.array(axes.images[0].get_array())[..., 0] for axes in figure.axes[2:4])
    assert np.ptp(np.percentile(dim_grey, (5, 95))) == pytest.approx(
        np.ptp(np.percentile(grey, (5, 95))) / 2, abs=2
    )
    assert 0 < (grey == 255).mean() < 0.002
    assert figure.axes[6].collections[0].norm is figure.axes[7].collections[0].norm
    assert figure.axes[6].get_ylabel() == "Area (µm²)"


def test_each_result_takes_its_own_crop(three_channel_directory, tmp_path):
    crops = ["--crop", 0, 0, 100, 80, "--crop", 300, 300, 100, 80]
    arguments = ["figure", *[three_channel_directory] * 2, "-o", tmp_path / "a.svg", *crops]
    run_cli(*arguments).assert_refused("300 300 100 80 is not a region of eye")
    options = FigureOptions(crops=[(0, 0, 100, 80), (300, 200, 100, 80)])
    figure, _ = draw_figure([open_result(three_channel_directory)] * 2, options)
    assert [axes.get_xlim() for axes in figure.axes[:2]] == [(-0.25, 49.75), (149.75, 199.75)]


@pytest.mark.parametrize(
    ("pixel_size_um", "options", "message"),
    [(None, [], "other has no pixel size"), (0.4, ["--colour-by", "area_px2"], "by area_um2")],
)
def test_incomparable_results_are_rejected(
    three_channel_directory, tmp_path, pixel_size_um, options, message
):
    other = copy_with_pixel_size(three_channel_directory, tmp_path / "other", *[pixel_size_um] * 2)
    run = run_cli("figure", three_channel_directory, other, "-o", tmp_path / "a.svg", *options)
    run.assert_refused(message)
