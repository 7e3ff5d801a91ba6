"""Fields whose tissue, stain, damage and imaging faults are all random: the training distribution."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Image,
    PointValues,
    Shape,
    blur_image,
    rescale_points,
    resize_image,
)
from tj_skeleton.simulation import microscope
from tj_skeleton.simulation.artifacts import render_ripple
from tj_skeleton.simulation.borders import render_borders
from tj_skeleton.simulation.cytoplasm import render_cells, render_particles
from tj_skeleton.simulation.damage_patterns import sample_damage_fraction, sample_stain_levels
from tj_skeleton.simulation.deformation import Boundary
from tj_skeleton.simulation.mosaic import Mosaic, make_mosaic
from tj_skeleton.simulation.occluders import render_occluders
from tj_skeleton.simulation.random_parameters import (
    sample_mosaic_parameters,
    sample_stain,
    sample_style,
)
from tj_skeleton.simulation.sampling import (
    sample_choice,
    sample_log_uniform,
    sample_log_uniform_or_zero,
)
from tj_skeleton.simulation.specimen import Specimen
from tj_skeleton.simulation.staining import Stain, sample_gaps
from tj_skeleton.simulation.substrate import render_choroid
from tj_skeleton.simulation.synthetic_damage import erase_stain
from tj_skeleton.simulation.textures import generate_grain, generate_smooth_noise

_REAL_CYTOPLASM_PROBABILITY = 0.13
_BOUNDARY_PROBABILITY = 0.1  # that a specimen's edge, a wound or an unstained region is in view
_FAULT_PROBABILITY = 0.62  # that a field may have defocus, blur, occluders and text
# The conditions under which a border is ungraded. Each pair is a ramp from graded to ungraded.
_BLUR = (0.17, 0.22)  # sigma in cell diameters, at which the mosaic itself disappears
_DEFOCUS = (2.5, 3.5)  # sigma over that of the borders in focus
_SIGNAL_TO_NOISE = (2.6, 1.6)  # of a stretch that is 0.3 cell diameters long
_CLIPPED = (0.1, 0.3)  # fraction of the area in which a dim border would be clipped to black
_SATURATED = (0.6, 0.85)  # fraction of the area that is clipped to white
OCCLUDED = (0.5, 1.0)  # an occluder's intensity over a border's


def simulate_random_field(
    rng: np.random.Generator,
    shape: Shape,
    diameter_px: float,
    *,
    interior_sets: Sequence[Array] = (),
) -> Specimen:
    """Return a float32 field in a random style, with its ungraded regions.

    `interior_sets` holds real cytoplasm, to put between the borders of some fields. Each set is
    (N, S, S) float32; see `render_cells`.
    """
    (style, border_sigma), interiors = sample_style(rng, diameter_px), None
    if interior_sets and rng.random() < _REAL_CYTOPLASM_PROBABILITY:
        interiors = interior_sets[int(rng.integers(len(interior_sets)))]
        interiors = interiors * sample_log_uniform(rng, 0.7, 3)
    boundary = Boundary.from_random(rng, shape, diameter_px)
    beyond = sample_choice(rng, {"invisible": 0.55, "wound": 0.27, "unstained": 0.18})
    beyond = beyond if rng.random() < _BOUNDARY_PROBABILITY else "tissue"
    stain = sample_stain(rng, style, diameter_px, max(border_sigma, 0.45 / diameter_px))
    parameters = sample_mosaic_parameters(rng, style, diameter_px)
    parameters = replace(parameters, wound=boundary if beyond == "wound" else None)
    has_holes = interiors is None and rng.random() < (0.3 if style == "endothelium" else 0.05)
    if has_holes := has_holes and stain.cytoplasm > 0.15:
        parameters = replace(
            parameters,
            lost_cell_fraction=sample_log_uniform(rng, 0.005, 0.1),
            interstitial_fraction=sample_log_uniform_or_zero(rng, 0.6, 0.02, 0.2),
            hole_fraction=1,
        )
        stain = replace(
            stain,
            substrate="empty",
            cell_free_level=stain.cytoplasm * rng.uniform(0, 0.2),
            cell_spread=min(stain.cell_spread, 0.3),
        )
    mosaic = make_mosaic(rng, shape, diameter_px, parameters)
    levels = _sample_damage(
        rng, mosaic, stain, unstained_margin_probability=0.75 if has_holes else 0.3
    )
    if beyond == "unstained":
        levels = levels * (boundary.compute_distances(mosaic.paths.points) < 0)
    visibility = np.ones(shape, np.float32)
    if beyond == "invisible":
        visibility = microscope.sample_visibility(rng, shape, diameter_px, boundary)
    return _image_specimen(rng, mosaic, stain, levels, visibility, interiors, style == "flatmount")


def simulate_empty_field(rng: np.random.Generator, shape: Shape) -> tuple[Image, str]:
    """Return a field without tissue, and its kind: `blurred`, `substrate` or `empty`.

    Smooth blotches are `blurred`, since they may be tissue that is wholly out of focus.
    """
    size_px, contrast = sample_log_uniform(rng, 2, 24), rng.uniform(0.1, 0.8)
    pattern = sample_choice(rng, {"haze": 0.35, "choroid": 0.2, "plain": 0.25, "ripple": 0.2})
    if pattern == "haze":
        light = np.exp(contrast * generate_grain(rng, shape, size_px)) / 2
        kind = "blurred" if size_px > 5 and contrast < 0.55 else "substrate"
    elif pattern == "choroid":
        light, kind = render_choroid(rng, shape, sample_log_uniform(rng, 15, 60)) / 2, "substrate"
    else:
        shading = generate_smooth_noise(rng, shape, sample_log_uniform(rng, 60, 400))
        light, kind = np.exp(sample_log_uniform_or_zero(rng, 0.6, 0.05, 0.7) * shading) / 2, "empty"
        if pattern == "ripple":
            light += sample_log_uniform(rng, 0.12, 1) * render_ripple(rng, shape)
    detector = microscope.Detector.from_random(rng, 5 * size_px)
    return resize_image(microscope.simulate_camera(rng, light, detector), shape), kind


def apply_ramp(values: Image, limits: tuple[float, float]) -> Image:
    """Map `limits[0]` to 0 and `limits[1]` to 1, and clip."""
    return np.asarray(((values - limits[0]) / (limits[1] - limits[0])).clip(0, 1), np.float32)


def _sample_damage(
    rng: np.random.Generator, mosaic: Mosaic, stain: Stain, unstained_margin_probability: float
) -> PointValues:
    paths = mosaic.paths
    if not len(paths):
        return np.empty(0)
    if rng.random() < 0.08:
        return sample_gaps(rng, mosaic, stain)
    fraction = sample_damage_fraction(rng)
    levels = sample_stain_levels(
        rng,
        paths,
        mosaic.shape,
        mosaic.diameter_px,
        fraction,
        stain.border_sigma * mosaic.diameter_px,
    )
    if rng.random() < unstained_margin_probability:
        return levels * ~paths.repeat_per_point(mosaic.borders_cell_free)
    return levels


def _image_specimen(
    rng: np.random.Generator,
    mosaic: Mosaic,
    stain: Stain,
    levels: PointValues,
    visibility: Image,
    interiors: Array | None,
    is_undersampled: bool,
) -> Specimen:
    """Render the specimen in a random microscope, and label what that microscope cannot show."""
    shape, diameter_px, paths = mosaic.shape, mosaic.diameter_px, mosaic.paths
    sigma_px = stain.border_sigma * diameter_px
    # Damage is in the specimen, or is erased afterwards, as it is from real images.
    erasure = sample_choice(rng, {"none": 0.55, "before noise": 0.13, "after noise": 0.32})
    if stain.plaque_width or stain.fringe or stain.halo > 0.3:
        erasure = "none"  # stain would remain beside the erased line
    erasure_px = min(rng.uniform(1.7, 3.8) * math.hypot(sigma_px, 0.6), 0.29 * diameter_px)

    rendered_levels = np.ones_like(levels)
    if erasure == "none" and len(levels):
        rendered_levels = paths.smooth_values(levels, int(rng.choice([0, 0, 2, 8])))
        # The stain that is lost may accumulate in the remaining border.
        rendered_levels *= 1 + sample_log_uniform_or_zero(rng, 0.3, 0.3, 2) * (levels < 1).mean()
    borders = render_borders(rng, mosaic, stain, rendered_levels)
    has_faults = rng.random() < _FAULT_PROBABILITY
    if rng.random() < 0.15:
        borders = microscope.add_lateral_membrane(rng, borders, diameter_px)
    access = generate_smooth_noise(rng, shape, diameter_px * rng.uniform(1, 4))
    access = np.exp(sample_log_uniform_or_zero(rng, 0.4, 0.1, 0.4) * access)
    defocus, defocus_px = microscope.sample_defocus(rng, shape, diameter_px)
    defocus_px *= has_faults
    occluders = render_occluders(rng, mosaic) if has_faults else np.zeros(shape, np.float32)
    cells = render_cells(rng, mosaic, stain, interiors).clip(0)
    blur = sample_choice(
        rng, {0: 0.8, sample_log_uniform(rng, 0.02, 0.15): 0.14, rng.uniform(0.15, 0.4): 0.06}
    )
    blur_px = diameter_px * blur * (erasure == "none" and has_faults)
    focused_px = math.hypot(sigma_px, blur_px)
    local_px = np.hypot(np.float32(focused_px), defocus_px * defocus)

    # Few people keep an image that shows nothing, so clutter and noise are limited.
    min_snr = sample_log_uniform(rng, 3.4, 11) if blur_px < _BLUR[0] * diameter_px else 1.5
    interior = cells + render_particles(rng, mosaic, stain)
    clutter = _estimate_clutter(blur_image(interior, blur_px + 0.1), focused_px, diameter_px)
    max_snr = sigma_px * math.sqrt(0.53 * diameter_px / focused_px)
    max_snr /= float(np.median(clutter[::4, ::4])) + 1e-6
    attenuation = min(1, max_snr / (1.2 * min_snr))
    light = microscope.apply_defocus(borders * access, defocus, defocus_px) + attenuation * interior
    if erasure == "before noise":
        light = erase_stain(rng, light, paths, levels, erasure_px)
    illumination = microscope.sample_illumination(rng, shape, diameter_px)
    gain, haze = illumination * visibility, _sample_haze(rng, shape, diameter_px)
    light = (light + occluders) * gain + haze
    is_blur_optical = rng.random() < 0.7
    if blur_px and is_blur_optical:
        light = blur_image(light, blur_px)
    height = access * sigma_px / local_px
    background = attenuation * blur_image(cells, 0.3 * diameter_px) + 0.3 * height
    signal = height * np.sqrt(0.53 * diameter_px * local_px)

    def compute_snr(detector: microscope.Detector, gain: Image, step: int) -> Image:
        grid = np.s_[::step, ::step]
        noise = detector.compute_noise_sd(gain[grid] * background[grid] + haze[grid])
        snr: Image = (gain * signal)[grid] / np.hypot(noise, attenuation * (gain * clutter)[grid])
        return snr

    for _ in range(6):
        detector = microscope.Detector.from_random(rng, diameter_px)
        if is_undersampled:
            detector = replace(detector, pixel_size_px=max(1, diameter_px / rng.uniform(12, 22)))
        if np.median(compute_snr(detector, illumination, 8)) > min_snr:
            break
    image = microscope.simulate_camera(rng, light, detector)
    if erasure == "after noise":
        detector_paths = paths.with_points(rescale_points(paths.points, shape, image.shape))
        image = erase_stain(rng, image, detector_paths, levels, erasure_px / detector.pixel_size_px)
    image = resize_image(image, shape)
    if blur_px and not is_blur_optical:
        image = blur_image(image, blur_px)

    black = float(np.quantile(light[::4, ::4], detector.clipped_fraction))
    is_clipped = gain * (attenuation * blur_image(cells, 2) + 0.6 * height) + haze < black
    invisible = np.maximum.reduce(
        [
            apply_ramp(compute_snr(detector, gain, 1), _SIGNAL_TO_NOISE),
            apply_ramp(blur_image(is_clipped.astype(np.float32), 0.4 * diameter_px), _CLIPPED),
            apply_ramp(visibility, (0.25, 0.12)),
        ]
    )
    ungraded = np.maximum.reduce(
        [
            invisible,
            apply_ramp(local_px / diameter_px, _BLUR),
            apply_ramp(local_px / max(focused_px, 0.02 * diameter_px), _DEFOCUS),
            apply_ramp(blur_image(occluders, 2), OCCLUDED),
        ]
    )
    cell_free = mosaic.cell_free_mask
    ungraded *= ~cell_free | (visibility < 0.2) | (blur > _BLUR[0] and blur_px > 0)
    is_saturated = image > image.max() - 0.03 * np.ptp(image)
    saturated_fraction = blur_image(is_saturated.astype(np.float32), 0.25 * diameter_px)
    ungraded = np.maximum(ungraded, apply_ramp(saturated_fraction, _SATURATED))
    # A background that is clipped to black.
    if stain.substrate == "empty" and cell_free.any() and rng.random() < 0.25:
        margin_px = diameter_px * rng.uniform(0.03, 0.4)
        image[blur_image(cell_free.astype(np.float32), margin_px) > 0.9] = image.min()
    if has_faults and rng.random() < 0.11:
        image, is_hidden = microscope.add_text_overlay(rng, image)
        ungraded[is_hidden] = 1
    return Specimen(image, mosaic, levels, ungraded=ungraded)


def _sample_haze(rng: np.random.Generator, shape: Shape, diameter_px: float) -> Image:
    """Return out-of-focus light from below the tissue, in blotches or bands."""
    if rng.random() > 0.15:
        return np.zeros(shape, np.float32)
    size_px = diameter_px * sample_log_uniform(rng, 0.4, 4)
    noise = generate_smooth_noise(rng, shape, size_px, stretch=sample_log_uniform(rng, 1, 8))
    return np.asarray(sample_log_uniform(rng, 0.08, 1) * np.exp(rng.uniform(0.2, 0.6) * noise))


def _estimate_clutter(light: Image, sigma_px: float, diameter_px: float) -> Image:
    """Return the pixel noise that would hide a border of `sigma_px` as well as the texture does."""
    texture = np.abs(blur_image(light, sigma_px) - blur_image(light, 2 * sigma_px))
    return 6 * sigma_px * blur_image(texture, 0.4 * diameter_px)
