"""Labels that are numbers in one place and text in another."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

import streameval as se
from tests.checks import filled


@pytest.mark.parametrize(
    ("numbers", "texts"),
    [
        ([0, 1, 1], ["0", "1", "1"]),
        (np.array([0.0, 1.0]), np.array(["0.0", "1.0"])),
        ([True, False], pd.Series(["True", "False"], dtype="category")),
        ([0, 1], ["unknown", "1"]),
        (0, "1"),
    ],
)
def test_numbers_beside_the_same_numbers_as_text_are_refused(numbers, texts):
    matrix = filled(se.ConfusionMatrix(), [0], [0])
    with pytest.raises(se.InputError, match=r"^y_pred.* which is text, but y_true holds the number"):
        matrix.update(numbers, texts)
    with pytest.raises(se.InputError, match=r"^y_true.* which is text, but y_pred holds the number"):
        matrix.update(texts, numbers)
    assert (matrix.classes, matrix.compute()["count"]) == ([0], 1)


def test_one_column_may_not_mix_the_two_spellings():
    with pytest.raises(
        se.InputError, match=r"y_true\[1\] is '1', which is text, but y_true holds the number 1"
    ):
        se.ConfusionMatrix().update([1, "1"], ["a", "a"])


def test_class_numbers_beside_class_names_are_refused():
    with pytest.raises(
        se.InputError, match=r"y_true holds text \('cat' and 'dog'\), but y_pred holds numbers"
    ):
        se.ConfusionMatrix().update(["cat", "dog"], [0, 1])


@pytest.mark.parametrize(
    ("true", "predicted", "accuracy"),
    [
        (["0", "1"], ["0", "0"], 0.5),
        ([1, 2, "3+"], [1, "3+", "3+"], 2 / 3),
        ([1, 2], ["unknown", "unknown"], 0),
        ([7, "007"], [7, 7], 0.5),
        ([-100, 1], ["1", 1], 1),
    ],
)
def test_words_and_codes_may_stand_beside_numbers(true, predicted, accuracy):
    assert se.ConfusionMatrix(ignore_label=-100).step(true, predicted)["accuracy"] == accuracy


def test_a_label_whose_type_changes_between_batches_is_one_class():
    first, second = ([0, 1, 1, 2], [0, 1, 0, 2]), (["0", "1", "2", "2"], ["1", "1", "2", "0"])
    expected = f1_score([0, 1, 1, 2, 0, 1, 2, 2], [0, 1, 0, 2, 1, 1, 2, 0], average="macro")
    shards = [filled(se.ConfusionMatrix(), *batch) for batch in (second, first)]
    windowed = se.Windowed(se.ConfusionMatrix(), size=2, keep=None, step=1)
    windowed.update(*first, time=0)
    windowed.update(*second, time=1)
    for matrix in (se.merge(shards), filled(shards[1].copy(), *second), windowed.window(at=2)):
        assert matrix.compute()["f1_macro"] == pytest.approx(expected)
        assert matrix.classes == list(matrix.per_class()) == [0, 1, 2]
        assert matrix.confusion_matrix().tolist() == [[1, 1, 0], [1, 2, 0], [1, 0, 2]]


@pytest.mark.parametrize(
    ("evaluator", "batch", "message"),
    [
        (se.BinaryEvaluator(pos_label="1"), ([1, 1], [0.2, 0.9]), "pos_label is the text '1'"),
        (se.BinaryEvaluator(pos_label=1), ("1", 0.9), "pos_label is the number 1"),
        (se.ConfusionMatrix(pos_label=1), ([1], ["1"]), "pos_label is the number 1"),
        (se.ConfusionMatrix(ignore_label="-100"), ([-100, 1], [0, 1]), "ignore_label is the text '-100'"),
        (se.ConfusionMatrix(ignore_label=0), (["0", "1"], ["1", "1"]), "ignore_label is the number 0"),
        (se.ConfusionMatrix(2), ([1], ["1"]), "the text '1' is not the number 1"),
        (se.MulticlassEvaluator(["0", "1"]), ([1], [[0.5, 0.5]]), "the number 1 is not the text '1'"),
    ],
)
def test_a_setting_that_names_a_label_in_the_other_type_is_refused(evaluator, batch, message):
    with pytest.raises(se.InputError, match=message):
        evaluator.update(*batch)


@pytest.mark.parametrize("labels", [[1, 2], ["1", "2"]])
def test_a_joiner_takes_either_type_for_a_matrix(labels):
    joiner = se.LabelJoiner(matrix := se.ConfusionMatrix(ordinal=True), ttl=10)
    joiner.add_predictions(["a", "b"], labels, time=0)
    joiner.add_labels(["a", "b"], labels, time=0)
    assert matrix.compute()["cohen_kappa_linear"] == 1


@pytest.mark.parametrize(("ids", "text", "numbers"), [(["a", "b"], ["0", "1"], [0, 1]), ("a", "0", 0)])
def test_a_joiner_refuses_predictions_that_could_not_be_paired_with_its_default_label(ids, text, numbers):
    joiner = se.LabelJoiner(se.ConfusionMatrix(), ttl=10, default_label=0)
    with pytest.raises(se.InputError, match="which is text, but y_true holds the number 0"):
        joiner.add_predictions(ids, text, time=0)
    joiner.add_predictions(ids, numbers, time=0)
    joiner.advance(100)
    assert joiner.target.compute()["count"] == len(ids)
