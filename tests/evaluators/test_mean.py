"""`Mean` against NumPy and SciPy, and its direction in comparisons and findings."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from scipy import stats

import streameval as se
from tests.checks import assert_close, filled, in_batches, in_shards


@pytest.mark.parametrize("seed", range(8))
def test_every_key_agrees_with_numpy_under_any_batching_and_sharding(seed):
    random = np.random.default_rng(seed)
    size, offset = random.integers(20, 3000), random.choice([0, 1e9])
    values = offset + random.normal(0, 3, size).round(random.choice([0, 15]))
    weights = random.integers(0, 4, size) if seed % 2 else np.ones(size, int)
    copies = values.repeat(weights)
    expected = {
        "mean": copies.mean(),
        "std": (copies - offset).std(),
        "min": copies.min(),
        "max": copies.max(),
        "median": np.median(copies),
        **{f"p{share}": np.percentile(copies, share, method="inverted_cdf") for share in (90, 99)},
    }
    assert_close(in_batches(se.Mean(), values, weights, size=random.integers(1, 300)).compute(), expected)
    assert_close(in_shards(se.Mean(), values, weights, shards=random.integers(2, 9)).compute(), expected)


def test_a_judges_missing_score_is_an_error_or_is_skipped_and_counted():
    with pytest.raises(se.InputError, match=r"values\[3\] is nan, which is a missing value"):
        se.Mean().update([1, 1, 0, np.nan])
    report = filled(se.Mean(missing="skip"), [1, 1, 0, np.nan]).compute()
    assert (report["mean"], report["count"], report["skipped"]) == (2 / 3, 3, 1)


def test_a_share_of_right_answers_is_exact_so_that_it_meets_a_requirement_of_just_that():
    assert in_shards(se.Mean(), np.arange(1000) % 10 > 0, shards=7).compute()["mean"] == 0.9
    assert_close(filled(se.Mean(), [0.1] * 3).compute(), {"mean": 0.1, "std": 0}, tolerance=0)


def test_the_direction_is_a_setting_and_not_a_property_of_the_key():
    assert se.higher_is_better("mean") is None
    with pytest.raises(se.MergeError, match="higher_is_better is True here and False there"):
        se.Mean().merge(se.Mean(higher_is_better=False))
    with pytest.raises(se.InputError, match="True or False"):
        se.Mean("lower")


def test_several_values_for_each_example_are_refused():
    with pytest.raises(se.InputError, match="one value for each example"):
        se.Mean().update(np.ones((3, 2)))


def test_the_series_of_two_models_must_have_their_rows_in_one_order():
    old = pd.Series([1, 2, 3], ["a", "b", "c"])
    with pytest.raises(se.InputError, match=r"values\['old'\] and values\['new'\] have the same index"):
        se.Compared(se.Mean(), ["old", "new"]).update({"old": old, "new": old[::-1]})


@pytest.mark.parametrize(("higher_is_better", "verdict"), [(True, "better"), (False, "worse")])
def test_a_comparison_is_a_paired_t_test_in_the_direction_of_the_setting(higher_is_better, verdict):
    random = np.random.default_rng(0)
    old = random.normal(0, 5, 30)
    new = old + random.normal(0.8, 1, 30)
    compared = se.Compared(se.Mean(higher_is_better), ["old", "new"])
    comparison = se.from_bytes(filled(compared, {"old": old, "new": new}).to_bytes()).compute()
    difference, test = comparison.difference(), stats.ttest_rel(new, old)
    assert (difference.key, difference.verdict) == ("mean", verdict)
    assert (difference.low, difference.high) == pytest.approx(test.confidence_interval())
    assert difference.p_value == pytest.approx(test.pvalue)
    assert comparison["old"].intervals["mean"] == pytest.approx(
        stats.ttest_1samp(old, 0).confidence_interval()
    )
    assert json.loads(comparison.to_json())["differences"][0]["verdict"] == verdict


def test_right_and_wrong_answers_get_mcnemars_exact_test_until_any_other_score_comes():
    old = np.arange(40) % 2
    new = np.where(np.arange(40) < 8, 1, old)
    compared = filled(se.Compared(se.Mean(), ["old", "new"]), {"old": old, "new": new})
    difference = compared.compute().difference()
    assert (difference.p_value, difference.verdict) == (
        pytest.approx(stats.binomtest(4, 4).pvalue),
        "unclear",
    )
    compared.update({"old": 0, "new": 0.5})
    assert compared.compute().difference().p_value < 0.06


def test_a_gain_that_is_the_same_on_every_row_is_clear():
    compared = filled(se.Compared(se.Mean(), ["old", "new"]), {"old": range(20), "new": range(1, 21)})
    difference = compared.compute().difference()
    assert (difference.verdict, difference.p_value) == (
        "better",
        pytest.approx(stats.binomtest(20, 20).pvalue),
    )


def test_samples_of_one_question_count_as_one_unit():
    random = np.random.default_rng(0)
    question = np.arange(1000) // 10
    scores = {"old": np.zeros(1000), "new": random.normal(0.1, 1, 100)[question]}
    template = se.Compared(se.Mean(), ["old", "new"])
    by_row, by_unit = (
        filled(template.fresh(), scores, unit=unit).compute().difference() for unit in (None, question)
    )
    expected = stats.ttest_1samp(scores["new"][::10], 0).confidence_interval()
    assert by_unit.high - by_unit.low == pytest.approx(expected.high - expected.low, rel=0.3)
    assert by_row.high - by_row.low < 0.5 * (by_unit.high - by_unit.low)


def test_scores_of_zero_and_one_get_wilsons_interval_and_equal_ones_get_none():
    report = filled(se.Resampled(se.Mean()), [1] * 19 + [0]).compute()
    assert report.intervals["mean"] == pytest.approx(stats.binomtest(19, 20).proportion_ci(method="wilson"))
    assert not {"min", "max"} & report.intervals.keys()
    report = filled(se.Resampled(se.Mean()), [5] * 20).compute()
    assert np.isnan(report.intervals["mean"]).all()
    assert any("mean" in note and "no interval" in note for note in report.notes)


def test_a_quantiles_interval_lies_between_order_statistics_or_is_absent():
    values = np.random.default_rng(0).lognormal(size=200)
    report = filled(se.Resampled(se.Mean()), values).compute()
    for key, share in {"median": 0.5, "p90": 0.9}.items():
        assert report.intervals[key] == tuple(stats.quantile_test(values, p=share).confidence_interval())
    assert np.isnan(report.intervals["p99"]).all()
    assert "p99 has no interval, since too few rows lie beyond such a quantile." in report.notes


def test_medians_of_ratings_that_clearly_differ_are_said_to():
    ratings = np.tile([2, 3, 3, 3, 4], 50)
    compared = filled(se.Compared(se.Mean(), ["old", "new"]), {"old": ratings, "new": ratings + 1})
    assert str(compared.compute().difference("median")).startswith("new is better than old on Median")


def test_intervals_of_clustered_rows_cover_the_truth_and_equal_models_get_few_verdicts():
    random, unit, runs = np.random.default_rng(0), np.arange(600) // 6, 2 * settings().max_examples
    truth = {"mean": 0, "median": 0, "p90": stats.norm.ppf(0.9)}
    covered = verdicts = 0
    for _ in range(runs):
        old, new = 0.8 * random.normal(size=(2, 100))[:, unit] + 0.6 * random.normal(size=(2, 600))
        compared = se.Compared(se.Mean(), ["old", "new"], groups=8)
        comparison = filled(compared, {"old": old, "new": new}, unit=unit).compute()
        for key, value in truth.items():
            covered += sum(
                low <= value <= high for low, high in (own.intervals[key] for own in comparison.values())
            )
            verdicts += comparison.difference(key).verdict != "unclear"
    assert covered >= 0.9 * 2 * len(truth) * runs
    assert verdicts <= 0.05 * len(truth) * runs


@pytest.mark.parametrize(
    ("higher_is_better", "worst", "key"),
    [(True, "low", "mean"), (False, "high", "mean"), (False, "high", "p90")],
)
def test_only_a_slice_or_a_change_for_the_worse_is_a_finding(higher_is_better, worst, key):
    random = np.random.default_rng(0)
    names = np.tile(["low", "high", "a", "b", "c", "d", "e", "f"], 200)
    before, after = random.normal(size=(2, len(names)))
    after += 1.5 * (names == "high") - 1.5 * (names == "low")
    template = se.Mean(higher_is_better) if key == "mean" else se.Resampled(se.Mean(higher_is_better), 16)
    daily = se.Windowed(se.Sliced(template), "1d", keep=None)
    for day, values in enumerate([before, after]):
        daily.update(values, by={"name": names}, time=86_400 * day)
    assert [finding.value for finding in se.changes(daily, "1d", key)] == [worst]
    assert se.weak_slices(filled(se.Sliced(template), after, by={"name": names}), key)[0].value == worst


def test_slices_with_the_same_skewed_errors_seldom_give_a_finding():
    random, sliced = np.random.default_rng(0), se.Sliced(se.RegressionEvaluator())
    runs = [
        se.weak_slices(
            filled(sliced.fresh(), np.zeros(400), random.exponential(size=400), by={"g": np.arange(400) % 8})
        )
        for _ in range(40)
    ]
    assert sum(map(bool, runs)) <= 4
