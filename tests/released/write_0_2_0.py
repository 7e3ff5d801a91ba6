"""The script that made 0.2.0.zip. It runs only under version 0.2.0, in an empty directory.

All images are simulated. To keep the archive small, the previews are downsampled, the report is
truncated, and all but one figure are deleted.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from tj_skeleton.edits import Edit, Edits
from tj_skeleton.output.images import write_tiff

import tj_skeleton
from tj_skeleton.cli.main import app
from tj_skeleton.settings import Settings
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.stacks import simulate_stack
from tj_skeleton.simulation.staining import Stain
from tj_skeleton.training.recipe import PRESETS, Architecture
from tj_skeleton.training.run import train

assert tj_skeleton.__version__ == "0.2.0"


def run_command(line):
    app(line.split(), standalone_mode=False)


def make_edit(kind, *xy, is_area=False):
    return Edit(kind, (tuple(map(tuple, np.array(xy, float).tolist())),), is_area)


def write_image(name, image):
    write_tiff(Path("images", name), (image / image.max() * 63).astype(np.uint8), (0.5, 0.5))


Path("images").mkdir()
write_image("plane.tif", simulate_field(3, shape=(160, 160), stain=Stain(gap_share=0.05)).image)
write_image(
    "stack.tif", simulate_stack(4, shape=(112, 112), slices=3, diameter_px=32, relief=0.4).image
)
run_command("pseudo-label images/plane.tif -o labelled --from-model")
architecture = Architecture(widths=(8, 12), cbam=False)
recipe = replace(
    PRESETS["labels-only"], architecture=architecture, steps=400, window_px=64, muon=False
)
train(Path("labelled"), Path("model"), replace(recipe, learning_rate=0.01), Settings())

result = tj_skeleton.analyze("images/plane.tif", model="model/model.onnx")
inner = result.edges.query("cell_a > 0 and cell_b > 0 and break_count == 0 and y_px > 80")
first, second = (list(result.graph.paths)[n][:, ::-1] for n in inner["length_px"].nlargest(2).index)
cell = result.cells.loc[result.cells.query("y_px < 60 and x_px > 60")["area_px2"].idxmax()]
row = np.flatnonzero(result.labels[round(cell["y_px"])] == cell["id"])
corner = make_edit("exclude", (0, 0), (30, 0), (30, 30), (0, 30), is_area=True)
edits = (
    make_edit("select", (0, 0), (159, 0), (159, 155), (0, 155), is_area=True),
    corner,
    make_edit("delete-border", first[len(first) // 2]),
    make_edit("add-border", (row[0], cell["y_px"]), (row[-1], cell["y_px"])),
    make_edit("add-break", *second[2:-2]),
    make_edit(
        "reject-break", result.breaks.loc[result.breaks["length_px"].idxmax(), ["x_px", "y_px"]]
    ),
)
Edits((160, 160), edits).save(Path("results/plane.edits.json"))
Edits((112, 112), (corner,)).save(Path("results/stack.edits.json"))
run_command("analyze images/plane.tif -o results --model model/model.onnx")
# A save from Python stored no checksum.
tj_skeleton.analyze("images/stack.tif", model="model/model.onnx", edits_from="results").save(
    "results"
)
Path("samples.csv").write_text("image,animal,group\nplane,a,control\nstack,b,treated\n")
run_command("report results --samples samples.csv --control control")
report = Path("results/report.html")
report.write_bytes(report.read_bytes()[:4096])  # the rest is embedded images
for path in Path("results").glob("*/preview.png"):
    Image.open(path).resize((32, 32)).save(path)
for path in [*sorted(Path("results/figures").iterdir())[1:], Path("model/curves.png")]:
    path.unlink()
shutil.make_archive("../0.2.0", "zip")
