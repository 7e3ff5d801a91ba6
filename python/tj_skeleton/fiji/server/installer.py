"""Installing the macros, and registering them in the Plugins menu of Fiji or ImageJ."""

import io
import os
import sys
import zipfile
from pathlib import Path

from tj_skeleton.errors import InputError
from tj_skeleton.fiji.installation import find_fiji_root
from tj_skeleton.fiji.server import client
from tj_skeleton.fiji.server.dialog import SETTINGS, declare_point_tool, declare_setting
from tj_skeleton.fiji.server.protocol import (
    COLOUR_BY,
    CORRECTIONS,
    EDIT_CHOICES,
    LINK_CORRECTIONS,
    TABLES,
    UNDO,
    VIEWS,
    encode_text,
)
from tj_skeleton.io.atomic import replace_atomically, translate_write_errors
from tj_skeleton.io.resources import __version__, get_resource_directory
from tj_skeleton.tracing.edits import EDIT_KINDS

MENU_NAME = "TJ Skeleton"
COMMANDS = (
    "Run TJ Skeleton",
    "TJ Skeleton on a Folder",
    "Correct TJ Skeleton",
    "Review TJ Skeleton",
    "Score TJ Skeleton",
    "TJ Skeleton Tools",
    "Table Action",
)
_JAR_NAME = "TJ_Skeleton.jar"


def install_macros(fiji: Path) -> Path:
    """Install or upgrade the macros in the Fiji or ImageJ at `fiji`, and return their directory."""
    if (root := find_fiji_root(fiji)) is None or not (root / "plugins").is_dir():
        raise InputError(
            f"{fiji} has no plugins directory. Give the directory that "
            "File > Show Folder > ImageJ opens."
        )
    directory = root / "plugins" / MENU_NAME
    with translate_write_errors(directory):
        # An unchanged jar is not rewritten, because on Windows a running Fiji holds it open.
        for path, content in _find_outdated_files(directory).items():
            with replace_atomically(path) as temporary_path:
                temporary_path.write_bytes(content)
        for path in _find_legacy_files(directory):
            path.unlink()
    return directory


def verify_installation(directory: Path) -> None:
    """Raise `InputError` unless the macros in `directory` are current and registered exactly once."""
    outdated = _find_outdated_files(directory)
    if any(path.parent == directory for path in outdated):
        problem = "is for another version or another Python"
    elif outdated:
        problem = f"is not in the Plugins menu, because {_JAR_NAME} is missing or modified"
    elif legacy := _find_legacy_files(directory):
        problem = f"contains {legacy[0].name} of an earlier version, which duplicates a command"
    else:
        return
    raise InputError(
        f"{directory} {problem}. Run: tj-skeleton install-macro {directory.parents[1]}"
    )


def _get_installed_name(macro_name: str) -> str:
    """Return a file name that neither program lists by itself, so that only the jar registers it.

    Fiji would run an .ijm on a pooled thread, where a calling macro's batch mode has another current
    image. ImageJ lists a .txt whose name has an underscore, and Fiji lists no .txt.
    """
    return macro_name.lower().replace("_", "-").replace(" ", "-") + ".txt"


def _find_outdated_files(directory: Path) -> dict[Path, bytes]:
    """Return the expected content of each file that is missing or differs."""
    expected = {directory / name: text.encode() for name, text in _build_macros().items()}
    expected[directory.parent / _JAR_NAME] = _build_jar()
    return {
        path: content
        for path, content in expected.items()
        if not path.is_file() or path.read_bytes() != content
    }


def _find_legacy_files(directory: Path) -> list[Path]:
    """Releases up to 0.2.0 installed each command as an .ijm, and up to 0.3.1 as a .txt."""
    stems = [command.replace(" ", "_") for command in COMMANDS]
    names = [stem + suffix for stem in stems for suffix in (".ijm", ".txt")]
    return [path for name in (*names, "toolbar.ijm") if (path := directory / name).exists()]


def _build_jar() -> bytes:
    """Return a jar with only a `plugins.config`, which both Fiji and ImageJ read."""
    lines = [
        f'Plugins>{MENU_NAME}, "{command}", '
        f'ij.plugin.Macro_Runner("{MENU_NAME}/{_get_installed_name(command)}")\n'
        for command in COMMANDS
    ]
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as jar:
        jar.writestr(zipfile.ZipInfo("plugins.config"), "".join(lines))  # with a fixed timestamp
    return buffer.getvalue()


def _build_macros() -> dict[str, str]:
    """Return each macro's file name and text, for this Python and this version."""
    directory = get_resource_directory("fiji-macros")
    constants = _generate_constants()
    library = "\n".join(path.read_text() for path in sorted(directory.glob("library/*.ijm")))
    texts = {path.stem: path.read_text() for path in directory.glob("*.ijm")}
    texts["toolbar"] += "".join(map(declare_point_tool, SETTINGS))
    return {
        _get_installed_name(name): f"{constants}\n\n{text}\n{library}"
        for name, text in texts.items()
    }


def _generate_constants() -> str:
    edit_help = [f"{kind}: {EDIT_KINDS[kind]}" for kind in CORRECTIONS]
    edit_help += [f"{kind}: {shape}" for kind, shape in LINK_CORRECTIONS.items()]
    python_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    # Character codes need no quoting, and do not depend on the encoding that ImageJ assumes.
    texts = {
        "Python": sys.executable,
        # A Windows venv's python.exe is a launcher, so Fiji would not be the client's parent process.
        "ClientPython": vars(sys)["_base_executable"] if os.name == "nt" else sys.executable,
        "Client": client.__file__,
        "PythonPath": "PYTHONPATH=" + os.pathsep.join(str(Path(p).absolute()) for p in python_path),
        "Version": __version__,
        "EditHelp": "\n".join(["Select first.", *edit_help, f"{UNDO}: removes the last edit"]),
    }
    arrays = {
        "Settings": map(declare_setting, SETTINGS),
        "Views": VIEWS,
        "Colours": COLOUR_BY,
        "Tables": TABLES,
        "Edits": EDIT_CHOICES,
    }
    lines = [
        f'function tjGet{name}() {{ return "" + tjDecodeText("{encode_text(text)}"); }}'
        for name, text in texts.items()
    ]
    lines += [f'var tj{name} = split("{"|".join(items)}", "|");' for name, items in arrays.items()]
    return "\n".join(lines)
