"""`RegressionEvaluator` against scikit-learn and SciPy, and on inputs that other libraries have got wrong."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import streameval as se
from tests.checks import assert_close, filled, in_batches, in_shards

QUANTILES = {"median_absolute_error": 0.5, "absolute_error_p90": 0.9, "absolute_error_p99": 0.99}


def report_of(*batch, **settings):
    return filled(se.RegressionEvaluator(**settings), *batch).compute()


def peers(y, p, weights):
    named = {"sample_weight": weights}
    repeats = np.ones(len(y), int) if weights is None else weights
    errors = abs(p - y).repeat(repeats)
    return {
        "mae": metrics.mean_absolute_error(y, p, **named),
        "mse": metrics.mean_squared_error(y, p, **named),
        "rmse": metrics.root_mean_squared_error(y, p, **named),
        "r2": metrics.r2_score(y, p, **named),
        "explained_variance": metrics.explained_variance_score(y, p, **named),
        "bias": np.average(p - y, weights=weights),
        "max_error": metrics.max_error(y[repeats > 0], p[repeats > 0]),
        "mape": metrics.mean_absolute_percentage_error(y, p, **named),
        "wape": errors.sum() / abs(y).repeat(repeats).sum(),
        "pearson": stats.pearsonr(y.repeat(repeats), p.repeat(repeats)).statistic,
        "median_absolute_error": metrics.median_absolute_error(y.repeat(repeats), p.repeat(repeats)),
        "absolute_error_p90": np.quantile(errors, 0.9, method="inverted_cdf"),
        "absolute_error_p99": np.quantile(errors, 0.99, method="inverted_cdf"),
        "pinball_at_0_1": metrics.mean_pinball_loss(y, p, alpha=0.1, **named),
        "pinball_at_0_9": metrics.mean_pinball_loss(y, p, alpha=0.9, **named),
    }


@pytest.mark.parametrize("seed", range(8))
def test_every_key_agrees_with_the_peers_under_any_batching_and_sharding(seed):
    random = np.random.default_rng(seed)
    size, scale = random.integers(20, 3000), 10.0 ** random.integers(-3, 7)
    y = scale * (random.standard_t(3, size) + random.choice([0, 50]))
    p = y + scale * random.normal(0.2, 1, size).round(random.choice([1, 15]))
    weights = random.integers(0, 4, size) if seed % 2 else None
    template, columns = se.RegressionEvaluator([0.9, 0.1]), (y, p) if weights is None else (y, p, weights)
    expected = peers(y, p, weights)
    for evaluator in (
        in_batches(template, *columns, size=random.integers(1, 300)),
        in_shards(template, *columns, shards=random.integers(2, 9)),
    ):
        report = evaluator.compute()
        assert {key: report[key] for key in report if key not in ("count", "weight")} == pytest.approx(
            expected, rel=1e-10
        )


@pytest.mark.parametrize("spread", [1, 1e-9], ids=["smooth", "crowded"])
def test_memory_is_fixed_and_the_bounds_hold_the_exact_quantiles(spread):
    random = np.random.default_rng(0)
    errors = np.append(7 + spread * random.normal(size=200_000), random.lognormal(0, 3, 20_000))
    evaluator = in_shards(se.RegressionEvaluator(), np.zeros(len(errors)), errors, shards=3)
    report = evaluator.compute()
    assert evaluator.nbytes < 200_000
    for key, share in QUANTILES.items():
        exact = np.median(errors) if share == 0.5 else np.quantile(errors, share, method="inverted_cdf")
        low, high = report.bounds[key]
        assert low <= exact <= high
        assert high - low < 0.02 * exact


def test_float32_targets_lose_nothing():
    y = np.arange(100_000, 100_004, dtype=np.float32)
    assert report_of(y, y + np.array([0.5, 0, 0, -0.5], np.float32))["r2"] == 0.9


@pytest.mark.parametrize("weights", [None, [0.3, 0.7, 1.1]])
def test_constant_targets_have_no_r2(weights):
    evaluator = filled(se.RegressionEvaluator(), [0.1] * 3, [0.2, 0.1, 0.3], weights)
    for report in (evaluator.compute(), (evaluator + filled(evaluator.fresh(), 0.1, 5)).compute()):
        assert math.isnan(report["r2"])
        assert report.notes == ["r2, explained_variance and pearson are nan because the targets do not vary."]


@pytest.mark.parametrize("offset", [0, 1e9, 1e15])
def test_shards_with_opposite_trends_merge_to_the_correlation_of_all_rows(offset):
    shards = [([1, 2, 3], [3, 2, 1]), ([11, 12], [12, 11])]
    merged = se.merge(filled(se.RegressionEvaluator(), *np.add(shard, offset)) for shard in shards)
    expected = stats.pearsonr([1, 2, 3, 11, 12], [3, 2, 1, 12, 11]).statistic
    assert merged.compute()["pearson"] == pytest.approx(expected, rel=1e-14)
    assert round(expected, 6) == 0.954874


def test_a_column_of_predictions_is_not_broadcast():
    assert report_of([1, 2, 4], [[1], [2], [5]])["mse"] == 1 / 3


def test_unsigned_integers_do_not_wrap_round():
    assert report_of(*np.array([[0, 200, 10], [20, 100, 10]], np.uint8))["mae"] == 40


def test_a_target_of_zero_leaves_no_mape_unless_it_has_no_weight():
    report = report_of([0, 2, 4], [0, 1, 5])
    assert report.notes == ["mape is nan because a target is 0."]
    assert report["wape"] == pytest.approx(1 / 3)
    assert report_of([0, 2, 4], [0, 1, 5], [0, 1, 1])["mape"] == 0.375


def test_missing_values_are_skipped_and_counted_only_on_request():
    batch = [1, None, 3, 4, np.inf], [2, 2, np.nan, 7, None]
    assert_close(report_of(*batch, missing="skip"), {"count": 2, "skipped": 3, "mae": 2})
    with pytest.raises(se.InputError, match=r"y_true\[1\] is None, which is a missing value"):
        report_of(*batch)


@pytest.mark.parametrize(
    ("y", "p", "message"),
    [
        ([1, 2, 3], [1], r"y_true has shape \(3,\), but y_pred has shape \(1,\)"),
        ([1, 2, 3], 2, "one prediction for each target"),
        ([1, 2], [[1, 2]], "one prediction for each target"),
        (np.ones((3, 2)), np.ones((3, 2)), "an evaluator for each output"),
        ([1.0, 2.0], np.array([1, -np.inf], np.float32), r"y_pred\[1\] is -inf"),
        (["1"], [1], "not a real number"),
        (pd.Series([1, 2], [5, 6]), pd.Series([1, 2], [6, 5]), "y_true and y_pred have the same index"),
    ],
)
def test_bad_input_is_refused(y, p, message):
    with pytest.raises(se.InputError, match=message):
        report_of(y, p)


@pytest.mark.parametrize("quantiles", [90, [0.5, 1], "0.5"])
def test_a_quantile_must_lie_between_zero_and_one(quantiles):
    with pytest.raises(se.InputError, match="between 0 and 1"):
        se.RegressionEvaluator(quantiles)


def test_each_slice_of_each_window_has_its_own_rows():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(400, 2)), columns=["y", "p"])
    rows = rows.assign(day=rows.index // 200, city=random.choice(["a", "b"], 400))
    daily = se.Windowed(se.Sliced(se.RegressionEvaluator()), "1d", keep=None)
    daily.update(rows.y, rows.p, by={"city": rows.city}, time=86_400 * rows.day)
    found = [result["city", city]["r2"] for _, _, result in daily.history() for city in "ab"]
    assert found == pytest.approx(
        [metrics.r2_score(own.y, own.p) for _, own in rows.groupby(["day", "city"])]
    )


def test_a_joiner_pairs_predictions_with_late_targets_and_refuses_bad_ones_at_once():
    joiner = se.LabelJoiner(se.RegressionEvaluator(), ttl=60, default_label=0)
    joiner.add_predictions(["a", "b", "c"], [1.5, 2.5, 4], time=0)
    joiner.add_labels(["b", "a"], [2.25, 2], time=1)
    with pytest.raises(se.InputError, match="not a real number"):
        joiner.add_labels("early", "soon", time=1)
    with pytest.raises(se.InputError, match=r"already has the label 2\.25"):
        joiner.add_labels("b", 2.75, time=2)
    joiner.advance(61)
    assert se.from_bytes(joiner.to_bytes()).target.compute()["mae"] == (0.5 + 0.25 + 4) / 3


@pytest.mark.parametrize("accumulator", [se.RegressionEvaluator(0.9), se.Mean()], ids=["regression", "mean"])
def test_the_reference_defines_every_key(accumulator):
    page = (Path(__file__).parents[2] / "docs" / "reference" / "metrics.md").read_text()
    assert [key for key in accumulator.compute() if f"`{key}`" not in page] == []
