"""The script that made 0.3.1.zip. It runs only under version 0.3.1, in an empty directory.

All images are simulated. To keep the archive small, the previews are downsampled, and the report's
page, workbook and all but one figure are deleted.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile
import torch
from PIL import Image
from tj_skeleton.learning.simulation.fields import simulate_field
from tj_skeleton.learning.simulation.staining import Stain
from tj_skeleton.learning.training.checkpoints import save_checkpoint
from tj_skeleton.learning.training.export import export, model_info
from tj_skeleton.learning.training.networks import DualHeadNetwork
from tj_skeleton.learning.training.recipe import PRESETS

import tj_skeleton
from tj_skeleton.cli.main import app
from tj_skeleton.tracing.edits import Edit, Edits

assert tj_skeleton.__version__ == "0.3.1"
SHAPE = (112, 128)


def run_command(line):
    app(line.split(), standalone_mode=False)


def write_image(path, seed):
    image = simulate_field(seed, shape=SHAPE, diameter_px=28, stain=Stain(gap_share=0.05)).image
    stack = np.stack([image / image.max() * 63, image / image.max() * 15])
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    metadata = {"axes": "CYX", "unit": "um"}
    tifffile.imwrite(
        path, stack.astype(np.uint8), imagej=True, resolution=(2, 2), metadata=metadata
    )


# The shipped architecture with narrow layers. Its weights are untrained, and periodic to compress.
torch.manual_seed(0)
recipe = PRESETS["compact"]
network = DualHeadNetwork(replace(recipe.architecture, widths=(8, 8, 8, 8))).eval()
for weights in (parameter.data.view(-1) for parameter in network.parameters()):
    weights[:] = weights[torch.arange(len(weights)) % 101]
save_checkpoint(Path("model/checkpoint.pt"), network)
export(network, model_info(network, recipe), Path("model/model.onnx"))

write_image("images/m1/eye.tif", 2)
write_image("images/m2/eye.tif", 3)
result = tj_skeleton.analyze("images/m1/eye.tif", channel=1)
inner = result.edges.query("cell_a > 0 and cell_b > 0 and break_count == 0 and y_px > 40")
first, second = (list(result.graph.paths)[n][:, ::-1] for n in inner["length_px"].nlargest(2).index)
corner = Edit.of("exclude", [[(0, 0), (30, 0), (30, 30), (0, 30)]], is_area=True)
edits = (
    corner,
    Edit.of("delete-border", [[first[len(first) // 2]]]),
    Edit.of("add-break", [second[2:-2]]),
)
Edits(SHAPE, edits).save(Path("results/m1_eye.edits.json"))
Edits(SHAPE, (corner,)).save(Path("results/m2_eye.edits.json"))
analysis = "analyze images -o results --channel 1 --measure-channel 2 --workers 1"
run_command(analysis)
# Replacing an image moves its result and edits to superseded/.
Path("images/m2/eye.tif").rename("replaced.tif")
write_image("images/m2/eye.tif", 4)
run_command(analysis)
Path("samples.csv").write_text("image,animal,group\nm1_eye,a,control\nm2_eye,b,treated\n")
run_command("report results --samples samples.csv --control control")
run_command("export-labels results -o labelled")

for path in Path("results").rglob("preview.png"):
    Image.open(path).resize((32, 32)).save(path)
unneeded = ["results/report.html", "results/results.xlsx"]
for path in [*sorted(Path("results/figures").iterdir())[1:], *map(Path, unneeded)]:
    path.unlink()
shutil.make_archive("../0.3.1", "zip")
