import numpy as np
import pytest

from helpers import run_cli, write_hyperstack
from tj_skeleton.evaluation.labels import read_labels
from tj_skeleton.evaluation.metrics import match_cells
from tj_skeleton.evaluation.skeletons import label_closed_regions
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.mosaic import MosaicParameters
from tj_skeleton.simulation.staining import Stain


def test_pseudo_label_needs_no_model(paper_stack, tmp_path, monkeypatch):
    monkeypatch.setattr("tj_skeleton.pipeline.analysis.load_model", None)
    path = write_hyperstack(tmp_path / "a.tif", paper_stack.image, "ZYX")
    run_cli("pseudo-label", path, "-o", tmp_path / "lab").assert_ok()
    labels = read_labels(tmp_path / "lab/a.tif", (2048, 2048))
    assert match_cells(label_closed_regions(labels.skeleton), paper_stack.cells).f1 >= 0.9
    assert labels.valid.mean() > 0.7 and len(labels.points) > 150


@pytest.mark.parametrize(("options", "substrate"), [([], "empty"), (["--from-model"], "mixed")])
def test_cell_free_region_is_not_valid(tmp_path, options, substrate):
    """Without the model, the fibres of a textured substrate can pass for borders."""
    layout = MosaicParameters(cell_free_fraction=0.3, cell_free_size=8)
    field = simulate_field(2, layout=layout, stain=Stain(substrate=substrate))
    run_cli(
        "pseudo-label",
        write_hyperstack(tmp_path / "a.tif", field.image, "YX"),
        "-o",
        tmp_path / "lab",
        *options,
    ).assert_ok()
    valid = read_labels(tmp_path / "lab/a.tif", (512, 512)).valid
    assert valid[field.cell_free_mask].mean() < 0.1 and valid[~field.cell_free_mask].mean() > 0.6


def test_existing_labels_and_other_images_are_never_overwritten(field, field_file, noise, tmp_path):
    directory = tmp_path / "lab"
    run_cli("pseudo-label", field_file, "-o", directory).assert_ok()
    (directory / "field.junctions.csv").write_text("x_px,y_px\n1,2\n")
    assert "kept" in run_cli("pseudo-label", field_file, "-o", directory).assert_ok().stdout
    assert (directory / "field.junctions.csv").read_text() == "x_px,y_px\n1,2\n"
    run_cli(
        "pseudo-label",
        write_hyperstack(tmp_path / "field.tif", np.flipud(field.image), "YX"),
        "-o",
        directory,
    ).assert_refused("different image")
    run_cli(
        "pseudo-label", write_hyperstack(tmp_path / "noise.tif", noise, "YX"), "-o", directory
    ).assert_refused("No cells")
