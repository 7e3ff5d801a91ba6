"""What is in an image without being in the specimen: burnt-in text, and a detector's ripple."""

import string

import numpy as np
from PIL import Image as PillowImage
from PIL import ImageDraw, ImageFont

from tj_skeleton.geometry.arrays import Image, Shape, blur_image
from tj_skeleton.simulation.sampling import sample_log_uniform

_CHARACTERS = list(string.ascii_letters + 2 * string.digits + "    -:.")


def render_text(rng: np.random.Generator, shape: Shape) -> Image:
    """Return the fraction of each pixel that is covered by burnt-in labels and scale bars."""
    canvas = PillowImage.new("L", shape[::-1])
    draw = ImageDraw.Draw(canvas)
    for _ in range(rng.integers(1, 4)):
        size_px = sample_log_uniform(rng, 6, 36)
        y, x = (rng.uniform(0, 0.85, 2) * shape).tolist()
        text = "".join(rng.choice(_CHARACTERS, rng.integers(1, 13)))
        stroke_px = float(rng.choice([0, 0, size_px / 30]))
        draw.text((x, y), text, 255, ImageFont.load_default(size_px), stroke_width=stroke_px)
        if rng.random() < 0.5:
            top = y + 1.4 * size_px
            right, bottom = x + size_px * rng.uniform(2, 8), top + size_px * rng.uniform(0, 0.4)
            draw.rectangle((x, top, right, bottom), 255)
    return blur_image(np.asarray(canvas, np.float32) / 255, rng.uniform(0.2, 0.8))


def render_ripple(rng: np.random.Generator, shape: Shape) -> Image:
    """Render straight, evenly spaced stripes from electrical interference, from 0 to 1."""
    angle, period_px = rng.uniform(0, np.pi), sample_log_uniform(rng, 4, 60)
    y, x = np.indices(shape, np.float32)
    phase = (y * float(np.sin(angle)) + x * float(np.cos(angle))) * (2 * np.pi / period_px)
    sigma_px = sample_log_uniform(rng, 0.4, period_px / 4)
    stripes = np.exp((period_px / (2 * np.pi * sigma_px)) ** 2 * (np.cos(phase) - 1))
    return np.asarray((stripes - stripes.min()) / max(np.ptp(stripes), 1e-6), np.float32)
