import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import jensenshannon
from scipy.stats import ks_2samp

import streameval as se
from tests.checks import assert_close, filled, more_examples, sigmoid
from tests.laws.cases import reals

RANDOM = np.random.default_rng(0)
BEFORE, AFTER = sigmoid(RANDOM.normal(size=50_000)), sigmoid(RANDOM.normal(0.3, 1.2, 30_000))


def expected_drift():
    edges = np.quantile(BEFORE, np.arange(1, 10) / 10, method="inverted_cdf")
    p, q = (np.bincount(np.searchsorted(edges, side)) / len(side) for side in (BEFORE, AFTER))
    psi = ((p - q) * np.log(p / q)).sum()
    return {"psi": psi, "js_distance": jensenshannon(p, q, base=2), "ks": ks_2samp(BEFORE, AFTER).statistic}


@pytest.mark.parametrize(
    "holder",
    [se.BinaryEvaluator(), se.ScoreHistogram(), se.ScoreBuffer(max_memory="50kB"), se.RollingAUC(10**5)],
)
def test_exact_scores_give_scipys_values(holder):
    sides = [filled(holder.fresh(), np.arange(len(side)) % 2, side) for side in (BEFORE, AFTER)]
    assert_close(se.drift(*sides), expected_drift(), 1e-4)
    assert se.drift(*sides)["ks"] == pytest.approx(expected_drift()["ks"], abs=1e-12)


def test_binned_scores_come_close_and_wrappers_stand_for_their_rows():
    current = se.Sliced(se.ScoreDistribution())
    current.update(AFTER, by={"side": AFTER > 0.5})
    report = se.drift(filled(se.ScoreDistribution(), BEFORE), current)
    assert_close(report, expected_drift(), 1e-3)
    assert all(
        low <= expected_drift()[key] <= high < low + 0.03 for key, (low, high) in report.bounds.items()
    )


@more_examples(8)
@given(*[st.lists(reals, min_size=1, max_size=30)] * 2, st.integers(3, 20), st.integers(2, 7))
def test_bounds_are_true(before, after, max_bins, bins):
    def drift(most):
        sides = (
            filled(se.ScoreDistribution(score_type="raw", max_bins=most), side * 200)
            for side in (before, after)
        )
        return se.drift(*sides, bins=bins)

    exact = drift(99)
    for key, (low, high) in drift(max_bins).bounds.items():
        assert low - 1e-12 <= exact[key] <= high + 1e-12
        assert exact.bounds[key] == (exact[key],) * 2


@pytest.mark.parametrize("moved_to", [0.1, 0.9])
def test_a_move_away_from_a_constant_is_seen_either_way(moved_to):
    report = se.drift(*(filled(se.ScoreDistribution(), [score] * 500) for score in (0.5, moved_to)))
    assert (report["ks"], report["js_distance"], report["psi"] > 10) == (1, 1, True)
    assert "empty" in report.notes[0]


def test_an_empty_side_is_nan_with_a_note():
    report = se.drift(filled(se.ScoreDistribution(), BEFORE), se.Windowed(se.ScoreDistribution(), 1, 1))
    assert all(map(math.isnan, report.values()))
    assert "current holds no rows" in report.notes[0]


@pytest.mark.parametrize(
    ("other", "message"),
    [(se.LogLoss(), "a LogLoss"), (se.ScoreDistribution(score_type="logit"), "one type")],
)
def test_what_cannot_be_compared_is_refused(other, message):
    with pytest.raises(se.InputError, match=message):
        se.drift(se.ScoreDistribution(), other)


def test_two_columns_are_one_score_and_more_are_refused():
    assert se.ScoreDistribution().step([[0.9, 0.1], [0.7, 0.3]])["mean"] == pytest.approx(0.2)
    with pytest.raises(se.InputError, match="one score per row"):
        se.ScoreDistribution().update(np.eye(3))


def drift_of(before, after, **options):
    return se.drift(*(filled(se.ScoreDistribution(), side) for side in (before, after)), **options)


@pytest.mark.parametrize(
    ("reference_rows", "rows", "bins"),
    [
        (2000, 20, 10),
        (20, 2000, 10),
        (60, 60, 10),
        (2000, 106, 10),
        (200, 200, 10),
        (2000, 41, 2),
        (2000, 200, 50),
    ],
)
def test_chance_alone_is_no_alarm(reference_rows, rows, bins):
    random = np.random.default_rng(0)
    reports = [drift_of(random.random(reference_rows), random.random(rows), bins=bins) for _ in range(100)]
    assert sum(report["psi"] > 0.25 for report in reports) <= 2


def test_too_few_rows_are_nan_with_a_note_and_a_few_more_have_a_value():
    report = drift_of(BEFORE, BEFORE[:20])
    assert all(map(math.isnan, report.values()))
    assert "only 20 rows, too few to tell drift from chance" in report.notes[0]
    assert 0 < drift_of(BEFORE, BEFORE[:120])["psi"] < 0.25


def test_a_few_rows_still_show_a_shift_that_is_beyond_doubt_or_none_at_all():
    report = drift_of(BEFORE, BEFORE[:20] / 5)
    assert report["psi"] > 1
    assert report["ks"] == pytest.approx(ks_2samp(BEFORE, BEFORE[:20] / 5).statistic, abs=1e-3)
    assert drift_of(BEFORE[:20], BEFORE[:20])["psi"] == 0
