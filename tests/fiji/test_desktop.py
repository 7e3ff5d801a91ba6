"""The dialogs, tools, shortcuts and tables, driven by real mouse and key events."""

import contextlib

import numpy as np
import pandas as pd
import psutil
import pytest
import roifile
from scipy import ndimage

import tj_skeleton
from desktop import Desktop, plan_corrections, wait_until
from helpers import read_summary, write_hyperstack
from tj_skeleton.output.roi_format import read_overlay
from tj_skeleton.results.run_metadata import read_run_metadata
from tj_skeleton.results.tracks import load_link_edits
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.staining import Stain
from tj_skeleton.tracing.edits import get_edits_path, load_edits

EDIT_COUNT = 'Table.get("edit_count", 0, "TJ Summary")'
GET_VIEW = (
    'getDisplayedArea(x, y, w, h); return "" + (x + w / 2) + " " + (y + h / 2) + " " + getZoom();'
)
SIZE_PX = 200


def test_dialog_tools_tables_and_review(fiji, tmp_path):
    stain = Stain(gap_fraction=0.05)
    image = simulate_field(105, shape=(480, 560), diameter_px=48, stain=stain).image
    path = write_hyperstack(tmp_path / "in/a.tif", image, "YX")
    output_directory = tmp_path / "in/TJ results"
    with Desktop(fiji) as desktop:
        # Two tables are checked, and a stored model preference opens the second dialog.
        desktop.run_macro(f"""call("ij.Prefs.set", "tjskeleton.break_table", "1");
            call("ij.Prefs.set", "tjskeleton.zone_table", "1");
            call("ij.Prefs.set", "tjskeleton.model", "auto");
            open("{path}"); setLocation(0, 100); doCommand("Run TJ Skeleton");""")
        for title in ("^Run TJ Skeleton", "^More TJ Skeleton"):
            desktop.confirm_dialog(title)
        desktop.wait_until(
            'call("ij.plugin.MacroInstaller.isMacroCommand", "Accept It [y]") == "true"'
        )
        desktop.run_macro("""Table.setLocationAndSize(600, 150, 600, 300, "TJ Breaks");
            Table.setLocationAndSize(0, 700, 1200, 150, "TJ Summary");""")

        for key, points in plan_corrections(tj_skeleton.analyze(path)).items():
            desktop.select_tool(key)
            assert desktop.drag(desktop.convert_to_screen(points))
            desktop.wait_until_idle()
        kinds = [edit.kind for edit in load_edits(get_edits_path(output_directory, "a")).items]
        assert kinds == ["add-border", "delete-border", "add-break", "reject-break", "exclude"]
        assert desktop.evaluate(EDIT_COUNT) == "5"
        assert desktop.press_shortcut("z")
        desktop.wait_until_idle()
        assert desktop.evaluate(EDIT_COUNT) == "4"

        # Double-clicking a row zooms to its object.
        breaks = tj_skeleton.analyze(path, edits_from=output_directory).breaks
        desktop.run_xdotool("mousemove", 800, 280, "click", "--repeat", 2, "--delay", 60, 1)
        desktop.wait_until("selectionType() == 10")
        row = int(desktop.evaluate('Table.getSelectionStart("TJ Breaks")'))
        x, y, zoom = map(float, desktop.run_macro(GET_VIEW).split())
        margin = np.array([560, 480]) / zoom / 2
        expected = breaks[["x_px", "y_px"]].to_numpy()[row].clip(margin, (560, 480) - margin)
        assert zoom > 2
        assert (x, y) == pytest.approx(expected, abs=4)

        desktop.run_macro('makePoint(0, 0); Roi.remove; run("Original Scale");')
        for key in "rn":
            assert desktop.press_shortcut(key)
            desktop.wait_until_idle()
            assert float(desktop.evaluate("getZoom()")) > 2
        assert desktop.evaluate(EDIT_COUNT) == "5"
        assert desktop.evaluate('"" + Table.size("TJ Summary") + " " + isOpen("Log")') == "1 0"
        assert desktop.press_shortcut("q")
        desktop.wait_until("getZoom() == 1")

        desktop.run_macro('setTool("Set Centre Tool");')
        assert desktop.drag(desktop.convert_to_screen([(300, 200)]))
        desktop.wait_until('isOpen("TJ Zones")')
        desktop.wait_until_idle()
        desktop.run_macro('run("Correct TJ Skeleton", "edit=undo wait=files");')
    centre = read_run_metadata(output_directory / "a")["centre_xy_px"]
    assert centre == pytest.approx([300, 200], abs=1)
    assert read_summary(output_directory)["edit_count"].tolist() == [4]


