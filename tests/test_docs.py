"""The docs' examples run, their links resolve, and their reference tables match the code."""

import re
import runpy
import shlex
import shutil

import numpy as np
import pytest

from helpers import COMMAND, IJ_JAR, ROOT, run_cli, run_process, write_hyperstack
from tj_skeleton.output.roi_format import write_roi_set
from tj_skeleton.output.rois import encode_result_rois
from tj_skeleton.simulation.channels import simulate_nuclei

PAGES = [ROOT / "README.md", ROOT / "models/MODEL_CARD.md", *sorted(ROOT.glob("docs/*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)


def test_reference_tables_are_current():
    update_tables = runpy.run_path(ROOT / "tools/write_reference.py")["update_reference_tables"]
    assert "`break_fraction`" in update_tables("<!-- columns -->\n<!-- end -->")
    assert "<!-- columns -->" in (ROOT / "docs/measures.md").read_text("utf-8")
    for page in PAGES:
        assert update_tables(page.read_text("utf-8")) == page.read_text("utf-8"), (
            "run tools/write_reference.py"
        )


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_and_source_paths_exist():
    for page in PAGES:
        text = page.read_text("utf-8")
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", text):
            assert (page.parent / target).exists(), (page.name, target)
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", text):
            assert anchor in list_anchors(page.parent / (target or page.name)), (page.name, anchor)
        for path in re.findall(r"`(\w+/\w+\.py)`", text):
            assert (ROOT / path).exists() or (ROOT / "python/tj_skeleton" / path).exists(), (
                page.name,
                path,
            )


@pytest.mark.parametrize(
    "page",
    [
        p
        for p in PAGES
        if extract_code_blocks(p, "python") or "\ntj-skeleton " in p.read_text("utf-8")
    ],
    ids=lambda p: p.name,
)
def test_examples_run(page, field, field_result, tmp_path, monkeypatch):
    """Run them in a directory with the files that they name. Training is limited to two steps."""
    stack = np.array([[0 * field.image, field.image]] * 2)
    write_hyperstack(tmp_path / "my_stack.tif", stack[:, 1], "ZYX")
    frames = np.array([field.image[n : 128 + n, :128] for n in range(3)])
    write_hyperstack(tmp_path / "movie.tif", frames, "TYX", finterval=10)
    labels = np.array([field.mosaic.regions[n : 128 + n, :128] for n in range(3)], np.uint16) + 1
    write_hyperstack(tmp_path / "labels.tif", labels, "TYX")
    for n in range(2):
        write_hyperstack(tmp_path / "images" / f"eye{n}.tif", stack[..., :200, :200], "ZCYX")
    three_channels = np.array([field.image, field.image, simulate_nuclei(1, field.mosaic).image])
    write_hyperstack(tmp_path / "triple.tif", three_channels, "CYX")
    write_hyperstack(
        tmp_path / "triple_masks.tif", field.mosaic.regions.astype(np.uint16) + 1, "YX"
    )
    (tmp_path / "samples.csv").write_text("image,animal,group\neye0,a,control\neye1,b,treated\n")
    for name in ("first.zip", "second.zip"):
        write_roi_set(tmp_path / name, encode_result_rois(field_result, ["junction"]))
    (tmp_path / "Fiji/plugins").mkdir(parents=True)
    shutil.copy(IJ_JAR, tmp_path / "Fiji/ij.jar")

    monkeypatch.chdir(tmp_path)
    for line in "".join(extract_code_blocks(page, "sh")).splitlines():
        if line.startswith("tj-skeleton "):
            arguments = shlex.split(line, comments=True)[1:]
            extra_arguments = {
                "train": ["--steps", 2],
                "compare": ["--steps", 1, "--seeds", 1],
            }.get(arguments[0], [])
            run_cli(*arguments, *extra_arguments).assert_ok()
    if code := "\n".join(extract_code_blocks(page, "python")):
        run_process(COMMAND[0], "-c", code, cwd=tmp_path).assert_ok()
