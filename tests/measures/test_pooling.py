import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tj_skeleton
from tj_skeleton.measures.columns import POOLED_COLUMNS
from tj_skeleton.measures.pooling import ImageRatios, Ratio, pool_measures
from tj_skeleton.results.run_metadata import RATIOS_KEY, get_stored_ratios, read_run_metadata
from tj_skeleton.simulation.stacks import simulate_stack


def test_pooling_one_image_gives_its_summary(stack_result):
    assert stack_result.ratios.by_stem.keys() == {column.stem for column in POOLED_COLUMNS}
    pooled = pool_measures([stack_result.ratios])
    assert pooled == pytest.approx({name: stack_result.summary[name] for name in pooled})


def test_ungraded_fraction_pools_by_area(tmp_path):
    options = {
        "shape": (500, 700),
        "diameter_px": 80,
        "slices": 8,
        "haze_fraction": 0,
        "relief": 0.5,
    }
    results = [
        tj_skeleton.analyze(simulate_stack(8, tilt=tilt, **options).image, empty_space="loss")
        for tilt in (0, 20)
    ]
    sharp, blurred = (result.summary["ungraded_fraction"] for result in results)
    assert sharp < 0.03 and blurred > 0.5
    pooled = pool_measures(
        get_stored_ratios(read_run_metadata(result.save(tmp_path))) for result in results
    )
    assert pooled["ungraded_fraction"] == pytest.approx((sharp + blurred) / 2)


@given(st.floats(0.1, 10))
def test_pooling_weight_is_independent_of_pixel_size(pixel_size_um):
    def make_ratios(length_um, pixel_um):
        density = Ratio(length_um / pixel_um, 100 / pixel_um**2)
        broken = Ratio(10 / pixel_um, length_um / pixel_um)
        return ImageRatios({"network_density": density, "break_fraction": broken}, pixel_um)

    pooled = pool_measures([make_ratios(20, pixel_size_um), make_ratios(60, 1)])
    assert (pooled["network_density_per_mm"], pooled["break_fraction"]) == pytest.approx(
        (400, 0.25)
    )


def test_uncalibrated_image_is_omitted_from_metric_columns():
    pooled = pool_measures(
        ImageRatios({"mean_cell_area": Ratio(area, 2)}, pixel_size_um)
        for area, pixel_size_um in ((200, 0.5), (600, None))
    )
    assert (pooled["mean_cell_area_px2"], pooled["mean_cell_area_um2"]) == (200, 25)


def save_with_modified_metadata(result, directory, modify):
    path = result.save(directory) / "run.json"
    metadata = json.loads(path.read_text())
    modify(metadata)
    path.write_text(json.dumps(metadata))
    return read_run_metadata(path.parent)


def test_measure_missing_from_a_stored_result_is_undefined(stack_result, tmp_path):
    metadata = save_with_modified_metadata(
        stack_result,
        tmp_path,
        lambda stored: (stored["summary"].pop("tortuosity"), stored[RATIOS_KEY].pop("tortuosity")),
    )
    assert metadata["summary"]["tortuosity"] is None
    assert np.isnan(pool_measures([get_stored_ratios(metadata)])["tortuosity"])
    pooled = pool_measures([get_stored_ratios(metadata), stack_result.ratios])
    assert pooled["tortuosity"] == pytest.approx(stack_result.summary["tortuosity"])


def test_format_1_denominators_are_reconstructed(tmp_path):
    stack = simulate_stack(8, shape=(500, 700), diameter_px=80, slices=8, tilt=20, haze_fraction=0)
    result = tj_skeleton.analyze(stack.image)
    assert result.summary["unseen_area_px2"] > 0
    migrated = get_stored_ratios(
        save_with_modified_metadata(
            result, tmp_path, lambda stored: (stored.pop(RATIOS_KEY), stored.update(format=1))
        )
    )
    for stem in ("break_fraction", "ungraded_fraction", "cell_free_fraction", "network_density"):
        assert migrated.by_stem[stem] == pytest.approx(result.ratios.by_stem[stem])
    for stem, ratio in migrated.by_stem.items():
        assert ratio.value == pytest.approx(result.ratios.by_stem[stem].value, nan_ok=True)