def test_calling_macro_analyses_each_window_that_it_opens(fiji, field, tmp_path):
    """A command that raised its window could reactivate it after the next one has been opened."""
    path = write_hyperstack(tmp_path / "a.tif", np.array([field.image[:96, :96]] * 2), "ZYX")
    with Desktop(fiji) as desktop:
        names = desktop.run_macro(f"""names = "";
            for (i = 0; i < 8; i++) {{
                open("{path}"); rename("" + i); run("Run TJ Skeleton", "channel=1");
                names = names + Table.getString("image", i, "TJ Summary");
            }}
            return names;""")
    assert names == "01234567"


def test_movie_is_tracked_and_a_link_is_corrected_in_two_clicks(fiji, field, tmp_path):
    frames = np.array([field.image[:144, shift : shift + 144] for shift in (0, 2, 4)])
    path = write_hyperstack(tmp_path / "in/a.tif", frames, "TYX", finterval=2, tunit="min")
    cells = tj_skeleton.analyze_movie(path, tmp_path / "headless").cell_tracks
    second_frame, third_frame = (cells[cells["frame"] == number] for number in (2, 3))
    source, target = second_frame.iloc[1], third_frame.iloc[2]
    assert source["track_id"] != target["track_id"]

    def read_fills():
        """Return the colour of each (frame, ROI name) in the window."""
        desktop.run_macro(f'run("Duplicate...", "duplicate"); save("{tmp_path}/b.tif"); close();')
        rois = map(roifile.ImagejRoi.frombytes, read_overlay(tmp_path / "b.tif"))
        return {(r.t_position, r.name): r.fill_color for r in rois if r.name.startswith("track-")}

    with Desktop(fiji) as desktop:
        desktop.run_macro(f"""open("{path}"); setLocation(100, 200); run("In [+]"); run("In [+]");
            run("Run TJ Skeleton", "channel=1"); run("TJ Skeleton Tools");
            Table.setLocationAndSize(600, 150, 600, 300, "TJ Frames");""")
        fills = read_fills()
        assert fills.keys() == {(c.frame, f"track-{c.track_id}") for c in cells.itertuples()}
        colours = {(name, colour) for (_, name), colour in fills.items()}
        assert len(colours) == cells["track_id"].nunique()
        assert not (tmp_path / "in/TJ results").exists()

        desktop.activate_window("^TJ Frames")
        desktop.run_xdotool("mousemove", 800, 262, "click", "--repeat", 2, "--delay", 60, 1)
        desktop.wait_until("getSliceNumber() == 3")
        desktop.activate_window("^a.tif")
        desktop.select_tool("u")
        points = desktop.convert_to_screen([cell[["x_px", "y_px"]] for cell in (target, source)])
        desktop.run_xdotool("mousemove", *points[0].round().astype(int), "click", 1)
        desktop.wait_until("getSliceNumber() == 2 && selectionType() == 10")
        wait_until(lambda: desktop.get_shared("gesture lock") != "held")
        assert desktop.drag(points[1:])
        desktop.wait_until_idle()
        tracks_directory = tmp_path / "in/TJ results/a_tracks"
        saved = pd.read_csv(tracks_directory / "cell_tracks.csv").set_index(["frame", "cell_id"])
        assert saved["track_id"][3, target["cell_id"]] == source["track_id"]
        name = f"track-{int(source['track_id'])}"
        assert read_fills()[3, name] == fills[2, name]
        desktop.run_macro('run("Correct TJ Skeleton", "edit=undo");')
        assert read_fills() == fills
    assert load_link_edits(tmp_path / "in/TJ results/a_tracks.edits.json") == ()
    expected = tmp_path / "headless/a_tracks/cell_tracks.csv"
    assert (tracks_directory / "cell_tracks.csv").read_text() == expected.read_text()


