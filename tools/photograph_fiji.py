"""Retake the manual's screenshot: python tools/photograph_fiji.py

It has the same requirements as the tests, and uses the Fiji in FIJI_DIR if that is set.
"""

import sys
import tempfile
import time
from pathlib import Path

import tj_skeleton
from tj_skeleton.cli.demo import write_specimen
from tj_skeleton.fiji.server.installer import install_macros
from tj_skeleton.simulation.stacks import simulate_stack

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from desktop import Desktop, create_imagej_directory, plan_corrections  # noqa: E402


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        fiji = create_imagej_directory(Path(directory))
        install_macros(fiji)
        (fiji / ".imagej").mkdir()
        (fiji / ".imagej/IJ_Prefs.txt").write_text("ij.x=0\nij.y=0\n")
        path = write_specimen(fiji / "simulated-rpe.tif", simulate_stack(9002, relief=0.1))
        corrections = plan_corrections(tj_skeleton.analyze(path))
        with Desktop(fiji, (1200, 860)) as desktop:
            desktop.run_macro(f"""open("{path}"); setSlice(nSlices / 2);
                run("Enhance Contrast", "saturated=0.1");
                setLocation(0, 100, 600, 620); run("Run TJ Skeleton", "channel=1");
                run("TJ Skeleton Tools"); Table.setLocationAndSize(0, 725, 1200, 135, "TJ Summary");""")
            for key, points in corrections.items():
                desktop.select_tool(key)
                desktop.drag(desktop.convert_to_screen(points))
                desktop.wait_until_idle()
            desktop.run_macro('doCommand("Run TJ Skeleton");')
            desktop.activate_window("^Run TJ Skeleton")
            desktop.run_xdotool("getactivewindow", "windowmove", 660, 100)
            time.sleep(2)  # for the windows to be redrawn
            screenshot = desktop.take_screenshot().quantize(255, dither=0)
            screenshot.save(ROOT / "docs/images/fiji.png", optimize=True)


if __name__ == "__main__":
    main()
