"""Arrays whose shape could be read in two ways."""

from functools import partial

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, log_loss, roc_auc_score

import streameval as se
from tests.checks import filled

RANDOM = np.random.default_rng(0)
BINARY_EVALUATORS = [se.BinaryEvaluator, se.LogLoss, se.ScoreHistogram]
MULTILABEL = [[1, 0, 1], [0, 1, 0], [1, 1, 0]], [[1, 0, 0], [0, 1, 0], [1, 0, 1]]


@pytest.mark.parametrize("kind", BINARY_EVALUATORS)
@pytest.mark.parametrize("rows", [1, 2, 4, 40])
@pytest.mark.parametrize("score_type", ["probability", "logit"])
def test_one_hot_labels_are_refused_in_a_batch_of_any_size(kind, rows, score_type):
    labels, logits = np.arange(rows) % 2, RANDOM.normal(size=(rows, 2))
    scores = logits if score_type == "logit" else softmax(logits, axis=1).astype(np.float16)
    evaluator = kind(score_type=score_type)
    with pytest.raises(se.InputError, match=r"looks one-hot.\n.*y_true\[:, 1\]"):
        evaluator.update(np.eye(2)[labels], scores)
    assert filled(evaluator, labels, scores).compute()["count"] == rows


@pytest.mark.parametrize(("classes", "axis"), [(2, 1), (2, -1), (10, 1), (10, -1)])
def test_one_hot_tokens_and_pixels_are_refused(classes, axis):
    labels = np.eye(classes)[RANDOM.integers(classes, size=(2, 3))]
    scores = softmax(RANDOM.normal(size=labels.shape), axis=-1)
    with pytest.raises(se.InputError, match="looks one-hot"):
        se.BinaryEvaluator().update(np.moveaxis(labels, -1, axis), np.moveaxis(scores, -1, axis))
    for matrix in (se.ConfusionMatrix(), se.ConfusionMatrix(classes)):
        with pytest.raises(se.InputError, match="looks one-hot"):
            matrix.update(np.moveaxis(labels, -1, axis), np.moveaxis(labels[::-1], -1, axis))


def test_many_one_hot_rows_are_refused_with_a_sigmoid_for_each_class():
    with pytest.raises(se.InputError, match="looks one-hot"):
        se.BinaryEvaluator().update(np.eye(2)[np.arange(16) % 2], RANDOM.random((16, 2)))


@pytest.mark.parametrize(
    ("labels", "scores", "score_type"),
    [
        ([[0, 1], [1, 0]], [[0.2, 0.6], [0.4, 0.5]], "probability"),
        ([[0, 1], [1, 1]], [[0.3, 0.7], [0.8, 0.2]], "probability"),
        ([[0, 0, 1]], [[0.3, 0.4, 0.31]], "probability"),
        (np.eye(5)[np.arange(40) % 5], RANDOM.normal(size=(40, 5)), "logit"),
    ],
)
def test_masks_and_lists_of_candidates_are_read_entry_by_entry(labels, scores, score_type):
    report = se.BinaryEvaluator(score_type=score_type).step(labels, scores)
    assert report["roc_auc"] == pytest.approx(roc_auc_score(np.ravel(labels), np.ravel(scores)))


@pytest.mark.parametrize("settings", [{}, {"classes": 2}, {"pos_label": 1}], ids=str)
@pytest.mark.parametrize("rows", [1, 4, 40])
def test_a_matrix_refuses_one_hot_rows_in_a_batch_of_any_size(settings, rows):
    one_hot = np.eye(2, dtype=int)[np.arange(rows) % 2]
    with pytest.raises(se.InputError, match="argmax"):
        se.ConfusionMatrix(**settings).update(one_hot, 1 - one_hot)


@pytest.mark.parametrize(
    ("evaluator", "named"),
    [
        (se.ConfusionMatrix(), {}),
        (se.ConfusionMatrix(3), {}),
        (se.ConfusionMatrix(ignore_label=-100), {}),
        (se.Sliced(se.ConfusionMatrix()), {"by": {"group": [1, 2, 3]}}),
        (se.Windowed(se.ConfusionMatrix(), 1, None), {"time": [1, 2, 3]}),
        (se.Resampled(se.ConfusionMatrix()), {}),
    ],
)
def test_a_matrix_refuses_rows_that_may_have_several_labels(evaluator, named):
    for dtype in (int, bool, float):
        with pytest.raises(se.InputError, match=r"classes=2.*MultilabelEvaluator"):
            evaluator.update(*np.array(MULTILABEL, dtype), **named)


def test_both_remedies_for_several_labels_work():
    true, predicted = np.array(MULTILABEL)
    by_entry = f1_score(true.ravel(), predicted.ravel(), average="macro")
    assert se.ConfusionMatrix(2).step(true, predicted)["f1_macro"] == pytest.approx(by_entry)
    assert se.ConfusionMatrix().step(true.ravel(), predicted.ravel())["f1_macro"] == pytest.approx(by_entry)
    by_label = se.MultilabelEvaluator(3).step(true, predicted)["f1_macro"]
    assert by_label == pytest.approx(f1_score(true, predicted, average="macro"))


def test_tokens_masks_and_columns_need_no_classes():
    assert se.ConfusionMatrix().step([MULTILABEL[0]], [MULTILABEL[1]])["count"] == 9
    assert se.ConfusionMatrix().step([[0], [1]], [[1], [1]])["count"] == 2
    assert se.ConfusionMatrix(2).step([[0, 0, 1]], [[0, 1, 0]])["count"] == 3
    tokens = filled(se.ConfusionMatrix(), [[0, 1, 2]], [[0, 1, 1]])
    for matrix in (tokens, se.from_bytes(tokens.copy().to_bytes())):
        assert filled(matrix, [[0, 1, 0]], [[0, 0, 1]]).compute()["count"] == 6
    unread = filled(se.ConfusionMatrix(), [[0, 1, 2]], [[0, 1, 1]])
    assert filled(unread, *MULTILABEL).compute()["count"] == 12


