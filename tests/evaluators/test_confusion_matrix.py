"""The metrics of predicted labels."""

import numpy as np
import pytest
from sklearn import metrics

import streameval as se
from tests.checks import assert_close, filled, in_shards


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("names", [np.arange(7), np.arange(7) * -(10**15), np.array(list("gfedcba"))])
def test_it_matches_scikit_learn(weighted, names):
    random = np.random.default_rng(0)
    # One class is never predicted, and one is never a label.
    true, guess = random.integers(0, 6, 3000), random.integers(1, 7, 3000)
    true, predicted = names[true], names[np.where((random.random(3000) < 0.5) & (true > 0), true, guess)]
    weights = random.random(3000) if weighted else None
    matrix = in_shards(se.ConfusionMatrix(), true, predicted, *[weights] * weighted)
    expected = {
        "accuracy": metrics.accuracy_score(true, predicted, sample_weight=weights),
        "balanced_accuracy": metrics.balanced_accuracy_score(true, predicted, sample_weight=weights),
        "mcc": metrics.matthews_corrcoef(true, predicted, sample_weight=weights),
        "cohen_kappa": metrics.cohen_kappa_score(true, predicted, sample_weight=weights),
    }
    scorers = metrics.precision_score, metrics.recall_score, metrics.f1_score, metrics.jaccard_score
    for key, scorer in zip(("precision", "recall", "f1", "iou"), scorers, strict=True):
        for kind in ("macro", "weighted"):
            expected[f"{key}_{kind}"] = scorer(
                true, predicted, average=kind, sample_weight=weights, zero_division=0
            )
    assert_close(matrix.compute(), expected)
    assert [note.split(",")[0] for note in matrix.compute().notes] == [
        "Never predicted",
        "Never a true label",
    ]
    assert matrix.classes == sorted(names.tolist())
    np.testing.assert_allclose(
        matrix.confusion_matrix(), metrics.confusion_matrix(true, predicted, sample_weight=weights)
    )


def test_given_classes_keep_their_order_and_refuse_others():
    matrix = filled(se.ConfusionMatrix(["dog", "cat", "emu"]), ["cat", "cat"], ["dog", "cat"])
    with pytest.raises(
        se.InputError, match=r"y_pred\[1\] is 'fox', which is not among the classes \('dog', "
    ):
        matrix.update(["cat", "cat"], ["cat", "fox"])
    assert matrix.classes == ["dog", "cat", "emu"]
    assert matrix.confusion_matrix().tolist() == [[0, 0, 0], [1, 1, 0], [0, 0, 0]]


def test_a_refused_batch_teaches_no_label():
    matrix = se.ConfusionMatrix(pos_label="yes")
    with pytest.raises(se.InputError, match="a third label after 'yes' and 'typo'"):
        matrix.update(["typo"], ["no"])
    assert filled(matrix, ["no", "yes"], ["yes", "yes"]).compute()["fp"] == 1


def test_a_whole_number_is_one_label_in_any_numeric_type():
    matrix = filled(se.ConfusionMatrix(), [1, True, 1.0, "one"], [1, 1, 1, 1])
    assert (matrix.classes, matrix.compute()["accuracy"]) == ([1, "one"], 0.75)


@pytest.mark.parametrize("texts", [["1", "2", "10"], ["1.0", "2.0", "10.0"]])
def test_ratings_written_as_text_keep_their_distances(texts):
    true, predicted = [0, 1, 2, 2, 0, 1], [0, 2, 2, 1, 1, 1]
    numbers = np.array([1, 2, 10])
    expected = metrics.cohen_kappa_score(
        numbers[true], numbers[predicted], labels=range(11), weights="quadratic"
    )
    report = se.ConfusionMatrix(ordinal=True).step(np.array(texts)[true], np.array(texts)[predicted])
    assert report["cohen_kappa_quadratic"] == pytest.approx(expected)


def test_ratings_far_apart_need_no_class_for_each_number_between():
    true, predicted = np.array([1, 2, 5, 5, 1, 2]), np.array([1, 5, 5, 2, 2, 2])
    for scale, shift in [(1, 0), (10**12, -7), (1, 2**62)]:
        report = se.ConfusionMatrix(ordinal=True).step(true * scale + shift, predicted * scale + shift)
        assert report["cohen_kappa_quadratic"] == pytest.approx(0.4124, abs=5e-5)


def test_words_are_not_put_in_order_by_their_spelling():
    true, predicted, scale = (
        ["low", "mid", "high", "high"],
        ["low", "high", "high", "mid"],
        ["low", "mid", "high"],
    )
    matrix = se.ConfusionMatrix(ordinal=True)
    with pytest.raises(se.InputError, match="from lowest to highest in classes="):
        matrix.update(true, predicted)
    for event in zip(true, predicted, strict=True):
        matrix.update(*event)
    report = matrix.compute()
    assert (report["accuracy"], np.isnan(report["cohen_kappa_linear"])) == (0.5, True)
    assert ["no order" in note for note in report.notes] == [True]
    listed = se.ConfusionMatrix(scale, ordinal=True).step(true, predicted)["cohen_kappa_linear"]
    assert listed == pytest.approx(metrics.cohen_kappa_score(true, predicted, labels=scale, weights="linear"))


def test_scores_are_not_taken_for_labels():
    with pytest.raises(se.InputError, match=r"y_pred\[0\] is 0\.3, which is not a class label"):
        se.ConfusionMatrix().update([0, 1], [0.3, 0.8])


@pytest.mark.parametrize(
    "classes", [1, True, 10**12, "abc", ["a"], ["a", "a"], {"a", "b"}, [0, 0.5], [0, 1, None]]
)
def test_bad_classes_are_refused(classes):
    with pytest.raises(se.InputError, match="classes"):
        se.ConfusionMatrix(classes)


@pytest.mark.parametrize(("classes", "pos_label"), [(3, 1), (["a", "b"], "c")])
def test_pos_label_is_one_of_two_classes(classes, pos_label):
    with pytest.raises(se.InputError, match="pos_label"):
        se.ConfusionMatrix(classes, pos_label=pos_label)


def test_one_hot_rows_are_not_taken_for_a_mask():
    rows = np.eye(3)[np.arange(20) % 3]
    with pytest.raises(se.InputError, match="argmax"):
        se.ConfusionMatrix().update(rows, rows[::-1])


def test_a_misspelt_pos_label_is_pointed_out():
    assert "pos_label is 'A'" in se.ConfusionMatrix(pos_label="A").step(["a"], ["a"]).notes[-1]
