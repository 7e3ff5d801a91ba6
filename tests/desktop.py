"""ImageJ or Fiji on a virtual display, driven by macros and by real mouse and key events.

The tests use `IJ_JAR`, or the Fiji installation that the environment variable `FIJI_DIR` names.
"""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import psutil
from PIL import ImageGrab

from helpers import IJ_JAR
from tj_skeleton.fiji.installation import find_bundled_javas, find_fiji_root

FIJI_ROOT = None
if given := os.environ.get("FIJI_DIR"):
    FIJI_ROOT = find_fiji_root(Path(given))
    assert FIJI_ROOT, f"FIJI_DIR={given} is not a Fiji directory"
IMAGEJ = FIJI_ROOT or IJ_JAR  # for the bridge and for --imagej
TIMEOUT_S = 300
TOOL_NAMES = {
    "b": "Draw Border", "d": "Delete Border", "k": "Mark Break", "j": "Reject Break",
    "e": "Exclude Area or Lesion", "u": "Link Cells",
}  # fmt: skip

# Runs each request.ijm that appears in the directory, and prints its return value.
_REQUEST_LOOP = """request = getArgument() + "/request.ijm";
    while (true) {
        while (!File.exists(request)) wait(20);
        reply = "" + runMacro(request);
        deleted = File.delete(request);
        File.append("reply " + reply, "/dev/stdout");
    }"""


def wait_until(condition, timeout_s=TIMEOUT_S):
    """Poll `condition`, and return its first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_s} s"
        time.sleep(0.05)
    return value


def create_imagej_directory(directory):
    """Create an application directory to install into. `FIJI_DIR` is linked, and never modified."""
    (directory / "plugins").mkdir(parents=True)
    if FIJI_ROOT:
        names = (
            "jars",
            "lib",
            "luts",
            "macros",
        )  # not "scripts", some of which open dialogs at startup
        for path in (*(FIJI_ROOT / name for name in names), *FIJI_ROOT.glob("plugins/*")):
            if not path.name.startswith(("TJ Skeleton", "TJ_Skeleton")):
                (directory / path.relative_to(FIJI_ROOT)).symlink_to(path)
    return directory


def _build_fiji_command(directory):
    """Return the options of Fiji's launcher, without the update check or the instance listener."""
    homes = [home for _, home in find_bundled_javas(FIJI_ROOT)] or [os.environ.get("JAVA_HOME")]
    jars = sorted([*directory.glob("jars/*.jar"), *directory.glob("jars/*/*.jar")])
    jars += sorted(directory.glob("plugins/*.jar"))
    packages = ("base/java.lang", "base/java.util", "desktop/java.awt", "desktop/sun.awt.X11")
    return [
        Path(homes[0], "bin/java") if homes[0] else "java",
        *(f"--add-opens=java.{package}=ALL-UNNAMED" for package in packages),
        # Without imagej2.dir, Fiji opens its Welcome window. That converts the active image to
        # ImageJ2 and back, which copies its selection into its overlay.
        *(f"-D{name}.dir={directory}" for name in ("plugins", "imagej", "imagej2", "ij", "fiji")),
        "-Dimagej.updater.disableAutocheck=true",
        "-Dscijava.context.strict=false",
        "-Dpython.cachedir.skip=true",
        *("-cp", os.pathsep.join(map(str, jars)), "net.imagej.Main", "--forbid-single-instance"),
    ]


def _build_imagej_command(directory, lists_txt_macros):
    """Unless `lists_txt_macros`, `ij.Menus` is patched to ignore .txt macros, as Fiji's is."""
    classpath = [IJ_JAR]
    if not lists_txt_macros:
        classpath.insert(0, directory / "patch.jar")
        with zipfile.ZipFile(IJ_JAR) as jar, zipfile.ZipFile(classpath[0], "w") as patch:
            # This string constant is used only by Menus.validMacroName.
            menus = jar.read("ij/Menus.class").replace(b"\x00\x04.txt", b"\x00\x04.off")
            patch.writestr("ij/Menus.class", menus)
    classpath = os.pathsep.join(map(str, classpath))
    return ["java", "-cp", classpath, "ij.ImageJ", "-port0", "-ijpath", directory]


