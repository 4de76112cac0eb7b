"""Which classes are averaged, how, and under what names."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics as sk

import streameval as se
from tests.checks import assert_close, filled, in_shards

RANDOM = np.random.default_rng(0)
LABELS, WEIGHTS = RANDOM.integers(4, size=300), RANDOM.random(300)
SCORES = 0.8 * RANDOM.dirichlet([1] * 4, 300) + 0.2 * np.eye(4)[LABELS]
MARKS = (RANDOM.random((300, 4)) < SCORES).astype(int)
RATES = {
    "precision": partial(sk.precision_score, zero_division=0),
    "recall": partial(sk.recall_score, zero_division=0),
    "f0_5": partial(sk.fbeta_score, beta=0.5, zero_division=0),
    "iou": partial(sk.jaccard_score, zero_division=0),
}
AVERAGES = ("macro", "weighted", "micro")
pytestmark = pytest.mark.usefixtures("tiny")


def rates(truth, predicted, averages, labels):
    how = {"labels": labels, "sample_weight": WEIGHTS}
    return {
        f"{key}_{average}": rate(truth, predicted, average=average, **how)
        for key, rate in RATES.items()
        for average in averages
    }


def assert_areas(report, marks, labels):
    for key, area in {"roc_auc": sk.roc_auc_score, "average_precision": sk.average_precision_score}.items():
        for average in AVERAGES:
            low, high = report.bounds[f"{key}_{average}"]
            truth = area(marks[:, labels], SCORES[:, labels], average=average, sample_weight=WEIGHTS)
            assert low - 1e-12 <= truth <= high + 1e-12 < low + 0.1


@pytest.mark.parametrize("labels", [[0, 1, 2, 3], [1, 3]])
@pytest.mark.parametrize("settings", [{"exact": True}, {"max_bins": 200}])
def test_the_averages_are_scikit_learns(labels, settings):
    shared, guesses = {"beta": 0.5, "average_over": labels}, SCORES.argmax(axis=1)
    report = in_shards(
        se.MulticlassEvaluator(4, micro=True, **shared, **settings), LABELS, SCORES, WEIGHTS
    ).compute()
    expected = rates(LABELS, guesses, AVERAGES, labels)
    expected |= {"count": 300, "accuracy": sk.accuracy_score(LABELS, guesses, sample_weight=WEIGHTS)}
    assert_close(report, expected)
    assert_close(in_shards(se.ConfusionMatrix(**shared), LABELS, guesses, WEIGHTS).compute(), expected)
    assert_areas(report, np.eye(4)[LABELS], labels)

    report = in_shards(
        se.MultilabelEvaluator(4, threshold=0.3, **shared, **settings), MARKS, SCORES, WEIGHTS
    ).compute()
    entries, how = (MARKS.ravel(), SCORES.ravel()), {"sample_weight": WEIGHTS.repeat(4)}
    assert_close(report, rates(MARKS, SCORES >= 0.3, (*AVERAGES, "samples"), labels))
    assert_close(
        report,
        {"log_loss": sk.log_loss(*entries, **how), "brier_score": sk.brier_score_loss(*entries, **how)},
    )
    assert_areas(report, MARKS, labels)


@pytest.mark.parametrize("kind", ["linear", "quadratic"])
def test_the_ordinal_kappas_are_scikit_learns(kind):
    def theirs(**how):
        return pytest.approx(sk.cohen_kappa_score(truth, guesses, weights=kind, sample_weight=WEIGHTS, **how))

    def ours(template, predictions):
        return in_shards(template, truth, predictions, WEIGHTS).compute()

    key, truth, guesses = f"cohen_kappa_{kind}", LABELS**2, SCORES.argmax(axis=1) ** 2
    assert ours(se.MulticlassEvaluator([0, 1, 4, 9], ordinal=True), SCORES)[key] == theirs()
    assert ours(se.ConfusionMatrix(10, ordinal=True), guesses)[key] == theirs(labels=range(10))
    assert ours(se.ConfusionMatrix([0, 1, 4, 9], ordinal=True), guesses)[key] == theirs()
    assert ours(se.ConfusionMatrix(ordinal=True), guesses)[key] == theirs(labels=range(10))


def test_a_matrix_reports_each_class_as_an_evaluator_does():
    matrix = filled(se.ConfusionMatrix(beta=2), LABELS, SCORES.argmax(axis=1), WEIGHTS).per_class()
    evaluator = filled(se.MulticlassEvaluator(4, beta=2, curves=False), LABELS, SCORES, WEIGHTS)
    assert matrix == {label: pytest.approx(report) for label, report in evaluator.per_class().items()}
    expected = sk.fbeta_score(LABELS, SCORES.argmax(axis=1), beta=2, average=None, sample_weight=WEIGHTS)
    assert [report["f2"] for report in matrix.values()] == pytest.approx(expected)
    assert se.ConfusionMatrix().per_class() == {}


@pytest.mark.parametrize("names", [["O", "PER", "LOC"], {"2": "LOC", "0": "O", "1": "PER"}])
def test_names_stand_for_numbers_in_results_and_arguments(names):
    evaluator = filled(
        se.MulticlassEvaluator(3, class_names=names, average_over=["PER", 2]), [0, 1], np.eye(3)[:2]
    )
    assert [*evaluator.per_class()] == ["O", "PER", "LOC"]
    assert "left out of the averages: 'LOC'" in evaluator.compute().notes[0]
    assert evaluator.roc_curve("PER").tpr.tolist() == evaluator.roc_curve(1).tpr.tolist()
    assert filled(se.ConfusionMatrix(class_names=names), [1], [1]).per_class()["PER"]["tp"] == 1


@pytest.mark.parametrize(
    "settings",
    [{"class_names": [*"ab"]}, {"class_names": [*"aab"]}, {"average_over": [7]}, {"average_over": []}],
    ids=str,
)
def test_names_and_averages_must_fit_the_classes(settings):
    with pytest.raises(se.InputError, match=next(iter(settings))):
        se.MulticlassEvaluator(3, **settings)


def test_state_from_before_a_key_existed_says_that_it_cannot_know():
    folder = Path(__file__).parents[1] / "golden" / "v1"
    old = se.load(folder / "multilabel.state")
    old.update([[1, 0, 1]], [[0.9, 0.2, 0.7]])
    report = se.from_bytes((old + old.fresh()).to_bytes()).compute()
    unknown = [key for key, value in report.items() if np.isnan(value)]
    assert unknown == [
        *(f"{key}_samples" for key in ("precision", "recall", "f1", "iou")),
        "log_loss",
        "brier_score",
    ]
    assert "saved by a release that lacked it" in report.notes[-1]
    with pytest.raises(se.InputError, match="saved by a release"):
        se.load(folder / "multiclass.state").calibration_curve(strategy="quantile")
