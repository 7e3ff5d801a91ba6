"""Writing colour maps and figures from a result directory."""

from collections.abc import Sequence
from pathlib import Path

from tj_skeleton.errors import InputError
from tj_skeleton.io.atomic import replace_atomically
from tj_skeleton.measures.columns import find_measure
from tj_skeleton.output.figure import FigureOptions, draw_colour_map, save_figure
from tj_skeleton.results.exports import open_result, reject_protected_target
from tj_skeleton.results.writer import MAP_PREFIX, is_generated_map


def write_colour_map(
    directory: Path, measure: str, limits: tuple[float, float] | None = None
) -> Path:
    """Draw `measure` from the result in `directory`, save it there, and return its path."""
    saved = open_result(directory)
    target = directory / f"{MAP_PREFIX}{'-'.join(find_measure(measure))}.png"
    if target.exists() and not is_generated_map(target):
        raise InputError(
            f"{target} was not written by TJ Skeleton, or has been changed since. "
            "Rename it, and run this again."
        )
    figure = draw_colour_map(saved, measure, limits)
    with replace_atomically(target) as temporary_path:
        figure.savefig(temporary_path, pil_kwargs={"compress_level": 1})
    return target


def write_figure(directories: Sequence[Path], target: Path, options: FigureOptions) -> list[str]:
    """Save a figure of the results in `directories`, and return sentences for its legend."""
    if target.suffix.lower() not in (".svg", ".pdf", ".png") or target.is_dir():
        raise InputError(f"Cannot write a figure to {target}. Give a .svg, .pdf or .png file.")
    results = list(map(open_result, directories))
    for saved in results:
        reject_protected_target(saved, target)
    with replace_atomically(target) as temporary_path:
        return save_figure(results, options, temporary_path)
