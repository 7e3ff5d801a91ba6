"""Deriving a design, its notes and its findings from a sample sheet and the options."""

import itertools
import json

import openpyxl
import pytest

from helpers import run_cli
from study.stored import (
    PRIMARY_METRIC,
    analyze_study,
    limit_dot_plots,
    store_result,
    store_study,
    write_sample_sheet,
)
from tj_skeleton import InputError
from tj_skeleton.results.run_metadata import RATIOS_KEY
from tj_skeleton.study.design.loading import load_study
from tj_skeleton.study.design.model import ReportOptions
from tj_skeleton.study.statistics.hypothesis_tests import find_significant_metrics

JITTER = (0, 0.011, 0.004, 0.017, 0.008, 0.002, 0.014)


@pytest.fixture
def results_directory(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def create_study(saved_result, results_directory):
    """Return a function that stores a study with jittered values, and returns its analysis function."""

    def store_with_jitter(header, rows):
        jitter = itertools.cycle(JITTER)
        store_study(
            saved_result,
            results_directory,
            header,
            [(*row[:-1], row[-1] + next(jitter)) for row in rows],
        )
        return lambda **options: analyze_study(results_directory, **options)

    return store_with_jitter


def get_primary_comparisons(content, *columns):
    rows = [row for row in content.tests.comparisons if row["metric"] == content.study.primary]
    return [tuple(row[column] for column in columns) for row in rows]


TWO_GROUPS = [
    (f"{g}{n}", g, v) for g, v in (("wt", 0.1), ("ko", 0.2)) for n in (1, 2, 3) for _ in "ab"
]
FELLOW_EYES = [
    (f"{genotype}{n}", genotype, eye, 0.3 if (genotype, eye) == ("ko", "drug") else 0.1)
    for genotype in ("wt", "ko")
    for n in range(4)
    for eye in ("vehicle", "drug")
]


@pytest.mark.parametrize(
    ("column", "option"), [("well", None), ("donor", None), ("Organoid no.", "organoid no")]
)
def test_any_column_can_be_the_unit(create_study, column, option):
    content = create_study(f"{column},group", TWO_GROUPS)(unit=option, controls=["wt"])
    assert get_primary_comparisons(content, "n_group", "n_control") == [(3, 3)]
    assert f"n = 3 and 3 {column.lower()[:4]}" in content.findings[0]


def test_within_unit_treatment_is_pooled_only_on_request(create_study):
    analyze = create_study("animal,group,treatment", FELLOW_EYES)
    with pytest.raises(
        InputError, match=r"vehicle and drug.*--factor group --factor treatment.*--pool treatment"
    ):
        analyze(controls=["wt"])
    assert get_primary_comparisons(analyze(controls=["wt"], pooled=["Treatment"]), "n_group") == [
        (4,)
    ]
    content = analyze(factors=["group", "treatment"], controls=["vehicle", "wt"])
    assert get_primary_comparisons(content, "at", "test", "n_group") == [
        ("vehicle", "Welch t", 4), ("drug", "Welch t", 4), ("wt", "paired t", 4), ("ko", "paired t", 4)
    ]  # fmt: skip
    assert "The effect of treatment depended on group" in content.findings[0]
    assert "In ko, border loss was higher in drug than in vehicle" in " ".join(
        content.findings[1:3]
    )
    assert "vehicle and drug, and were compared within each animal" in content.methods["Design"]


def test_treatment_with_one_shared_level_is_not_pooled(create_study):
    rows = [(f"m{n}", "wt", drug, 0.1) for n in range(4) for drug in ("vehicle", f"drug {n}")]
    with pytest.raises(InputError, match="--pool treatment"):
        create_study("animal,group,treatment", rows)()


def test_metadata_columns_are_pooled(create_study):
    rows = [(a, g, n % 2, "dim" * (n % 2), v) for n, (a, g, v) in enumerate(TWO_GROUPS)]
    assert create_study("animal,group,field,notes", rows)(controls=["wt"]).notes == []


def test_unused_factor_gets_note(create_study):
    content = create_study(
        "animal,group,sex", [(a, g, "fm"[a[-1] == "1"], v) for a, g, v in TWO_GROUPS]
    )(controls=["wt"])
    assert "do not adjust for the sample sheet's sex" in content.notes[0]


def test_only_groups_with_common_units_are_paired(create_study):
    analyze = create_study("animal,group", [(a, f"{g} {eye}", v) for a, g, eye, v in FELLOW_EYES])
    content = analyze(controls=["wt vehicle"], paired=True)
    assert get_primary_comparisons(content, "test", "n_group") == [
        ("paired t", 4),
        ("Welch t", 4),
        ("Welch t", 4),
    ]


def test_repeated_well_names_are_rejected(create_study):
    rows = [
        (w, g, day, v + day / 10)
        for day in (1, 2)
        for g, v in (("dmso", 0.1), ("tnf", 0.15))
        for w in (1, 2)
    ]
    analyze = create_study("well,treatment,day", rows)
    options = {"factors": ["treatment"], "controls": ["dmso"]}
    with pytest.raises(
        InputError,
        match=r"Well 1 is in both.*with the same name, give each a unique name.*--block.*--paired",
    ):
        analyze(**options)


@pytest.mark.parametrize(
    ("header", "names", "is_ambiguous"),
    [
        ("well,time", "abc", True),
        ("animal,treatment", "123", True),
        ("animal,genotype", "abc", True),
        ("animal,treatment", "abc", False),
        ("well,zone", "123", False),
    ],
)
def test_repeated_name_is_paired_only_if_unambiguous(create_study, header, names, is_ambiguous):
    analyze = create_study(header, [(name, level, 0.1) for name in names for level in "xy"])
    options = {"factors": header.split(",")[1:], "controls": ["x"]}
    if is_ambiguous:
        with pytest.raises(InputError, match="with the same name"):
            analyze(**options)
    assert get_primary_comparisons(analyze(**options, paired=is_ambiguous), "test") == [
        ("paired t",)
    ]


@pytest.mark.parametrize("cell", ["", "#N/A", "#DIV/0!", "n/a", "NaN"])
def test_missing_value_is_rejected(create_study, cell):
    with pytest.raises(InputError, match="line 14: scan12 has no animal"):
        create_study("animal,group", [*TWO_GROUPS, (cell, "wt", 0.1)])(controls=["wt"])


def test_unit_names_are_scoped_to_block(create_study):
    rows = [
        (w, g, day, v + day / 10)
        for day in (1, 2, 3)
        for w, g, v in (("A1", "dmso", 0.1), ("B1", "tnf", 0.15))
    ]
    analyze = create_study("well,group,day", rows)
    with pytest.raises(InputError, match="--block day"):
        analyze(controls=["dmso"])
    content = analyze(controls=["dmso"], block="day")
    assert get_primary_comparisons(content, "n_group", "test") == [(3, "t with blocks")]
    assert "was higher in tnf" in content.findings[0] and "3 days" in content.methods["Design"]


def test_block_confounded_with_factor_is_rejected(create_study):
    analyze = create_study(
        "animal,group,litter", [(a, g, g + str(a[-1] == "1"), v) for a, g, v in TWO_GROUPS]
    )
    with pytest.raises(InputError, match="--unit litter"):
        analyze(controls=["wt"], block="litter")


def test_doses_are_sorted_and_get_trend_test(create_study):
    doses = {"100": 0.4, "0": 0.1, "5": 0.2, "20": 0.3}
    content = create_study(
        "animal,dose", [(f"{d}-{n}", d, v) for d, v in doses.items() for n in range(3)]
    )(factors=["dose"])
    assert get_primary_comparisons(content, "group", "control") == [
        ("5", "0"),
        ("20", "0"),
        ("100", "0"),
    ]
    assert "increased with dose (trend test, p < 0.0001; n = 12 animals;" in content.findings[-1]


def test_case_variants_with_several_units_stay_distinct(create_study):
    rows = [(f"{g}{n}", g, v) for g, v in (("AA", 0.1), ("Aa", 0.2), ("aa", 0.3)) for n in range(3)]
    analyze = create_study("animal,group", rows)
    content = analyze(controls=["Aa"])
    assert get_primary_comparisons(content, "group", "control", "n_group") == [
        ("AA", "Aa", 3),
        ("aa", "Aa", 3),
    ]
    assert "--ignore-case" in content.notes[0]
    with pytest.raises(InputError, match="aA could be AA or Aa or aa"):
        analyze(controls=["aA"])
    assert len(analyze(ignore_case=True).study.samples) == 3


@pytest.mark.parametrize("variant_row", [("WT1", "wt", 0.1), ("wt4", "WT", 0.1)])
def test_ambiguous_case_variant_is_rejected(create_study, variant_row):
    analyze = create_study("animal,group", [*TWO_GROUPS, variant_row])
    with pytest.raises(InputError, match=r"differ only in letter case.*--ignore-case"):
        analyze(controls=["wt"])
    assert len(analyze(controls=["wt"], ignore_case=True).study.groups) == 2


def test_time_points_are_read_from_file(saved_result, results_directory):
    for well, time in itertools.product(range(3), range(1, 12)):
        value = 0.1 + time / 100 + JITTER[(well * time) % 7]
        store_result(
            saved_result,
            results_directory,
            f"w{well}_t{time}",
            value,
            path=f"w{well}.tif",
            field=f"t{time}",
        )
    write_sample_sheet(
        results_directory / "samples.csv",
        [["image", "well", "group"], *([f"w{n}.tif", n, "a"] for n in range(3))],
    )
    with pytest.raises(InputError, match="give --factor time_point"):
        analyze_study(results_directory)
    for name in ("time", "time_point"):
        content = analyze_study(results_directory, factors=[name])
        assert get_primary_comparisons(content, "group", "test") == [
            (str(t), "paired t") for t in range(2, 12)
        ]
    assert "time point 11 than in time point 1" in content.findings[0]
    assert [
        sample.image_names[1][-2:]
        for sample in analyze_study(results_directory, pooled=["time"]).study.samples
    ] == ["t2"] * 3


def test_failed_file_is_excluded(saved_result, results_directory):
    store_result(saved_result, results_directory, "m1_eye", path="m1/eye.tif")
    corrupt_file = results_directory.parent / "in/m2/eye.tif"
    corrupt_file.parent.mkdir()
    corrupt_file.write_text("not an image")
    run_cli("analyze", corrupt_file, "-o", results_directory)
    rows = [["m1/eye.tif", "m1", "ko"], ["m2/eye.tif", "m2", "wt"], ["m3/eye.tif", "", ""]]
    write_sample_sheet(results_directory / "samples.csv", [["image", "animal", "group"], *rows])
    content = analyze_study(results_directory, controls=["wt"])
    assert [(image.name, image.unit.name) for image in content.study.images] == [("m1_eye", "m1")]
    assert get_primary_comparisons(content, "control", "n_control") == [("wt", 0)]
    assert (
        "analysis failed" in content.methods["Exclusions"]
        and "m3/eye.tif" in content.methods["Exclusions"]
    )


def test_methods_list_only_tests_that_ran(create_study):
    content = create_study("animal,group", TWO_GROUPS[:6])()
    assert "one group, so no test was performed" in content.findings[0]
    assert content.methods["Statistics"] == "The primary measure was not tested."
    assert "6 images from 3 animals" in content.methods["Design"]


def test_primary_option_selects_metric(create_study):
    analyze = create_study("animal,group", TWO_GROUPS)
    content = analyze(controls=["wt"], primary="mean_cell_area")
    assert {row["metric"] for row in content.tests.comparisons if row["role"] == "primary"} == {
        "mean_cell_area_um2"
    }
    assert "µm²" in content.findings[0]
    with pytest.raises(InputError, match=f"--primary one of: .*{PRIMARY_METRIC}"):
        analyze(controls=["wt"], primary="leakiness")


@pytest.mark.parametrize(
    ("overrides", "expected_text"),
    [
        ({}, None),
        ({"border_width_um": 9.0}, "border width"),
        ({"shortest_detectable_break_um": 9.0}, "shortest detectable break"),
        ({"border_to_noise": 4.0}, "signal-to-noise ratio (4.00 in ko; 20.0 in wt)"),
        ({"saturated_fraction": 0.2}, "saturation"),
        ({"ungraded_fraction": 0.9}, "ungraded fraction"),
        ({"edit_count": 3}, "edits per image"),
        ({"pixel_size_um": 0.5}, "pixel size"),
    ],
)
def test_imaging_difference_gets_warning(saved_result, results_directory, overrides, expected_text):
    store_result(saved_result, results_directory, "a", border_to_noise=20.0)
    store_result(saved_result, results_directory, "b", **{"border_to_noise": 20.0} | overrides)
    write_sample_sheet(
        results_directory / "samples.csv",
        [["image", "animal", "group"], ["a", "a", "wt"], ["b", "b", "ko"]],
    )
    warnings = analyze_study(results_directory, controls=["wt"]).warnings
    assert [expected_text in text for text in warnings] == ([True] if expected_text else [])


def test_different_inference_device_gets_warning(saved_result, results_directory):
    rows = [("a", "wt", 0.1), ("b", "ko", 0.1)]
    store_study(saved_result, results_directory, "animal,group", rows)
    for name, device in (("scan0", "cpu"), ("scan1", "cuda")):
        path = results_directory / name / "run.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"device": device}))
    (warning,) = analyze_study(results_directory, controls=["wt"]).warnings
    assert "inference device (wt: cpu; ko: cuda)" in warning


def test_irregular_sheets_are_read_in_every_format(create_study, results_directory):
    create_study("animal,group", TWO_GROUPS)
    rows = [
        ["Title row"],
        [],
        ["Group ", " IMAGE", "Animal", "notes"],
        *(
            [g, f"C:\\data\\SCAN{n}.tif", f" {a}", "ok; fine"]
            for n, (a, g, _) in enumerate(TWO_GROUPS)
        ),
        [],
        ["", "", ""],
    ]
    rows[4][0] = rows[4][0].upper()
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(results_directory / "s.xlsx")
    sheets = [
        write_sample_sheet(results_directory / f"s{n}.csv", rows, delimiter=d)
        for n, d in enumerate(",;\t")
    ]
    for sheet in [results_directory / "s.xlsx", *sheets]:
        images = load_study(results_directory, sheet, ReportOptions(controls=["WT"])).images
        assert [(image.unit.name, *image.group) for image in images] == [
            row[:2] for row in TWO_GROUPS
        ]


def test_invalid_options_get_one_line_error(create_study, results_directory):
    create_study(
        "animal,group,age", [(a, g, "1,000" if g == "wt" else "5", v) for a, g, v in TWO_GROUPS]
    )
    duplicate_sheet = write_sample_sheet(
        results_directory / "s.csv",
        [["image", "animal", "group"], ["scan0", "a", "x"], ["scan0", "b", "x"]],
    )
    for options, expected_text in (
        ([], "--control one of: wt, ko"),
        (["--control", "sham"], "--control one of"),
        (
            ["--factor", "diet"],
            "no header row with the column diet. Add it, or give --factor one of: group, age",
        ),
        (["--unit", "group"], "its own column"),
        (["--factor", "a", "--factor", "b", "--factor", "c"], "too many"),
        (["--factor", "time"], "no column time"),
        (["--factor", "age"], "thousands or decimals"),
        (["--samples", duplicate_sheet], "already listed"),
    ):
        run_cli("report", results_directory, *options).assert_refused(expected_text)


def test_missing_sheet_gets_template(saved_result, results_directory):
    for name in ("t10", "t2"):
        store_result(saved_result, results_directory, name)
    run_cli("report", results_directory, "--unit", "well", "--factor", "dose").assert_refused(
        "template", "well and dose"
    )
    assert (
        results_directory / "samples.csv"
    ).read_text() == "image,well,dose,region\nt2,,,\nt10,,,\n"
    run_cli("report", results_directory, "--factor", "dose").assert_refused("line 2", "no well")


@pytest.fixture
def border_loss_study(saved_result, results_directory):
    values = [
        ("wt", 0.02, 0),
        ("wt", 0.03, 0),
        ("wt", 0.01, 0.01),
        ("ko", 0.2, 0.3),
        ("ko", 0.3, 0.4),
        ("ko", 0, 1),
    ]
    for n, (_, stain_loss, cell_free_fraction) in enumerate(values):
        store_result(
            saved_result,
            results_directory,
            f"scan{n}",
            border_loss=stain_loss + cell_free_fraction,
            stain_loss=stain_loss,
            cell_free_fraction=cell_free_fraction,
        )
    rows = [[f"scan{n}", n, group] for n, (group, *_) in enumerate(values)]
    write_sample_sheet(results_directory / "samples.csv", [["image", "animal", "group"], *rows])


@limit_dot_plots("stain_loss", "cell_free_fraction")
def test_border_loss_is_reported_with_parts_and_blank_images(border_loss_study, results_directory):
    command = run_cli("report", results_directory, "--control", "wt").assert_ok()
    page = (results_directory / "report.html").read_text()
    assert (
        "No stain was detected in scan5" in command.stderr
        and "failed acquisition" in command.stderr
    )
    assert "No stain was detected in scan5" in page[: page.index('class="plots primary-plots"')]
    for expected_text in (
        "mean 0.733 versus 0.0233",
        "0.147 stain loss within tissue plus 0.563 cell-free fraction",
    ):
        assert expected_text in command.stdout and expected_text in page
    primary_plots = page[page.index('class="plots primary-plots"') : page.index("<h2>")]
    assert all(
        f'data-name="{name}"' in primary_plots
        for name in ("border_loss", "stain_loss", "cell_free_fraction")
    )


def test_parts_are_reported_without_tests(border_loss_study, results_directory):
    write_sample_sheet(
        results_directory / "samples.csv", [["image", "animal", "group"], ["scan3", 1, "ko"]]
    )
    assert (
        "0.200 stain loss within tissue plus 0.300 cell-free"
        in analyze_study(results_directory).findings[0]
    )


@pytest.mark.parametrize(("magnitude", "expects_warning"), [(0.001, True), (0.01, False)])
def test_significant_difference_below_noise_floor_gets_warning(
    saved_result, results_directory, magnitude, expects_warning
):
    rows = [
        (f"{g}{n}", g, magnitude * (v + n / 10))
        for g, v in (("wt", 1), ("ko", 5))
        for n in range(3)
    ]
    store_study(saved_result, results_directory, "animal,group", rows)
    content = analyze_study(results_directory, controls=["wt"])
    assert "was higher in ko" in content.findings[0]
    assert ["within 0.01" in text for text in content.warnings] == [True] * expects_warning


def test_secondary_metrics_are_significant_only_after_holm_adjustment(
    saved_result, results_directory
):
    for n, jitter in enumerate(JITTER[:6]):
        store_result(
            saved_result,
            results_directory,
            f"scan{n}",
            tortuosity=1 + n // 3 + jitter,
            coverage=n / 10,
        )
    rows = [[f"scan{n}", n, "ab"[n // 3]] for n in range(6)]
    write_sample_sheet(results_directory / "samples.csv", [["image", "animal", "group"], *rows])
    tests = analyze_study(results_directory, controls=["a"]).tests
    assert find_significant_metrics(tests, ["coverage", "tortuosity"]) == ["tortuosity"]


def test_format_1_result_makes_break_fraction_primary(border_loss_study, results_directory):
    metadata = json.loads((results_directory / "scan1/run.json").read_text())
    del metadata[RATIOS_KEY]
    metadata["summary"] = {
        k: v for k, v in metadata["summary"].items() if k not in ("border_loss", "stain_loss")
    }
    (results_directory / "scan1/run.json").write_text(json.dumps(metadata | {"format": 1}))
    content = analyze_study(results_directory, controls=["wt"])
    assert content.study.primary == "break_fraction" and "border_loss" not in content.study.metrics
    assert "no border_loss: scan1" in content.notes[0]
    with pytest.raises(InputError, match="border_loss was not measured in scan1"):
        analyze_study(results_directory, controls=["wt"], primary="border_loss")


def test_missing_input_file_gets_note(create_study, results_directory):
    analyze = create_study("animal,group", TWO_GROUPS)
    (results_directory.parent / "in/scan4.tif").unlink()
    (note,) = analyze(controls=["wt"]).notes
    assert "moved or deleted: scan4" in note
