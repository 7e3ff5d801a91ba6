"""`Settings` as fields of the macros' dialogs."""

from dataclasses import Field, fields
from typing import Any

from tj_skeleton.errors import InputError
from tj_skeleton.settings import Settings, is_numeric_setting

SETTINGS = fields(Settings)


def format_label(setting: Field[Any]) -> str:
    """ImageJ displays an underscore as a space, and uses the lower-case label as the macro key."""
    flag: str = setting.metadata["flag"]
    return flag.removeprefix("--").replace("-", "_").capitalize()


def replace_flags_with_labels(message: str) -> str:
    """Return `message` with each command-line flag replaced by its dialog label."""
    for setting in SETTINGS:
        message = message.replace(setting.metadata["flag"], format_label(setting).replace("_", " "))
    return message


def parse_setting(setting: Field[Any], text: str) -> Any:
    try:
        return float(text.replace(",", ".")) if is_numeric_setting(setting) else text
    except ValueError as error:
        raise InputError(
            f"{setting.metadata['flag']} is {text!r}. Give a number, or leave it blank."
        ) from error


def declare_setting(setting: Field[Any]) -> str:
    """Return "name;macro key;label;flags;choices", which `dialog.ijm` parses."""
    metadata, label = setting.metadata, format_label(setting)
    hint = metadata.get("hint", setting.default and f"usually {setting.default}")
    flags = [flag for flag in ("rare", "remembered") if metadata.get(flag)]
    is_path = "Path" in str(setting.type)
    flags.append("choice" if "choices" in metadata else "file" if is_path else "text")
    choices = ",".join([" ", *metadata.get("choices", ())])
    caption = f"{label} ({hint})" if hint else label
    return ";".join([setting.name, label.lower(), caption, " ".join(flags), choices])


def declare_point_tool(setting: Field[Any]) -> str:
    """Return the toolbar macro for a setting that is a point in the image, or else ""."""
    if setting.metadata["metavar"] != "X,Y":
        return ""
    name = f"Set {format_label(setting)} Tool - C037O22bbL08f8L808f"
    return f'macro "{name}" {{ tjHandleMouse("set {setting.name}"); }}\n'
