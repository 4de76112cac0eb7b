"""The 15 calibration bins behind ece."""

import numpy as np
import pytest
from sklearn.calibration import calibration_curve

import streameval as se
from tests.checks import in_shards, model_scores, sigmoid


@pytest.mark.parametrize("score_type", ["probability", "logit"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_curve_is_scikit_learns_with_fifteen_bins(score_type, weighted):
    labels, logits = model_scores(5000)
    # Rounding puts rows on the edges at 0.2, 0.4, 0.6 and 0.8.
    chances = sigmoid(logits) if score_type == "logit" else sigmoid(logits).round(2)
    copies = np.arange(5000) % 3 if weighted else np.ones(5000, int)
    columns = [labels, logits if score_type == "logit" else chances, *[copies] * weighted]
    evaluator = in_shards(se.BinaryEvaluator(score_type=score_type), *columns)
    *found, weight = evaluator.calibration_curve()
    assert weight.sum() == copies.sum()
    assert evaluator.compute()["ece"] == pytest.approx(
        np.average(np.abs(found[0] - found[1]), weights=weight)
    )
    np.testing.assert_allclose(
        found, calibration_curve(labels.repeat(copies), chances.repeat(copies), n_bins=15, strategy="uniform")
    )


def test_empty_bins_are_left_out_and_raw_scores_have_none():
    evaluator = se.BinaryEvaluator()
    assert [part.tolist() for part in evaluator.calibration_curve()] == [[], [], []]
    evaluator.update([0, 1, 1], [0.25, 0.25, 1])
    assert [part.tolist() for part in evaluator.calibration_curve()] == [[0.5, 1], [0.25, 1], [2, 1]]
    with pytest.raises(se.InputError, match="score_type"):
        se.BinaryEvaluator(score_type="raw").calibration_curve()
