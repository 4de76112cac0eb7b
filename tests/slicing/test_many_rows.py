"""The shortcuts for large batches lose no slice and move no row."""

import numpy as np
import pytest

import streameval as se


def test_a_slice_whose_only_row_comes_last_in_a_large_batch_is_kept():
    sliced, groups = se.Sliced(se.BinaryEvaluator()), np.append(np.arange(5000) % 3, 3)
    sliced.update(np.ones(5001, int), np.full(5001, 0.5), by={"g": groups})
    assert [report["count"] for report in sliced.compute().values()] == [1667, 1667, 1666, 1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_hundreds_of_slices_keep_scores_of_either_sign(dtype):
    random = np.random.default_rng(0)
    labels, groups = random.integers(0, 2, 9000), np.arange(9000) % 300
    scores = random.choice(np.array([-np.inf, -2.5, -1e-40, -0.0, 0.0, 1e-40, 3, np.inf], dtype), 9000)
    sliced = se.Sliced(se.BinaryEvaluator(score_type="raw"))
    sliced.update(labels, scores, by={"g": groups})
    for (_, group), report in sliced.compute().items():
        positives, negatives = (scores[(groups == group) & (labels == label)] for label in (1, 0))
        wins, ties = positives[:, None] > negatives, positives[:, None] == negatives
        assert report["roc_auc"] == pytest.approx(wins.mean() + ties.mean() / 2)


def test_windows_without_slices_refuse_by_even_for_a_single_event():
    windowed = se.Windowed(se.BinaryEvaluator(), size="1h", keep=None)
    windowed.update(1, 0.5, time=10)
    for by in ({"g": "a"}, None):
        with pytest.raises(TypeError, match="by"):
            windowed.update(1, 0.5, time=11, by=by)
    assert [report["count"] for _, _, report in windowed.history()] == [1]
