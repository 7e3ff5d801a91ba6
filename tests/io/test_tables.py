import csv

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from tj_skeleton.io.tables import write_measures


def read_csv_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_write_measures_formats_and_appends_rows(tmp_path):
    table = {
        "id": np.array([1, 2**24 + 1]),
        "roi": np.array(["cell-1", "cell-2"], object),
        "cell_a": np.array([np.nan, 3]),
        "length": np.array([1 / 3, np.inf]),
        "area": np.array([0.5, 2**24 + 0.5]),
    }
    write_measures(path := tmp_path / "a.csv", {name: table[name][:0] for name in table})
    write_measures(path, table, append=True)
    assert path.read_bytes() == (
        b"id,roi,cell_a,length,area\n1,cell-1,,0.33333334,0.5\n16777217,cell-2,3,,16777216.5\n"
    )


def test_write_measures_takes_separator_and_missing_value(tmp_path):
    table = pd.DataFrame({"id": pd.array([1, None], "Int64"), "zone": ["a,b", "c"]})
    write_measures(tmp_path / "a", table, separator="\t", missing_value="NaN")
    assert (tmp_path / "a").read_text() == "id\tzone\n1\ta,b\nNaN\tc\n"


def test_write_measures_escapes_user_text(tmp_path):
    zones = ["=1+1", "-2", "@a", 'a "b", c', "a\nb", "a\rb", "null", "1.0,", "µ", "\udcff"]
    write_measures(tmp_path / "a.csv", {"id": np.arange(len(zones)), "zone": zones})
    expected = ["zone", "'=1+1", "'-2", "'@a", *zones[3:-1], "\\udcff"]
    assert [row[1] for row in read_csv_rows(tmp_path / "a.csv")] == expected


@given(st.lists(st.floats(), min_size=1))
def test_write_measures_keeps_float32_precision(tmp_path_factory, values):
    path = tmp_path_factory.mktemp("table") / "a.csv"
    write_measures(path, {"id": np.arange(len(values)), "value": values})
    actual = [float(row[1] or "nan") for row in read_csv_rows(path)[1:]]
    expected = np.where(np.isfinite(values), values, np.nan)
    np.testing.assert_allclose(actual, expected, rtol=2**-23, atol=1e-44)
