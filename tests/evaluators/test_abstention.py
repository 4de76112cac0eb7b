"""`missing="wrong"` counts a row with no prediction as an error."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn import metrics

import streameval as se
from tests.checks import assert_close, filled, in_shards

ANIMALS = ["cat", "dog", "emu"]


def answers(labels, rows=300, seed=0):
    """True labels, predictions of which a fifth are missing, and weights."""
    random = np.random.default_rng(seed)
    truth = np.array(labels, object)[random.integers(len(labels), size=rows)]
    predicted = np.where(random.random(rows) < 0.7, truth, random.permutation(truth))
    return truth, np.where(random.random(rows) < 0.2, None, predicted), random.random(rows)


@pytest.mark.parametrize("classes", [None, ANIMALS])
def test_many_classes_agree_with_scikit_learn_given_a_label_that_is_never_right(classes):
    truth, predicted, weights = answers(ANIMALS)
    matrix = in_shards(se.ConfusionMatrix(classes, missing="wrong", micro=True), truth, predicted, weights)
    pair = truth.tolist(), [label or "none" for label in predicted]
    expected = {
        "count": 300,
        "coverage": np.average([label is not None for label in predicted], weights=weights),
        "accuracy": metrics.accuracy_score(*pair, sample_weight=weights),
        "mcc": metrics.matthews_corrcoef(*pair, sample_weight=weights),
        "cohen_kappa": metrics.cohen_kappa_score(*pair, sample_weight=weights),
    }
    for average in ("macro", "weighted", "micro"):
        rates = metrics.precision_recall_fscore_support(
            *pair, labels=ANIMALS, average=average, sample_weight=weights
        )
        expected |= {
            f"{key}_{average}": rate for key, rate in zip(("precision", "recall", "f1"), rates, strict=False)
        }
    assert_close(matrix.compute(), expected)
    recalls = metrics.recall_score(*pair, labels=ANIMALS, average=None, sample_weight=weights)
    assert [report["recall"] for report in matrix.per_class().values()] == pytest.approx(recalls)
    assert matrix.classes == ANIMALS
    expected_cells = metrics.confusion_matrix(*pair, labels=ANIMALS, sample_weight=weights)
    np.testing.assert_allclose(matrix.confusion_matrix(), expected_cells)


@pytest.mark.parametrize("classes", [None, ["no", "yes"], ["yes", "no"]])
def test_of_two_classes_no_prediction_counts_as_the_wrong_one(classes):
    truth, predicted, _ = answers(["no", "yes"])
    report = in_shards(
        se.ConfusionMatrix(classes, pos_label="yes", missing="wrong"), truth, predicted
    ).compute()
    flipped = [
        label or {"no": "yes", "yes": "no"}[true] for true, label in zip(truth, predicted, strict=True)
    ]
    assert_close(report, filled(se.ConfusionMatrix(pos_label="yes"), truth, flipped).compute())
    assert report["coverage"] == np.mean([label is not None for label in predicted])


@pytest.mark.parametrize("nothing", [[None, None], [np.nan, np.nan], pd.array([None, None], "string")])
def test_a_class_that_never_got_a_prediction_is_still_a_class(nothing):
    matrix = filled(se.ConfusionMatrix(missing="wrong", ignore_label="pad"), ["emu", "pad"], nothing)
    matrix = filled(matrix.fresh(), "cat", "cat") + se.from_bytes(matrix.to_bytes())
    assert matrix.classes == ["cat", "emu"]
    assert_close(matrix.compute(), {"count": 2, "coverage": 0.5, "accuracy": 0.5, "recall_macro": 0.5})


def test_a_label_that_came_as_a_number_and_as_text_has_one_count_of_abstentions():
    matrix = filled(se.ConfusionMatrix(missing="wrong"), ["1", "1"], [None, "1"])
    matrix.update([1, 1, 2], [None, 1, 2])
    assert {label: report["recall"] for label, report in matrix.per_class().items()} == {1: 0.5, 2: 1}


@pytest.mark.parametrize("rows", [300, 60_000])  # Few rows are kept as they are, and many are grouped.
@pytest.mark.parametrize("classes", [None, ANIMALS])
def test_a_model_gains_nothing_in_a_comparison_by_abstaining_where_it_is_wrong(classes, rows):
    truth, predicted, _ = answers(ANIMALS, rows)
    cautious = np.where(predicted == truth, predicted, None)
    template = se.Compared(se.ConfusionMatrix(classes, missing="wrong"), ["bold", "cautious"])
    result = se.from_bytes(
        filled(template, truth, {"bold": predicted, "cautious": cautious}).to_bytes()
    ).compute()
    assert result.difference("accuracy").value == 0
    assert result.difference("coverage").verdict == "worse"
    wilson = binomtest(int((cautious == truth).sum()), rows).proportion_ci(method="wilson")
    assert result["cautious"].intervals["coverage"] == pytest.approx(tuple(wilson))


def test_each_slice_has_its_own_coverage():
    sliced = se.Sliced(se.ConfusionMatrix(missing="wrong"))
    sliced.update([0, 1, 0, 1], [0, None, 0, 0], by={"topic": ["law", "law", "art", "art"]})
    assert {value: report["coverage"] for (_, value), report in sliced.compute().items()} == {
        "art": 1,
        "law": 0.5,
    }


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: se.ConfusionMatrix().update([1], [None]), 'as errors with missing="wrong", or skip'),
        (lambda: se.ConfusionMatrix(missing="wrong").update([None], [1]), "only to missing predictions"),
        (lambda: se.ConfusionMatrix(missing="wrong").update([1, 1], [None, 0.5]), "not a class label"),
        (lambda: se.ConfusionMatrix(2, missing="wrong").update([1, 1], [None, 2]), "not among the classes"),
        (lambda: se.ConfusionMatrix(3, ordinal=True, missing="wrong"), "needs the distance"),
        (lambda: se.BinaryEvaluator(missing="wrong"), "predicts one label for each row"),
    ],
)
def test_what_is_not_an_abstention_is_refused(call, message):
    with pytest.raises(se.InputError, match=message):
        call()
