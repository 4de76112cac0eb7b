"""Tests of how `compute_metrics` reads a model's outputs, which need no Trainer."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics as sk

import streameval as se
from streameval.integrations.transformers import compute_metrics
from tests.checks import model_scores

LABELS, LOGITS = model_scores(400)
RANDOM = np.random.default_rng(0)
CLASS_LOGITS, CLASSES = RANDOM.normal(size=(400, 3)), RANDOM.integers(3, size=400)
TWO_CLASS = [se.BinaryEvaluator(), se.BinaryEvaluator(score_type="logit"), se.ConfusionMatrix()]


def in_batches(metrics, outputs, labels, size):
    """Call `metrics` as the Trainer does under `batch_eval_metrics`, and return the last result."""
    for start in range(0, len(labels), size):
        rows = slice(start, start + size)
        logged = metrics((outputs[rows], labels[rows]), compute_result=start + size >= len(labels))
    return logged


def test_predicted_classes_suit_a_confusion_matrix_and_are_refused_as_scores():
    guesses = CLASS_LOGITS.argmax(axis=1)
    expected = {"accuracy": pytest.approx(sk.accuracy_score(CLASSES, guesses))}
    assert compute_metrics(se.ConfusionMatrix(), "accuracy")((guesses, CLASSES)) == expected
    assert (
        compute_metrics(se.ConfusionMatrix(), "accuracy", output_type="label")((guesses * 1.0, CLASSES))
        == expected
    )
    with pytest.raises(se.InputError, match="output_type"):
        compute_metrics(se.ConfusionMatrix(), "accuracy")((guesses * 1.0, CLASSES))
    for template in (*TWO_CLASS[:2], se.MulticlassEvaluator(2)):
        with pytest.raises(se.InputError, match="Use a ConfusionMatrix"):
            compute_metrics(template, "accuracy")((LABELS.astype(int), LABELS))


@pytest.mark.parametrize("size", [1, 400])
@pytest.mark.parametrize("template", TWO_CLASS, ids=repr)
@pytest.mark.parametrize("outputs", [expit(LOGITS), RANDOM.exponential(0.02, 400)], ids=["wide", "rare"])
def test_probabilities_are_refused_until_they_are_named(template, outputs, size):
    with pytest.raises(se.InputError, match='output_type="probability"'):
        in_batches(compute_metrics(template, "accuracy"), outputs, LABELS, size)
    for output_type, threshold in [("probability", 0.5), ("logit", 0)]:
        logged = in_batches(
            compute_metrics(template, "accuracy", output_type=output_type), outputs, LABELS, size
        )
        assert logged["accuracy"] == pytest.approx(sk.accuracy_score(LABELS, outputs >= threshold))


@pytest.mark.parametrize(
    "logits",
    [
        RANDOM.normal(0.4, 0.05, 400),
        RANDOM.uniform(0, 0.1, 400),
        np.zeros(400),
        np.r_[np.linspace(0, 1, 399), -1],
    ],
    ids=["narrow", "near 0", "constant", "outside in the last batch"],
)
def test_logits_that_lie_between_0_and_1_are_spared(logits):
    logged = in_batches(compute_metrics(se.BinaryEvaluator(), "log_loss"), logits, LABELS, 50)
    assert logged["log_loss"] == pytest.approx(sk.log_loss(LABELS, expit(logits)))


@pytest.mark.parametrize("score_type", ["probability", "logit"])
def test_class_probabilities_are_refused_only_where_they_would_change_a_key(score_type):
    template, rows = (
        se.MulticlassEvaluator(3, score_type=score_type),
        (softmax(CLASS_LOGITS, axis=1), CLASSES),
    )
    with pytest.raises(se.InputError, match="probabilities already"):
        compute_metrics(template, "log_loss")(rows)
    logged = compute_metrics(template, "log_loss", output_type="probability")(rows)
    assert logged["log_loss"] == pytest.approx(sk.log_loss(CLASSES, rows[0]))
    logged = compute_metrics(template, "accuracy")(rows)
    assert logged["accuracy"] == pytest.approx(sk.accuracy_score(CLASSES, rows[0].argmax(axis=1)))


def test_several_columns_of_labels_are_refused_and_extra_outputs_are_not():
    metrics, right = compute_metrics(se.ConfusionMatrix(), "accuracy"), 4 * np.eye(3)[CLASSES]
    for labels in [(CLASSES, CLASSES), [(CLASSES, CLASSES)], {"start": CLASSES, "end": CLASSES}]:
        with pytest.raises(se.InputError, match="several columns of labels"):
            metrics(((right, -right), labels))
    assert metrics(((right, -right), CLASSES)) == {"accuracy": 1}


def test_predictions_of_the_next_label_need_a_shift_and_those_of_a_poor_tagger_do_not():
    labels, template = CLASSES.reshape(20, 20), se.MulticlassEvaluator(3, score_type="logit")
    following = 4 * np.eye(3)[np.roll(labels, -1, axis=1)]
    with pytest.raises(se.InputError, match="shift=True"):
        compute_metrics(template, "accuracy")((following, labels))
    assert compute_metrics(template, "accuracy", shift=True)((following, labels)) == {"accuracy": 1}
    first_is_tagged = np.tile([1, 0, 0, 0], (100, 1))
    for tags, guesses in [(labels, labels[::-1]), (first_is_tagged, 0 * first_is_tagged)]:
        logged = compute_metrics(template, "accuracy")((4 * np.eye(3)[guesses], tags))
        assert logged["accuracy"] == pytest.approx(np.mean(tags == guesses))


@pytest.mark.parametrize("template", [se.Mean(), se.Collection({"judge": se.Mean()})], ids=repr)
def test_a_template_that_would_take_the_outputs_for_weights_is_refused(template):
    with pytest.raises(se.InputError, match="takes only values"):
        compute_metrics(template)