class VirtualDisplay(contextlib.ExitStack):
    """An X server, and the processes that run on it. All are terminated on exit."""

    def __init__(self, directory, size=(1280, 900)):
        super().__init__()
        self.directory, self._next_error_check = directory, 0
        self.environment = os.environ | {"LC_ALL": "C.UTF-8"}
        # Not under `directory`, because the length of a socket's path is limited.
        self.temporary_directory = tempfile.mkdtemp()
        self.callback(shutil.rmtree, self.temporary_directory, ignore_errors=True)
        geometry = "{}x{}x24".format(*size)
        xvfb = self.start_process(
            "Xvfb", "-displayfd", 1, "-nolisten", "tcp", "-noreset", "-screen", 0, geometry
        )
        self.environment["DISPLAY"] = ":" + xvfb.stdout.readline().decode().strip()
        self.callback(self._wait_for_server_exit)

    def __exit__(self, error_type, *details):
        if error_type:  # an error dialog is visible only on the display
            self.take_screenshot().save(self.directory / "failure.png")
        return super().__exit__(error_type, *details)

    def start_process(self, *command):
        process = subprocess.Popen(
            list(map(str, command)),
            bufsize=0,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=self.environment,
            start_new_session=True,
        )
        self.callback(process.stdout.close)
        self.callback(_terminate_group, process)
        return process

    def start_imagej(self, *arguments, lists_txt_macros=False):
        directory = self.directory
        if FIJI_ROOT:
            java, *command = _build_fiji_command(directory)
            if "-batch" not in arguments:  # otherwise the main window appears only after the macro
                command.append("--showUI")
        else:
            java, *command = _build_imagej_command(directory, lists_txt_macros)
        options = [f"-Duser.home={directory}", f"-Djava.io.tmpdir={self.temporary_directory}"]
        self.imagej = self.start_process(
            java, *options, "-XX:TieredStopAtLevel=1", *command, *arguments
        )

    def read_line(self, timeout_s=TIMEOUT_S):
        """Return the next line of ImageJ's standard output."""

        def has_output():
            if time.monotonic() > self._next_error_check:  # an error dialog blocks only its thread
                search = ("search", "--onlyvisible", "--name", "^Macro Error", "sleep", 1)
                assert not self.run_xdotool(*search), "a macro failed; see failure.png"
                self._next_error_check = time.monotonic() + 3
            return select.select([self.imagej.stdout], [], [], 1)[0]

        wait_until(has_output, timeout_s)
        line = self.imagej.stdout.readline()
        assert line, "ImageJ exited"
        return line.decode().rstrip("\n")

    def run_xdotool(self, *arguments):
        """Return whether xdotool succeeded."""
        command = ["xdotool", *map(str, arguments)]
        options = {"env": self.environment, "capture_output": True, "timeout": TIMEOUT_S}
        return subprocess.run(command, **options, check=False).returncode == 0

    def find_servers(self):
        """Return the Python server processes of this display's ImageJ."""
        return [
            process
            for process in psutil.process_iter(["cmdline"])
            if (command := process.info["cmdline"] or [])[3:5] == ["tj_skeleton", "macro"]
            and command[5].startswith(self.temporary_directory)
        ]

    def find_clients(self):
        """Return the client processes that are waiting for a reply."""
        return psutil.Process(self.imagej.pid).children()

    def take_screenshot(self):
        return ImageGrab.grab(xdisplay=self.environment["DISPLAY"])

    def _wait_for_server_exit(self):
        """A server completes its saves after ImageJ has exited."""
        for server in self.find_servers():
            with contextlib.suppress(psutil.NoSuchProcess):
                server.resume()
        wait_until(lambda: not self.find_servers())


def _terminate_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL if process.args[0] != "Xvfb" else signal.SIGTERM)
    process.wait()


