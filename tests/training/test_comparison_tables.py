import pandas as pd
import pytest

from tj_skeleton.training.comparison import tables


@pytest.fixture
def scores():
    """Every metric is image + 2 * seed for method A, and 0.1 * image more for method B."""
    return pd.DataFrame(
        {"set": "validation", "method": method, "seed": seed, "image": image}
        | dict.fromkeys(tables.METRICS, gain * image + 2 * seed)
        for method, gain in (("A", 1), ("B", 1.1))
        for seed in (0, 1)
        for image in range(1, 6)
    )


def test_summary_separates_image_and_seed_variation(scores):
    (row,) = tables.summarize_scores(scores, ["A"])
    assert (row["sdr"], row["sdr_sd"] ** 2, row["sdr_seed_sd"] ** 2) == pytest.approx((4, 2.5, 2))
    assert tables.format_summary([row])[0]["sdr"] == "4.0 ± 1.6"


def test_wilcoxon_pairs_images_and_not_seeds(scores):
    row = tables.run_wilcoxon_tests(scores, "A")[0]
    assert (row["method"], row["images"]) == ("B", 5)
    assert (row["mean_difference"], row["p_value"]) == pytest.approx((0.3, 2 / 2**5))