class User:
    """Corrects a movie and a still image, and records the edits that each frame should have."""

    def __init__(self, desktop, image, directory, tracking):
        self.desktop, self.output_directory = desktop, directory / "TJ results"
        crops = np.array([image[:SIZE_PX, start : start + SIZE_PX] for start in (0, 80, 160, 240)])
        write_hyperstack(directory / "movie.tif", crops[:3], "TYX")
        write_hyperstack(directory / "still.tif", crops[3], "YX")
        self.expected = {name: [] for name in ("movie_t1", "movie_t2", "movie_t3", "still")}
        self.frame, self._offsets = 1, {}
        for self.window, left in (("still", 500), ("movie", 100)):
            desktop.run_macro(f"""open("{directory / self.window}.tif"); setLocation({left}, 200);
                run("Run TJ Skeleton", "channel=1 tracking={tracking}");""")
            self._offsets[self.window] = desktop.convert_to_screen([(0, 0)])[0]
        desktop.run_macro('run("TJ Skeleton Tools");')
        desktop.select_tool("d")

    @property
    def edits(self):
        return self.expected["still" if self.window == "still" else f"movie_t{self.frame}"]

    def click(self, point):
        """A gesture that the toolbar rejects with a message is repeated, as a user would."""
        wait_until(lambda: self.desktop.drag([self._offsets[self.window] + point]))
        self.edits.append(tuple(point))

    def click_other_window(self, point):
        """The click itself activates the window."""
        self.window = "still" if self.window == "movie" else "movie"
        self.click(point)

    def undo(self):
        wait_until(lambda: self.desktop.press_shortcut("z"))
        self.edits.pop()

    def select_frame(self, frame):
        self.select_window("movie")
        self.desktop.run_macro(f"Stack.setFrame({frame});")
        self.frame = frame

    def select_window(self, name):
        def activate_window():
            self.desktop.activate_window(f"^{name}.tif")
            return self.desktop.evaluate("getTitle()") == f"{name}.tif"

        wait_until(activate_window)
        self.window = name

    def signal_servers(self, method):
        for server in self.desktop.find_servers():
            with contextlib.suppress(psutil.NoSuchProcess):
                getattr(server, method)()

    def assert_edits_are_stored(self):
        self.signal_servers("resume")
        self.desktop.wait_until_idle()
        rows = read_summary(self.output_directory).set_index("image")
        for name, expected in self.expected.items():
            edits = load_edits(get_edits_path(self.output_directory, name))
            stored = (
                [tuple(edit.drawn_shape.points[0, ::-1]) for edit in edits.items] if edits else []
            )
            assert stored == expected, name
            assert name in rows.index or not expected


@pytest.fixture
def user(fiji, field, tmp_path, tracking):
    with Desktop(fiji) as desktop:
        yield User(desktop, field.image, tmp_path / "in", tracking)


@pytest.mark.parametrize("tracking", ["off"])
def test_gestures_keep_their_frame_window_and_order_while_server_is_stalled(user):
    desktop = user.desktop
    user.signal_servers("suspend")
    for x in (20, 40, 60):
        user.click((x, 50))
    user.undo()
    for x in (80, 100, 120):
        user.click((x, 50))
    user.select_frame(2)
    user.click((30, 150))
    user.click_other_window((150, 30))
    desktop.run_macro("close();")
    # Every display thread stops waiting for the request lock, so they then run in any order.
    wait_until(lambda: len(desktop.find_clients()) == 9)
    user.signal_servers("kill")
    user.assert_edits_are_stored()

    # Each frame displays the markers of its own edits, and frame 3 has no overlay.
    def count_markers():
        pixels = np.asarray(desktop.take_screenshot().crop((100, 200, 400, 500)))
        is_marker = (pixels[..., 0] > 150) & (pixels[..., 1] < 90) & (pixels[..., 2] > 150)
        return ndimage.label(ndimage.binary_dilation(is_marker))[1], np.ptp(
            pixels[60:200, 20:180], axis=2
        ).any()

    for frame, expected in ((1, (5, True)), (3, (0, False)), (2, (1, True))):
        user.select_frame(frame)
        wait_until(lambda expected=expected: count_markers() == expected)
    assert desktop.evaluate('Table.size("TJ Summary")') == "3"


@pytest.mark.parametrize("tracking", ["on"])
def test_random_gestures_kills_and_stalls_store_exactly_the_gestures(user):
    rng = np.random.default_rng(21)
    actions = (
        8 * ["click"] + 4 * ["undo", "frame", "other"] + 2 * ["window", "kill", "suspend", "resume"]
    )
    for action in rng.permutation(actions):
        if action == "click" or (action == "undo" and not user.edits):
            user.click(rng.integers(10, SIZE_PX - 10, 2))
        elif action == "other":
            user.click_other_window(rng.integers(10, SIZE_PX - 10, 2))
        elif action == "undo":
            user.undo()
        elif action == "frame":
            user.select_frame(int(rng.integers(1, 4)))
        elif action == "window":
            user.select_window("still" if user.window == "movie" else "movie")
        else:
            user.signal_servers(action)
    user.assert_edits_are_stored()
