"""MultilabelEvaluator against scikit-learn, and its settings."""

import math
import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics

import streameval as se
from tests.checks import assert_close, filled, in_shards, model_scores, sigmoid

NAN = math.nan


def predictions(rows, width=5):
    truth, logits = zip(*(model_scores(rows, seed, 0.5 / (seed + 1)) for seed in range(width)), strict=True)
    return np.transpose(truth), sigmoid(np.transpose(logits))


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_it_matches_scikit_learn(exact, weighted):
    truth, chances = predictions(3000)
    by = {"sample_weight": np.random.default_rng(1).exponential(size=3000) if weighted else None}
    evaluator = in_shards(
        se.MultilabelEvaluator(5, threshold=0.6, exact=exact), truth, chances, *[*by.values()] * weighted
    )
    predicted = chances >= 0.6
    expected = {
        "subset_accuracy": metrics.accuracy_score(truth, predicted, **by),
        "hamming_loss": metrics.hamming_loss(truth, predicted, **by),
    }
    scorers = {
        "precision": (metrics.precision_score, predicted),
        "recall": (metrics.recall_score, predicted),
        "f1": (metrics.f1_score, predicted),
        "iou": (metrics.jaccard_score, predicted),
        "roc_auc": (metrics.roc_auc_score, chances),
        "average_precision": (metrics.average_precision_score, chances),
    }
    for key, (scorer, output) in scorers.items():
        expected |= {
            f"{key}_{kind}": scorer(truth, output, average=kind, **by)
            for kind in ("macro", "weighted", "micro")
        }
        by_label = [of_label[key] for of_label in evaluator.per_class().values()]
        np.testing.assert_allclose(by_label, scorer(truth, output, average=None, **by), rtol=1e-10)
    later = {"log_loss", "brier_score", *(f"{key}_samples" for key in [*scorers][:4])}  # In test_averages.py.
    assert set(evaluator.compute()) == {"count", "weight", *expected, *later}
    assert_close(evaluator.compute(), expected, 1e-10)
    np.testing.assert_allclose(
        evaluator.confusion_matrix(), metrics.multilabel_confusion_matrix(truth, predicted, **by)
    )
    for ours, theirs in zip(
        evaluator.pr_curve(2), metrics.precision_recall_curve(truth[:, 2], chances[:, 2], **by), strict=True
    ):
        np.testing.assert_allclose(ours, theirs)


def test_binned_averages_are_close_and_bounded():
    columns = predictions(30_000)
    binned, exact = (
        se.MultilabelEvaluator(5, **mode).step(*columns) for mode in ({"max_bins": 2000}, {"exact": True})
    )
    assert len(binned.bounds) == 6
    for key, (low, high) in binned.bounds.items():
        assert low < exact[key] < high
        assert binned[key] == pytest.approx(exact[key], abs=1e-4)


def test_an_ignored_entry_is_dropped_and_its_row_stays():
    evaluator = se.MultilabelEvaluator(["a", "b"], ignore_label=-1)
    report = evaluator.step([[1, -1], [0, 1], [-1, -1]], [[0.9, NAN], [0.7, 0.8], [7, 7]], [1, 1, NAN])
    assert_close(report, {"count": 2, "subset_accuracy": 0.5, "hamming_loss": 1 / 3, "roc_auc_micro": 1})
    assert evaluator.confusion_matrix().tolist() == [[[0, 1], [0, 1]], [[0, 0], [0, 1]]]


def test_a_missing_value_skips_its_whole_row():
    truth, scores = [[1, None], [0, 1], [1, 1], [1, 1]], [[0.1, 0.1], [0.2, 0.8], [NAN, NAN], [0.1, 0.1]]
    report = se.MultilabelEvaluator(2, missing="skip").step(truth, scores, [1, 1, NAN, NAN])
    assert_close(report, {"count": 1, "skipped": 3, "hamming_loss": 0})


def test_other_layouts_give_the_same_report():
    truth, chances = predictions(24)
    expected = se.MultilabelEvaluator(5).step(truth, chances)
    maps = (np.moveaxis(part.reshape(2, 3, 4, 5), -1, 1) for part in (truth, chances))
    assert_close(se.MultilabelEvaluator(5, class_axis=1).step(*maps), expected)
    assert_close(se.MultilabelEvaluator(5).step(sparse.csr_array(truth), pd.DataFrame(chances)), expected)


def test_the_threshold_is_compared_in_float64():
    assert se.MultilabelEvaluator(1, threshold=0.7).step([[1]], np.float32([[0.7]]))["recall_micro"] == 0


def test_raw_scores_without_a_threshold_have_only_curves():
    evaluator = filled(se.MultilabelEvaluator(2, score_type="raw"), [[1, 0], [0, 0]], [[9, 5], [3, 7]])
    assert set(evaluator.compute()) == {"count", "weight", *evaluator.compute().bounds}
    assert_close(evaluator.per_class()[0], {"support": 1, "roc_auc": 1})
    assert "no row is positive" in evaluator.per_class()[1].notes[0]
    for refused in (
        evaluator.confusion_matrix,
        lambda: se.MultilabelEvaluator(2, score_type="raw", curves=False),
    ):
        with pytest.raises(se.InputError, match="threshold="):
            refused()


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (([[0, 2]], [[0.5, 0.5]]), "y_true[0, 1] is 2, which is not 0 or 1"),
        (([[0, 1]], [[0.5, 3.0]]), "y_score[0, 1] is 3.0, which is not a probability"),
        (([[0, 1, 1]], [[0.5] * 3]), "must hold 2 classes"),
        (([[0, 1]], [[0.5, 0.5]] * 2), "y_true has shape (1, 2), but y_score has shape (2, 2)"),
        (([[0, 1]], [[0.5, 0.5]], [[1, 1]]), "sample_weight has shape (1, 2)"),
        ((pd.DataFrame({"b": [0], "a": [1]}), [[0.5, 0.5]]), "columns in that order"),
        (([[0, 1]], [[0.5, 0.5]], 3e307), "total weight"),
    ],
)
def test_a_bad_batch_is_refused_clearly_and_nothing_is_lost(batch, message):
    evaluator = filled(se.MultilabelEvaluator(["a", "b"]), [0, 1], [0.1, 0.9])
    with pytest.raises(se.InputError, match=re.escape(message)):
        evaluator.update(*batch)
    assert_close(evaluator.compute(), {"count": 1, "subset_accuracy": 1})


@pytest.mark.parametrize("curves", [True, False])
def test_probabilities_passed_as_logits_get_a_note(curves):
    truth, evaluator = np.eye(2)[[0, 1] * 50], se.MultilabelEvaluator(2, score_type="logit", curves=curves)
    assert "No logit is below 0" in "".join(evaluator.step(truth, 0.8 * truth + 0.1).notes)
    assert evaluator.step(truth, 2 * truth - 1).notes == []


def test_frames_whose_columns_are_in_another_order_are_refused():
    frame = pd.DataFrame(np.eye(2), columns=["a", "b"])
    with pytest.raises(se.InputError, match="those of y_true are 'a' and 'b'"):
        se.MultilabelEvaluator(2).update(frame, frame[["b", "a"]])
    with pytest.raises(se.InputError, match="the classes are '0' and '1'"):
        se.MulticlassEvaluator(2).update([0, 1], frame.set_axis(["1", "0"], axis=1))