def perfect_logits(shape, axis):
    """Return random labels of three classes, and logits that predict them with the classes on `axis`."""
    labels = RANDOM.integers(3, size=shape)
    return labels, np.moveaxis(5 * np.eye(3)[labels], -1, axis)


@pytest.mark.parametrize("curves", [True, False])
@pytest.mark.parametrize(
    ("shape", "axis"), [((5, 3, 3), 1), ((5, 3, 3), -1), ((2, 3, 3, 3), 1), ((5, 4, 3), 1)]
)
def test_scores_with_two_possible_class_axes_need_class_axis(shape, axis, curves):
    batch, settings = perfect_logits(shape, axis), {"score_type": "logit", "curves": curves}
    for evaluator in (se.MulticlassEvaluator(3, **settings), se.LogLoss(3, score_type="logit")):
        with pytest.raises(se.InputError, match="class_axis=1 or class_axis=-1"):
            evaluator.update(*batch)
    assert se.MulticlassEvaluator(3, class_axis=axis, **settings).step(*batch)["accuracy"] == 1


def test_mistakes_are_not_sought_along_a_guessed_axis():
    mistakes = se.Mistakes(classes=3, score_type="logit")
    with pytest.raises(se.InputError, match="a matrix with a column for each class"):
        mistakes.update(*perfect_logits((5, 3, 3), 1), ids=np.arange(5))
    assert mistakes.step(*perfect_logits((5, 4, 3), -1), ids=np.arange(5)).to_dict()["errors"] == 0


@pytest.mark.parametrize("kind", [se.MulticlassEvaluator, se.MultilabelEvaluator])
@pytest.mark.parametrize(("target_axis", "source_axis"), [(None, -1), (-1, None), (None, 1), (1, -1)])
@pytest.mark.parametrize(
    ("wrap", "named"),
    [
        (lambda template: template, {}),
        (se.Resampled, {}),
        (lambda template: se.Windowed(se.Sliced(template), 1, None), {"time": 0, "by": {"group": 1}}),
    ],
    ids=["plain", "resampled", "nested"],
)
def test_class_axis_blocks_neither_a_merge_nor_a_load(kind, target_axis, source_axis, wrap, named):
    def with_rows(axis):
        labels = [0, 1, 2] if kind is se.MulticlassEvaluator else np.eye(3)
        return filled(wrap(kind(3, class_axis=axis)), labels, np.eye(3), **named)

    assert (
        with_rows(target_axis).merge(with_rows(source_axis)).to_bytes()
        == (with_rows(target_axis) + with_rows(target_axis)).to_bytes()
    )
    resumed = with_rows(target_axis).fresh()
    resumed.load_state_dict(with_rows(source_axis).state_dict())
    assert resumed.to_bytes() == with_rows(target_axis).to_bytes()


@pytest.mark.parametrize("shape", [(3,), (5, 3), (3, 3), (5, 3, 4), (5, 4, 3), (3, 4, 4)])
def test_the_classes_are_last_where_the_shapes_leave_no_doubt_or_are_those_of_tokens(shape):
    assert se.MulticlassEvaluator(3, score_type="logit").step(*perfect_logits(shape, -1))["accuracy"] == 1


def test_multilabel_maps_with_two_possible_class_axes_need_class_axis():
    maps = np.zeros((2, 3, 4, 3), int)
    maps[:, 0] = 1
    with pytest.raises(se.InputError, match="class_axis=1 or class_axis=-1"):
        se.MultilabelEvaluator(3).update(maps, maps)
    by_label = filled(se.MultilabelEvaluator(3, class_axis=1), maps, maps).per_class()
    assert [report["support"] for report in by_label.values()] == [24, 0, 0]
    assert se.MultilabelEvaluator(3).step(maps[:, :2], maps[:, :2])["count"] == 16
    assert se.MultilabelEvaluator(3).step(maps[:, :, 0], maps[:, :, 0])["count"] == 6


@pytest.mark.parametrize(
    "create",
    [se.BinaryEvaluator, partial(se.MulticlassEvaluator, 2), partial(se.LogLoss, 2)],
    ids=["binary", "multiclass", "loss"],
)
def test_a_margin_beside_its_negative_is_not_taken_for_two_logits(create):
    features, labels = RANDOM.normal(size=(30, 2)), np.arange(30) % 2
    model = LogisticRegression().fit(features, labels)
    pairs = np.outer(model.decision_function(features), [-1, 1])
    for rows in (pairs, pairs[:1], pairs.astype(np.float32).tolist()):
        with pytest.raises(se.InputError, match="Pass the probability column"):
            create(score_type="logit").update(labels[: len(rows)], rows)
    expected = log_loss(labels, model.predict_proba(features))
    for logits in (pairs * [0, 1], (pairs / 2).astype(np.float32)):
        assert create(score_type="logit").step(labels, logits)["log_loss"] == pytest.approx(expected)
    assert create(score_type="logit").step([1, 0], [[-2.0, 2.0], [0.0, 0.0]])["count"] == 2


@pytest.mark.parametrize(
    ("method", "empty"), [("update", []), ("update", np.zeros((0, 3))), ("update_lists", [])]
)
def test_an_empty_ranking_batch_may_have_one_weight_for_the_batch(method, empty):
    evaluator = filled(se.RankingEvaluator(), [[1, 0]], [[0.2, 0.9]])
    expected = evaluator.compute()
    getattr(evaluator, method)(empty, empty, sample_weight=2)
    assert evaluator.compute() == expected