def run_macro(directory, macro, *arguments, until="finished", gui=False, **options):
    """Run `macro` in a new ImageJ process, and return the lines that it printed.

    The macro receives `arguments` in the array `args`. An error dialog blocks, so ImageJ is
    terminated at the first line that starts with `until`. With `gui`, ImageJ has its windows.
    Otherwise it is started with -batch.
    """
    script = directory / "test.ijm"
    print_log = 'File.append(getInfo("log"), "/dev/stdout");' if gui else ""
    script.write_text(
        f'args = split(getArgument(), "|");\n{macro}\nprint("finished");\n{print_log}'
    )
    with VirtualDisplay(directory) as display:
        argument = "|".join(map(str, arguments)) or "|"
        display.start_imagej("-macro" if gui else "-batch", script, argument, **options)
        lines = []
        while not (lines and lines[-1].startswith(until)):
            lines.append(display.read_line())
            print(lines[-1])  # pytest shows it on failure
    return lines


class Desktop(VirtualDisplay):
    """ImageJ's GUI with a window manager, a mouse and a keyboard."""

    def __init__(self, directory, size=(1280, 900)):
        super().__init__(directory, size)
        self.start_process("openbox")  # without a window manager, no window has keyboard focus
        (directory / "request.ijm").unlink(missing_ok=True)
        (directory / "loop.ijm").write_text(_REQUEST_LOOP)
        self.start_imagej("-macro", directory / "loop.ijm", directory)

    def run_macro(self, macro, timeout_s=TIMEOUT_S):
        """Run `macro`, and return its return value."""
        (self.directory / "request.tmp").write_text(macro)
        (self.directory / "request.tmp").rename(self.directory / "request.ijm")
        while not (line := self.read_line(timeout_s)).startswith("reply "):
            pass
        return line.removeprefix("reply ").strip()

    def evaluate(self, expression):
        return self.run_macro(f'value = {expression}; return "" + value;')

    def wait_until(self, condition, timeout_s=TIMEOUT_S):
        """Wait until the macro expression `condition` is true."""
        macro = f'if ({condition}) return "true"; return "false";'
        wait_until(lambda: self.run_macro(macro) == "true", timeout_s)

    def activate_window(self, title):
        """Wait for a window whose title matches the regular expression, and give it the focus."""
        search = ("search", "--onlyvisible", "--name", title)
        wait_until(lambda: self.run_xdotool(*search, "windowactivate", "--sync"))

    def confirm_dialog(self, title):
        """Wait for the dialog whose title matches the regular expression, and press Return in it."""
        self.activate_window(title)
        search = ("search", "--onlyvisible", "--name", title)
        wait_until(
            lambda: (
                not self.run_xdotool(
                    *search, "windowactivate", "key", "--window", 0, "Return", "sleep", 0.5
                )
            )
        )

    def wait_until_idle(self):
        """Wait until every gesture is displayed and saved."""
        threads = 'call("java.lang.Thread.getAllStackTraces")'
        self.wait_until(f'indexOf({threads}, "TJ Queue Tool") < 0')

    def convert_to_screen(self, points):
        """Return the screen coordinates of (x, y) `points` of the active image."""
        centre = 'getLocationAndSize(x, y, w, h); return "" + (x + w / 2) + " " + (y + h / 3);'
        probe = np.array(self.run_macro(centre).split(), float).astype(int)
        cursor = 'getCursorLoc(x, y, z, flags); return "" + x + " " + y + " " + getZoom();'

        def locate_cursor():
            return np.array(self.run_macro(cursor).split(), float)

        def probe_cursor():
            """Return the cursor at `probe`, once ImageJ has processed a move of known length."""
            self.run_xdotool("mousemove", *(probe - 40), "sleep", 0.1)
            before = locate_cursor()
            self.run_xdotool("mousemove", *probe, "sleep", 0.1)
            after = locate_cursor()
            is_current = np.allclose(after[:2] - before[:2], 40 / after[2], atol=1.01)
            return is_current and tuple(after)

        *origin, zoom = wait_until(probe_cursor)
        return probe + (np.array(points, float) - origin) * zoom

    def get_shared(self, key):
        """Return the value of the macros' `tjGetShared(key)`."""
        return self.evaluate(f'call("java.lang.System.getProperty", "tj-skeleton.{key}", "")')

    def select_tool(self, key):
        """Press the shortcut `key` until its tool is selected. A window that is opening drops keys."""
        wait_until(
            lambda: (
                self.run_xdotool("key", key, "sleep", 0.1)
                and self.evaluate("IJ.getToolName") == f"{TOOL_NAMES[key]} Tool"
            )
        )

    def press_shortcut(self, key):
        """Press `key`, and return whether the toolbar accepted the gesture."""
        number, rejection_count = self.get_shared("sequence"), self._count_rejections()
        self.run_xdotool("key", key)
        wait_until(
            lambda: (
                self.get_shared("sequence") != number or self._count_rejections() > rejection_count
            )
        )
        wait_until(lambda: self.get_shared("gesture lock") != "held")
        return self._count_rejections() == rejection_count

    def drag(self, points):
        """Click or drag through the screen `points`, and return whether the tool accepted that.

        A tool polls the mouse, so each event is sent once the tool has seen the previous one.
        """
        (x, y), *others = [(round(x), round(y)) for x, y in points]
        number, rejection_count = self.get_shared("sequence"), self._count_rejections()
        self.run_xdotool("mousemove", x, y, "mousedown", 1)
        wait_until(
            lambda: (
                self.get_shared("gesture lock") == "held"
                or self.get_shared("sequence") != number
                or self._count_rejections() > rejection_count
            )
        )
        is_accepted = self._count_rejections() == rejection_count
        for count, (x, y) in enumerate(others if is_accepted else [], 2):
            self.run_xdotool("mousemove", x, y)
            self.wait_until(f"Roi.size >= {count}")
        self.run_xdotool("mouseup", 1)
        self.release_time = time.perf_counter()
        wait_until(lambda: self.get_shared("gesture lock") != "held")
        return is_accepted

    def read_log(self):
        return self.evaluate('replace("" + getInfo("log"), "\\n", " ")')

    def _count_rejections(self):
        return self.read_log().count("Repeat it")


