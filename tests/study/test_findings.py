"""The findings and the methods, as text."""

import itertools
import re

import pytest

from study.stored import analyze_study, store_result, store_study, write_sample_sheet

JITTER = (0, 0.011, 0.004)


@pytest.fixture
def analyze_groups(saved_result, tmp_path):
    """Return a function that analyses values by group, where a group is its levels joined by commas."""

    def analyze(columns, values_by_group, **options):
        rows = [
            (f"{group}-{n}", *group.split(","), value)
            for group, values in values_by_group.items()
            for n, value in enumerate(values)
        ]
        store_study(saved_result, tmp_path / "out", f"animal,{columns}", rows)
        return analyze_study(tmp_path / "out", factors=columns.split(","), **options)

    return analyze


def add_jitter(means_by_group):
    return {group: [mean + j for j in JITTER] for group, mean in means_by_group.items()}


@pytest.mark.parametrize("step", [1, -1])
def test_findings_lead_with_largest_effect_and_name_every_comparison(analyze_groups, step):
    means = {"v": 0.2, "A": 0.2, "B": 0.2, "C": 0.1, "D": 0.35, "E": 0.4, "F": 0.5, "G": 0.6}
    groups = dict([*add_jitter(means).items(), ("H", [0.2])][::step])
    findings = analyze_groups("group", groups, controls=["v"]).findings
    assert [text[:38] for text in findings[:3]] == [
        f"Border loss was higher in {group} than in v:" for group in "GFE"
    ]
    assert findings[3:5] == [
        "Border loss was also significantly higher in D than in v.",
        "Border loss was also significantly lower in C than in v.",
    ]
    remainder = " ".join(findings[5:])
    assert re.search(r"not differ significantly.* for (A and B|B and A) versus v\.", remainder)
    assert "Not tested: H versus v" in remainder


@pytest.mark.parametrize("step", [1, -1])
def test_main_effect_leads_when_no_comparison_is_significant(analyze_groups, step):
    values = {"vehicle": [0.05, 0.06, 0.07], "EGTA": [0.18, 0.37, 0.39]}
    groups = {",".join([g, t][::step]): values[t] for g in ("WT", "KO") for t in values}
    columns = ",".join(["genotype", "treatment"][::step])
    findings = analyze_groups(columns, groups, controls=["WT", "vehicle"]).findings
    assert findings[0].startswith(
        "Border loss differed by treatment: mean 0.0600 in vehicle and 0.313 in EGTA"
    )
    assert findings[1].count("versus") == 4
    assert "not differ significantly by genotype" in findings[2] and "interaction" in findings[2]


def test_interval_that_excludes_zero_is_called_unadjusted(analyze_groups):
    groups = add_jitter({"v": 0.2, "A": 0.214, "B": 0.2})
    f_test, finding, _ = analyze_groups("group", groups, controls=["v"]).findings
    assert f_test.startswith("Border loss differed by group")
    assert "between A and v after adjustment for 2 comparisons" in finding
    assert "unadjusted 95% CI 0.001" in finding


def test_outlier_does_not_reverse_stated_direction(analyze_groups):
    groups = {"wt": [0.001] * 11 + [0.5], "ko": [0.03, 0.035] * 6}
    (finding,) = analyze_groups("group", groups, controls=["wt"]).findings
    assert "did not differ significantly" in finding and "difference of -0.0101" in finding


def test_means_are_called_unadjusted_when_blocks_reverse_difference(saved_result, tmp_path):
    design = [("a", 1, 0.1), *[("a", 2, 0.5)] * 4, *[("b", 1, 0.2)] * 4, ("b", 2, 0.6)]
    rows = [
        (f"w{n}", group, day, mean + JITTER[n % 3]) for n, (group, day, mean) in enumerate(design)
    ]
    store_study(saved_result, tmp_path / "out", "well,group,day", rows)
    (finding,) = analyze_study(
        tmp_path / "out", controls=["a"], block="day", scale="plain"
    ).findings
    assert "higher in b than in a: mean 0.284 versus 0.425 before adjustment for day" in finding


def test_parts_are_not_averaged_over_groups_and_close_means_differ(saved_result, tmp_path):
    directory, rows = tmp_path / "out", [["image", "animal", "group"]]
    for (group, loss), n in itertools.product({"sham": 0.1, "injured": 0.5}.items(), range(2)):
        name = f"{group}{n}"
        parts = {"stain_loss": 0.8 * loss, "cell_free_fraction": 0.2 * loss}
        store_result(saved_result, directory, name, loss, tortuosity=1.01 + loss / 100, **parts)
        rows.append([name, name, group])
    write_sample_sheet(directory / "samples.csv", rows)
    (finding,) = analyze_study(directory, controls=["sham"]).findings
    assert "0.0800 stain loss within tissue plus 0.0200 cell-free fraction in sham" in finding
    assert "0.400 stain loss within tissue plus 0.100 cell-free fraction in injured" in finding
    (finding,) = analyze_study(directory, controls=["sham"], primary="tortuosity").findings
    assert re.search(r"1\.0110 in sham .* 1\.0150 in injured", finding)


def test_methods_are_prose_with_citation_and_level_order(analyze_groups, tmp_path):
    groups = add_jitter({"100 nM": 0.3, "1 nM": 0.1, "10 nM": 0.2})
    content = analyze_groups("drug_dose", groups)
    assert "drug dose in the order 1 nM, 10 nM, 100 nM" in content.findings[-1]
    text = " ".join(content.methods.values())
    assert "1 nM, 10 nM and 100 nM, in that order" in text
    assert "Deep Topology-Preserving Network" in text
    assert "We tested the trend with drug dose by a linear contrast" in text
    for primary in ("border_loss", "continuous_fraction", "mean_cell_area"):
        methods = analyze_study(tmp_path / "out", factors=["drug_dose"], primary=primary).methods
        assert not re.search(r"[_`*]|: |\. \d", " ".join(methods.values()))
