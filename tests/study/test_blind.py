"""The numbers and the key of a blind review."""

import json
import re
import shutil

import pandas as pd
import pytest

from helpers import run_cli
from study.stored import store_result, store_study, write_sample_sheet


@pytest.fixture
def results_directory(saved_result, tmp_path):
    rows = [(n, "ab"[n // 3], 0.1 + n / 100) for n in range(6)]
    return store_study(saved_result, tmp_path / "out", "animal,group", rows).parent


def write_blind_review(results_directory, *indices):
    """Return the key's numbers by image, the page's numbers, and the review ID that both have."""
    rows = [["image", "animal", "group"], *([f"scan{n}", n, "a"] for n in indices)]
    sheet = write_sample_sheet(results_directory.parent / "subset.csv", rows)
    options = ("--samples", sheet) if indices else ()
    run_cli("report", results_directory, "--blind", *options).assert_ok()
    key = pd.read_csv(results_directory / "blind-key.csv")
    page = (results_directory / "blind.html").read_text("utf-8")
    (review_id,) = set(key["review_id"])
    assert f">{review_id}<" in page and key["number"].is_unique
    page_numbers = [int(number) for number in re.findall(r"<b>Image (\d+)</b>", page)]
    return dict(zip(key["image"], key["number"], strict=True)), page_numbers, review_id


def test_numbers_survive_omitted_and_added_images(results_directory):
    numbers, page_numbers, review_id = write_blind_review(results_directory, 0, 1, 2, 3)
    assert page_numbers == [1, 2, 3, 4]
    expected = sorted([numbers["scan0"], numbers["scan3"]])
    assert write_blind_review(results_directory, 3, 0) == (numbers, expected, review_id)
    (results_directory / "blind-key.csv").unlink()
    all_numbers, page_numbers, _ = write_blind_review(results_directory)
    assert numbers.items() < all_numbers.items() and page_numbers == [1, 2, 3, 4, 5, 6]


def test_number_follows_image_rather_than_name(saved_result, results_directory):
    numbers, *_ = write_blind_review(results_directory)
    for old, new in (("scan0", "temporary"), ("scan1", "scan0"), ("temporary", "scan1")):
        (results_directory / old).rename(results_directory / new)
    shutil.rmtree(results_directory / "scan2")
    path = store_result(saved_result, results_directory, "scan2") / "run.json"
    run = json.loads(path.read_text())
    run["source"] |= {"sha256": "another file", "pixels_sha256": "other pixels"}
    path.write_text(json.dumps(run))
    assert write_blind_review(results_directory)[0] == numbers | {
        "scan0": numbers["scan1"],
        "scan1": numbers["scan0"],
        "scan2": 7,
        "scan2 (replaced or removed)": numbers["scan2"],
    }


def test_separate_reviews_have_different_ids(results_directory, tmp_path):
    copy = shutil.copytree(results_directory, tmp_path / "copy")
    assert write_blind_review(results_directory)[2] != write_blind_review(copy)[2]


def test_modified_key_of_earlier_version_is_kept_and_imported(results_directory):
    key_path, text = (
        results_directory / "blind-key.csv",
        "number,image,score\n1,scan4,3\n2,scan1,0\n",
    )
    key_path.write_text(text)
    run_cli("report", results_directory, "--blind").assert_refused("blind-key.csv", "Rename")
    assert key_path.read_text() == text and not (results_directory / "blind.html").exists()
    key_path.rename(results_directory / "scores.csv")
    numbers, *_ = write_blind_review(results_directory)
    assert (numbers["scan4"], numbers["scan1"], len(numbers)) == (1, 2, 6)
