import numpy as np
import pytest

from tj_skeleton import InputError
from tj_skeleton.measures.columns import (
    convert_units,
    find_measure,
    get_column_names,
    require_column,
)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("coverage", ("cells", "coverage")),
        ("edges.coverage", ("edges", "coverage")),
        ("length_um", ("edges", "length_um")),
        ("edges.ch12_ratio", ("edges", "ch12_ratio")),
    ],
)
def test_find_measure_resolves_table_and_column(name, expected):
    assert find_measure(name) == expected


@pytest.mark.parametrize(
    ("name", "suggestion"), [("Area", "cells.area_px2"), ("zone", "edges.coverage")]
)
def test_find_measure_suggests_a_column_for_an_invalid_name(name, suggestion):
    with pytest.raises(InputError, match=f"such as {suggestion}"):
        find_measure(name)


@pytest.mark.parametrize(
    ("name", "option"),
    [("nucleus_count", "--nuclei-channel"), ("ch3_ratio", "--measure-channel 3")],
)
def test_require_column_names_the_missing_option(name, option):
    with pytest.raises(InputError, match=option):
        require_column(["area_px2"], name)


def test_channel_columns_are_in_numeric_order():
    names = get_column_names("edges", ["ch10_ratio", "ch2_coverage"])
    assert [name for name in names if name.endswith("_ratio")] == ["ch2_ratio", "ch10_ratio"]


def test_convert_units_applies_the_power_and_factor_of_each_dimension():
    values = {"zone": "a", "inner_radius": 0, "outer_radius": 10, "junction_density": 0.001}
    calibrated, uncalibrated = (convert_units("zones", values, size) for size in (0.5, None))
    assert calibrated["outer_radius_um"] == 5
    assert calibrated["junction_density_per_mm2"] == pytest.approx(4000)
    assert uncalibrated["outer_radius_px"] == 10 and np.isnan(uncalibrated["outer_radius_um"])
