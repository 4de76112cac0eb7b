"""`Sliced.best_threshold` gives each slice the threshold that its own rows would."""

import math

import numpy as np
import pytest
from sklearn.metrics import precision_recall_curve

import streameval as se
from tests.evaluation.releases import release, state_of

ROWS = release(0, rows=900, slices=3, prevalence=0.3, gap_in_noisy=3.0)


@pytest.mark.parametrize("template", [se.BinaryEvaluator(), se.Resampled(se.BinaryEvaluator(exact=True))])
def test_each_slice_gets_the_most_recall_that_scikit_learn_s_curve_has_at_that_precision(template):
    best = state_of(ROWS, template).best_threshold("recall", min_precision=0.7)
    groups = [
        (best.overall, ROWS),
        *((best["country", name], rows) for name, rows in ROWS.groupby("country", observed=True)),
    ]
    assert len(best) == 3
    for report, rows in groups:
        precision, recall, _ = precision_recall_curve(rows.y, rows.p)
        assert report["recall"] == pytest.approx(recall[precision >= 0.7].max())
        assert np.mean(rows.p[rows.y] >= report["threshold"]) == pytest.approx(report["recall"])


def test_a_slice_that_cannot_meet_the_limit_has_no_threshold():
    sliced = se.Sliced(se.BinaryEvaluator())
    sliced.update([0, 1, 1, 0], [0.1, 0.9, 0.2, 0.8], by={"os": ["a", "a", "b", "b"]})
    best = sliced.best_threshold("recall", min_precision=0.9)
    assert best["os", "a"]["threshold"] == 0.9
    assert math.isnan(best["os", "b"]["threshold"])
    assert "threshold" in str(best)


def test_a_template_without_scores_has_no_threshold():
    with pytest.raises(se.InputError, match="A ConfusionMatrix has no best threshold"):
        se.Sliced(se.ConfusionMatrix()).best_threshold()
