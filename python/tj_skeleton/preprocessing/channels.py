"""Selection of the traced, measured and nuclear channels. An ambiguous choice is an error."""

import itertools

import cv2
import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Array, blur_image
from tj_skeleton.io.image_source import ImageSource
from tj_skeleton.preprocessing.stack_validation import MAX_CHANNEL_COUNT
from tj_skeleton.settings import Settings

_MIN_COLOUR_STRENGTH = 0.03  # mean absolute deviation, relative to the strongest colour's
# JPEG and tinted lookup tables leak one stain into other colours. A colour shows the same stain as
# the strongest one if their correlation exceeds a threshold, interpolated by relative strength.
_COLOUR_STRENGTHS, _SAME_STAIN_CORRELATIONS = (0.1, 0.3, 0.6), (0.3, 0.75, 0.95)


def select_channels(
    source: ImageSource, settings: Settings
) -> tuple[int, tuple[int, ...], int | None]:
    """Return the 0-based (traced, measured, nuclear) channels of `source` that `settings` requests."""
    measured = {select_channel(source, c, "--measure-channel") for c in settings.measured_channels}
    nuclear = None
    if settings.nuclei_channel is not None:
        nuclear = select_channel(source, settings.nuclei_channel, "--nuclei-channel")
    remaining = set(range(len(source.channel_names))) - measured - {nuclear}
    is_implied = settings.channel is None and len(remaining) == 1 < len(source.channel_names)
    traced = min(remaining) if is_implied else select_channel(source, settings.channel)
    if traced not in remaining:
        option = "--nuclei-channel" if traced == nuclear else "--measure-channel"
        raise InputError(
            f"Channel {traced + 1} is the one that is traced, and is always measured. "
            f"Give {option} another channel, or choose the junction stain with --channel."
        )
    return traced, tuple(sorted(measured)), nuclear


def select_channel(
    source: ImageSource, requested: int | str | None, option: str = "--channel"
) -> int:
    """Return the 0-based index of the `requested` channel.

    `requested` is a 1-based number, a name, or None for the only channel with signal. Raises
    `InputError`, naming the command-line `option`, unless exactly one channel matches.
    """
    if source.error_message:
        raise InputError(source.error_message)
    listing = ", ".join(
        f"{n} ({name})" if name else str(n) for n, name in enumerate(source.channel_names, 1)
    )
    if requested is None:
        matches = [0] if len(source.channel_names) == 1 else _find_channels_with_signal(source)
        if len(matches) > 1:
            raise InputError(
                f"The image has channels {listing}. Choose the junction stain with --channel."
            )
        return matches[0]
    text = str(requested).strip().casefold()
    if text.isdecimal() and 1 <= int(text) <= len(source.channel_names):
        return int(text) - 1
    matches = [n for n, name in enumerate(source.channel_names) if name and name.casefold() == text]
    if len(matches) != 1:
        if len(source.channel_names) == 1 and 1 < source.slice_count <= MAX_CHANNEL_COUNT:
            listing += f". If its {source.slice_count} slices are channels, add --axes CYX"
        raise InputError(
            f"There is no single channel {requested!r}. Give {option} one of: {listing}."
        )
    return matches[0]


def _find_channels_with_signal(source: ImageSource) -> list[int]:
    """Return the channels that show distinct stains. The search may stop at two."""
    channels = range(len(source.channel_names))
    if not source.is_rgb:
        return list(itertools.islice((c for c in channels if not _is_blank(source, c)), 2)) or [0]
    step = max(1, max(source.shape) // 1024)
    planes = np.array(
        [
            np.max([source.read_plane(c, z)[::step, ::step] for z in range(source.slice_count)], 0)
            for c in channels
        ],
        np.float32,
    )
    # White padding, text and scale bars appear in every colour, so they are masked.
    white = cv2.dilate((planes.min(0) > 0.85 * planes.max()).view(np.uint8), np.ones((7, 7))) > 0
    if white.all():
        return [0]
    weight = blur_image((~white).astype(np.float32), 4).clip(1e-3)
    detail = np.array(
        [(plane - blur_image(plane * ~white, 4) / weight)[~white] for plane in planes]
    )
    strengths = np.abs(planes[:, ~white] - np.median(planes[:, ~white], 1, keepdims=True)).mean(1)
    strongest = int(strengths.argmax())
    distinct = [strongest]
    for colour in set(channels) - {strongest}:
        if strengths[colour] > _MIN_COLOUR_STRENGTH * strengths[strongest]:
            threshold = float(
                np.interp(
                    strengths[colour] / strengths[strongest],
                    _COLOUR_STRENGTHS,
                    _SAME_STAIN_CORRELATIONS,
                )
            )
            distinct += [colour] * (
                _compute_correlation(detail[colour], detail[strongest]) < threshold
            )
    return distinct


def _is_blank(source: ImageSource, channel: int) -> bool:
    first = source.read_plane(channel, 0)[0, 0]
    return all((source.read_plane(channel, z) == first).all() for z in range(source.slice_count))


def _compute_correlation(first: Array, second: Array) -> float:
    first, second = first - first.mean(), second - second.mean()
    return float((first * second).mean() / max(first.std() * second.std(), 1e-30))