def plan_corrections(result, region=None):
    """Return a tool's shortcut and suitable (x, y) points for each of the five kinds of correction.

    `region` is the x, y and half-width of a square that must contain them.
    """
    diameter_px, cells = result.cell_diameter_px, result.cells
    used_points = []

    def select_row(table):
        """Return the first row that is distant from the image boundary and from earlier ones."""
        for row in table.itertuples():
            point = np.array([row.x_px, row.y_px])
            is_valid = (np.minimum(point, result.graph.shape[::-1] - point) > diameter_px).all()
            is_valid &= region is None or np.abs(point - region[:2]).max() < region[2]
            if is_valid and all(np.hypot(*(point - p)) > 1.8 * diameter_px for p in used_points):
                used_points.append(point)
                return row, point
        raise AssertionError("the image has no suitable object for this correction")

    inner_edges = result.edges.dropna(subset=["cell_a", "cell_b"]).query("break_count == 0")
    inner_edges = inner_edges.sort_values("length_px", ascending=False)
    break_point = select_row(result.breaks.sort_values("length_px", ascending=False))[1]
    cell, centre = select_row(cells.sort_values("area_px2", ascending=False))
    outline = list(result.graph.outlines)[cell.id - 1][:, ::-1]
    border_point = select_row(inner_edges)[1]
    path = list(result.graph.paths)[select_row(inner_edges)[0].id - 1][:, ::-1]
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    circle = 0.7 * diameter_px * np.column_stack([np.cos(angles), np.sin(angles)])
    return {
        "b": [outline[0], centre, outline[len(outline) // 2]],
        "d": [border_point],
        "k": path[np.linspace(0.2 * len(path), 0.8 * len(path), 3).astype(int)],
        "j": [break_point],
        "e": select_row(cells)[1] + circle,
    }
