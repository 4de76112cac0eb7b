"""The table in docs/guides/migrating.md of where scikit-learn and torchmetrics differ from us."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

import streameval as se
from tests.checks import report_of

pytestmark = pytest.mark.filterwarnings("ignore")
NAN = math.nan


@pytest.fixture
def tm():
    torch, module = (
        pytest.importorskip("torch"),
        pytest.importorskip("torchmetrics.functional.classification"),
    )
    return lambda name, y, s, *arguments: float(
        getattr(module, name)(torch.tensor(s), torch.tensor(y), *arguments)
    )


def values(*expected):
    return pytest.approx(expected, abs=1e-6, nan_ok=True)


def test_undefined_values(tm):
    y, p = [1, 0], [0, 0]
    assert (
        report_of(y, p)["precision"],
        metrics.precision_score(y, p),
        tm("binary_precision", y, p),
    ) == values(NAN, 0, 0)
    assert (
        report_of(y, p)["mcc"],
        metrics.matthews_corrcoef(y, p),
        tm("binary_matthews_corrcoef", y, p),
    ) == values(NAN, 0, 0)
    y, s = [0, 0], [0.2, 0.3]
    assert (report_of(y, s)["roc_auc"], metrics.roc_auc_score(y, s), tm("binary_auroc", y, s)) == values(
        NAN, NAN, 0
    )


def test_a_score_equal_to_the_threshold(tm):
    assert (report_of([1], [0.5])["recall"], tm("binary_recall", [1], [0.5])) == values(1, 0)


def test_a_score_outside_zero_to_one(tm):
    assert metrics.roc_auc_score([0, 1], [0.3, 7]) == 1
    assert (tm("binary_specificity", [0], [0.3]), tm("binary_specificity", [0, 1], [0.3, 7])) == values(1, 0)


def test_default_multiclass_accuracy(tm):
    y, s = [0, 0, 0, 1], np.eye(2)[[0, 0, 0, 0]]
    found = se.MulticlassEvaluator(2).step(y, s)["accuracy"], metrics.accuracy_score(y, [0] * 4)
    assert (*found, tm("multiclass_accuracy", y, s, 2)) == values(0.75, 0.75, 0.5)


def test_a_class_that_never_occurs(tm):
    y, s = [0, 1], np.eye(3)[:2]
    theirs = metrics.roc_auc_score(y, s, multi_class="ovr", labels=[0, 1, 2]), tm("multiclass_auroc", y, s, 3)
    assert (se.MulticlassEvaluator(3).step(y, s)["roc_auc_macro"], *theirs) == values(1, NAN, 2 / 3)


def test_a_listed_class_that_never_occurs(tm):
    y = [0, 1]
    theirs = [metrics.f1_score(y, y, average="macro", labels=own) for own in (None, [0, 1, 2])]
    ours = se.ConfusionMatrix(3).step(y, y)["f1_macro"]
    assert (ours, *theirs, tm("multiclass_f1_score", y, y, 3)) == values(1, 1, 2 / 3, 1)


def test_every_function_of_theirs_is_on_the_page():
    page = (Path(__file__).parents[1] / "docs" / "guides" / "migrating.md").read_text()
    names = [
        own
        for own in metrics.__all__
        if re.search("_class|_rank", getattr(vars(metrics)[own], "__module__", ""))
    ]
    for module in ("classification", "retrieval"):
        functions = pytest.importorskip(f"torchmetrics.functional.{module}").__all__
        names += [re.sub("^(binary|multiclass|multilabel)_", "", own) for own in functions]
    assert len(names) > 100
    assert [own for own in names if f"`{own}`" not in page] == []


def test_the_pages_formulas_give_their_values():
    random = np.random.default_rng(0)
    y, s = random.permuted(np.tile([0, 1, 1, 0], (30, 1)), axis=1), random.random((30, 4))
    ranked = se.RankingEvaluator(gauc_weight="uniform").step(y, s)
    assert (ranked["map"], ranked["map"], 1 - ranked["gauc"]) == values(
        metrics.label_ranking_average_precision_score(y, s),
        metrics.average_precision_score(y, s, average="samples"),
        metrics.label_ranking_loss(y, s),
    )
    own = report_of(y := y[:, 0], s := s[:, 0])
    spread = own["prevalence"] * (1 - own["prevalence"])
    assert (
        1 - own["normalized_entropy"],
        1 - own["brier_score"] / spread,
        own["recall"] / own["fpr"],
    ) == values(
        metrics.d2_log_loss_score(y, s),
        metrics.d2_brier_score(y, s),
        metrics.class_likelihood_ratios(y, s >= 0.5)[0],
    )


def test_an_unused_label(tm):
    y = [[1, 0], [0, 0]]
    theirs = metrics.f1_score(y, y, average="macro"), tm("multilabel_f1_score", y, y, 2)
    assert (se.MultilabelEvaluator(2).step(y, y)["f1_macro"], *theirs) == values(1, 0.5, 0.5)


def test_ties_in_top_k():
    y, s = [0], [[0.4, 0.4, 0.2]]
    theirs = metrics.top_k_accuracy_score(y, s, k=1, labels=[0, 1, 2])
    assert (se.MulticlassEvaluator(3, top_k=[1]).step(y, s)["top_1_accuracy"], theirs) == values(1, 0)


def test_the_brier_score_of_two_classes():
    y, s = [0, 1], [[0.5, 0.5]] * 2
    assert (se.MulticlassEvaluator(2).step(y, s)["brier_score"], metrics.brier_score_loss(y, s)) == values(
        0.5, 0.25
    )


def test_a_probability_on_a_bins_edge(tm):
    y, s = [1, 0], np.array([0.19, 0.2])
    assert len(calibration_curve(y, s, n_bins=15, strategy="uniform")[0]) == 1
    assert (report_of(y, s)["ece"], tm("binary_calibration_error", y, s)) == values(0.305, 0.505)
