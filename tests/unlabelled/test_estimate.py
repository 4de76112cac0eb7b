import numpy as np
import pandas as pd
import pytest
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import accuracy_score, average_precision_score, log_loss, roc_auc_score

import streameval as se
from tests.checks import assert_close, filled, sigmoid
from tests.findings.worlds import assert_rare, trials


def drawn(random, rows, centre=0.0, spread=2.0):
    """The scores are too timid, by the same rule wherever the inputs lie."""
    logits = random.normal(centre, spread, rows)
    return random.random(rows) < sigmoid(logits), sigmoid(logits / 2)


def estimate(reference, scores, **settings):
    return se.estimate(
        filled(se.BinaryEvaluator(**settings), *reference), filled(se.ScoreDistribution(), scores)
    )


def test_it_is_the_metric_of_rows_split_by_an_isotonic_fit():
    random = np.random.default_rng(0)
    (labels, scores), (_, current) = drawn(random, 3000), drawn(random, 2000, -1, 1)
    shares = IsotonicRegression(out_of_bounds="clip").fit(scores, labels).predict(current)
    truths, twice, weights = (
        np.repeat([1, 0], 2000),
        np.tile(current, 2),
        np.concatenate([shares, 1 - shares]),
    )
    expected = {
        "roc_auc": roc_auc_score(truths, twice, sample_weight=weights),
        "average_precision": average_precision_score(truths, twice, sample_weight=weights),
        "log_loss": log_loss(truths, twice, sample_weight=weights),
        "accuracy": accuracy_score(truths, twice >= 0.4, sample_weight=weights),
        "count": 2000,
    }
    assert_close(report := estimate((labels, scores), current, threshold=0.4), expected, 1e-9)
    assert "cannot see a change in what the labels mean" in report.notes[0]


def test_intervals_hold_what_the_labels_then_give_after_a_shift():
    misses = []
    for seed in range(trials(3)):
        random = np.random.default_rng(seed)
        reference, current = drawn(random, 4000), drawn(random, 2000, -1, 1)
        low, high = estimate(reference, current[1]).intervals["roc_auc"]
        assert high - low < 0.12
        assert high < roc_auc_score(*reference)
        misses.append(not low <= roc_auc_score(*current) <= high)
    assert_rare(misses, 0.05)


@pytest.mark.parametrize(("chunk", "expected"), [(1, 0.90550922), (28, 0.83677955)])
def test_nannymls_values_on_the_census_data(real_data, chunk, expected):
    rows = pd.read_csv(real_data / "nannyml_employment_ma.csv.gz")
    reference, current = rows[rows.year == 2015], rows[rows.year > 2015][5000 * (chunk - 1) : 5000 * chunk]
    report = estimate((reference.employed, reference.predicted_probability), current.predicted_probability)
    assert report["roc_auc"] == pytest.approx(expected, abs=1e-6)


def test_its_limits_are_said():
    labels, scores = drawn(np.random.default_rng(0), 500, spread=0.5)
    assert "beyond the reference's" in estimate((labels, scores), [0.99] * 9).notes[-1]
    assert "weighted" in estimate((labels, scores, 2), scores).notes[-1]
    assert np.isnan(estimate((labels, scores), [])["roc_auc"])
    with pytest.raises(se.InputError, match="both classes"):
        estimate(([1, 1], [0.2, 0.3]), scores)
    with pytest.raises(se.InputError, match="has no labels"):
        se.estimate(se.ScoreDistribution(), se.ScoreDistribution())
