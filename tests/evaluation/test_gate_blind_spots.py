"""Outliers, undefined values and skipped rows do not carry a bad release past the gate, or past findings."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import streameval as se
from streameval.evaluation.unpaired import Sample
from tests.running import invoke

ROWS = 600
REGRESSION = {"regression": True, "label": "y", "prediction": "p", "by": "city"}
MEAN = {"value": "p", "by": "city"}
BINARY = {"label": "y", "score": "p", "by": "city", "score_type": "logit"}
CITIES = np.tile(["Rome", "Oslo"], ROWS // 2)
IN_ROME = CITIES == "Rome"


def prices(seed, shift=0.0):
    random = np.random.default_rng(seed)
    y = random.gamma(9, 4, ROWS)
    return pd.DataFrame({"y": y, "p": y + random.normal(0, 3, ROWS) + shift * IN_ROME, "city": CITIES})


def ratings(seed, shift=0.0):
    return pd.DataFrame(
        {"p": np.random.default_rng(seed).normal(4, 1, ROWS) + shift * IN_ROME, "city": CITIES}
    )


def logits(seed, shift=0.0):
    random = np.random.default_rng(seed)
    y = np.arange(ROWS) % 4 < 2
    return pd.DataFrame({"y": y, "p": random.normal(size=ROWS) + 2 * y - 1 + shift * IN_ROME, "city": CITIES})


def failed_slices(check):
    return [record["value"] for record in check.details["failed"]]


@pytest.mark.parametrize(
    ("make", "shift", "options", "require"),
    [
        (prices, 3, REGRESSION, ["city/*/mae<=3", "delta_mae<=0.1", "city/*/bias<=1", "delta_bias<=0.5"]),
        (prices, 6, REGRESSION, ["city/*/rmse<=4", "delta_r2>=-0.01"]),
        (ratings, -1, MEAN, ["city/*/mean>=3.5", "delta_mean>=-0.1"]),
        (logits, 4, BINARY, ["city/*/log_loss<=0.5", "delta_log_loss<=0.02"]),
    ],
    ids=["closed forms", "jackknife", "mean", "log loss"],
)
def test_making_rows_worse_does_not_turn_a_failure_into_a_pass(make, shift, options, require):
    before = se.evaluate(make(0), **options, intervals=shift > 3).accumulator

    @settings(max_examples=2 if shift > 3 else 6)
    @given(st.dictionaries(st.integers(0, ROWS // 4 - 1), st.floats(1, 12), min_size=1, max_size=12))
    def check(powers):
        rows = make(1, shift)
        for row, power in powers.items():  # These rows are in Rome, and those with a class are negatives.
            rows.loc[4 * row + 2, "p"] += np.sign(shift) * 10**power
        checks = se.evaluate(rows, **options, baseline=before, require=require).checks
        assert [check.reason for check in checks if check.passed] == []

    check()


@pytest.mark.parametrize("wild", [1e6, 1e30])
def test_two_wild_predictions_fail_a_release_that_is_otherwise_unchanged(wild):
    rows, before = prices(1), se.evaluate(prices(0), **REGRESSION, intervals=True).accumulator
    rows.loc[[0, 2], "p"] = wild
    require = ["city/*/mae<=3", "city/*/rmse<=4", "delta_r2>=-0.01"]
    checks = se.evaluate(rows, **REGRESSION, baseline=before, require=require).checks
    assert [check.passed for check in checks] == [False] * 4


def test_an_outlier_does_not_hide_a_worse_slice_of_a_comparison():
    rows = prices(1, 10).assign(old=prices(1).p)
    rows.loc[0, "p"] = 1e4
    options = REGRESSION | {"prediction": ["old", "p"]}
    checks = se.compare(rows, **options, require=["city/*/delta_mae<=0.1", "city/*/delta_mse<=1"]).checks
    assert [*map(failed_slices, checks)] == [["Rome"]] * 2


def test_a_slice_that_is_worse_by_the_same_amount_in_every_row_fails_a_comparison():
    rows = in_rome(ratings(1).assign(old=5.0, p=5.0), "p", 1.0)
    (check,) = se.compare(rows, value=["old", "p"], by="city", require="city/*/delta_mean>=-0.5").checks
    assert failed_slices(check) == ["Rome"]


@pytest.mark.parametrize("key", ["mae", "rmse"])
def test_an_outlier_hides_no_weak_slice_and_no_change(key):
    worse = prices(9, 10)
    worse.loc[0, "p"] = 1e4
    template = se.RegressionEvaluator() if key == "mae" else se.Resampled(se.RegressionEvaluator())
    sliced, daily = se.Sliced(template), se.Windowed(se.Sliced(template), size="1d", keep=None)
    sliced.update(worse.y, worse.p, by={"city": CITIES})
    for day, rows in enumerate([prices(1), prices(2), prices(3), worse], 1):
        daily.update(rows.y, rows.p, by={"city": CITIES}, time=f"2026-03-0{day}T12:00Z")
    assert [finding.value for finding in se.weak_slices(sliced, key)] == ["Rome"]
    assert [finding.value for finding in se.changes(daily, "3d", key)] == ["Rome"]


def test_unchanged_releases_with_heavy_tails_seldom_fail():
    """Each of many slices is one release, and its own interval has the level of 95%."""
    releases, random = 200, np.random.default_rng(0)
    old, new = (se.Sliced(se.RegressionEvaluator()) for _ in "ab")
    for sliced in (old, new):
        errors = random.lognormal(0, 1.5, 200 * releases)
        sliced.update(np.zeros(len(errors)), errors, by={"release": np.arange(len(errors)) % releases})
    before, after = Sample(old), Sample(new)
    keys = [("release", number) for number in range(releases)]
    failures = sum(after.differences("mae", before, {key: key})[key].low > 0 for key in keys)
    assert failures <= 0.05 * releases


CLASSES = pd.DataFrame({"y": ["a", "b", "c"] * (ROWS // 3), "city": CITIES}).assign(p=lambda rows: rows.y)
TAGS = pd.DataFrame({"y": [["B-X", "O"]] * ROWS, "city": CITIES})
LABELS = {"label": "y", "prediction": "p", "by": "city"}


def in_rome(rows, column, value, but=0):
    return rows.assign(**{column: rows[column].mask(IN_ROME & (rows.index >= but), value)})


@pytest.mark.parametrize(
    ("rows", "options", "requirement", "reason"),
    [
        (in_rome(prices(1), "p", 30), REGRESSION, "pearson>=0.8", "the predictions do not vary"),
        (in_rome(prices(1), "p", 30, but=1), REGRESSION, "pearson>=0.8", "undefined but for a few rows"),
        (in_rome(prices(1), "y", 0, but=ROWS - 2), REGRESSION, "mape<=0.5", "a target is 0"),
        (in_rome(CLASSES, "p", "a"), LABELS, "mcc>=0.5", "only one class"),
        (
            TAGS.assign(p=[["O", "O"], ["B-X", "O"]] * (ROWS // 2)),
            LABELS | {"entities": True},
            "precision_micro>=0.5",
            "no predicted entities",
        ),
        (
            in_rome(prices(1), "p", np.nan),
            REGRESSION | {"skip_missing": True},
            "mae<=3",
            "300 rows were skipped",
        ),
        (
            logits(1).assign(p=lambda rows: rows.p.mask(IN_ROME & rows.y)),
            BINARY | {"skip_missing": True},
            "recall>=0.5",
            "150 rows were skipped",
        ),
    ],
    ids=range(7),
)
def test_a_large_slice_that_cannot_be_tested_fails_with_the_true_reason(rows, options, requirement, reason):
    (check,) = se.evaluate(rows, **options, require=f"city/*/{requirement}").checks
    assert (check.passed, failed_slices(check)) == (False, ["Rome"])
    assert reason in check.reason


@pytest.mark.parametrize(
    ("rows", "options", "require"),
    [
        (in_rome(logits(1), "y", True), BINARY, ["city/*/roc_auc>=0.8"]),
        (in_rome(prices(1), "y", 30), REGRESSION, ["city/*/r2>=0.8"]),
        (in_rome(CLASSES, "y", "a"), LABELS, ["city/*/mcc>=0.5"]),
        (
            in_rome(prices(1), "p", np.nan),
            REGRESSION | {"skip_missing": True},
            ["city/*/mae<=3", "skipped<=300"],
        ),
    ],
    ids=range(4),
)
def test_a_slice_with_nothing_to_measure_or_with_accepted_skips_is_only_listed(rows, options, require):
    result = se.evaluate(rows, **options, require=require)
    assert result.passed
    assert result.checks[0].details["untested"] == [{"column": "city", "value": "Rome"}]


@pytest.mark.parametrize("by", [(), "city"])
def test_a_difference_is_refused_if_the_run_lacks_a_column_of_the_baseline(by, tmp_path):
    rows, options = prices(0).assign(os="iOS"), REGRESSION | {"by": by}
    se.evaluate(rows, **options | {"by": ["city", "os"]}, save=(before := tmp_path / "before.state"))
    with pytest.raises(se.InputError, match=r"(?s)'os', and this run has none.*overall/delta_mae"):
        se.evaluate(rows, **options, baseline=before, require="delta_mae<=0.1")
    after = tmp_path / "after.state"
    assert se.evaluate(rows, **options, baseline=before, require="overall/delta_mae<=0.1", save=after).passed
    assert (
        "overall/delta_mae"
        in invoke("merge", after, "--baseline", before, "--require", "delta_mae<=1", status=2).stderr
    )


def test_renumbering_the_units_hardly_moves_a_comparison_s_p_value():
    random, questions = np.random.default_rng(0), np.arange(150).repeat(4)
    rows = pd.DataFrame({"old": random.normal(size=600)})
    rows["new"] = rows.old + random.normal(size=600) + random.normal(0.2, 0.5, 150)[questions]
    means = rows.groupby(questions).mean()
    exact = stats.ttest_rel(means.new, means.old).statistic
    for offset in (0, 1000):
        compared = se.compare(rows.assign(q=questions + offset), value=["old", "new"], unit="q")
        assert stats.t.isf(compared.difference().p_value / 2, 149) == pytest.approx(exact, rel=0.08)


def test_unmatched_rows_add_no_slice_and_empty_ids_are_listed_once():
    pytest.importorskip("duckdb")
    rows = prices(1).assign(id=range(ROWS))
    predictions = rows[["id", "p"]].assign(id=rows.id.mask(rows.id < 3))
    options = REGRESSION | {"id": "id", "skip_missing": True, "require": "city/*/mae<=3"}
    result = se.evaluate(predictions, labels=rows[["id", "y", "city"]][:500], **options)
    assert (sorted(result.slices), result.passed) == ([("city", "Oslo"), ("city", "Rome")], True)
    assert " ".join(result.notes).count("an empty id") == 1


def test_an_emptied_delta_table_is_not_said_to_have_a_header(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(tmp_path, prices(0))
    deltalake.DeltaTable(tmp_path).delete()
    assert any(note.endswith("has no rows.") for note in se.evaluate(tmp_path, **REGRESSION).notes)


def test_lists_of_tags_without_entities_get_that_advice():
    rows = pd.DataFrame({"y": ["['B-X', 'O']"] * 2, "p": ["['O', 'O']"] * 2})
    with pytest.raises(se.InputError, match="entity tags, pass `entities`"):
        se.evaluate(rows, label="y", prediction="p")
