"""Published values, and scikit-learn's, on public predictions."""

import json

import numpy as np
import pandas as pd
import pytest

import streameval as se
from streameval.evaluators.scores import ranked_blocks_of
from streameval.formulas.intervals import placement_variances
from tests.checks import assert_close, in_batches, in_shards

pytestmark = pytest.mark.parametrize("feed", [in_batches, in_shards])
both_modes = pytest.mark.parametrize("exact", [False, True])

YARDSTICK_KEYS = {
    "accuracy": "accuracy",
    "average-precision": "average_precision",
    "bal-accuracy": "balanced_accuracy",
    "f_meas": "f1",
    "kap": "cohen_kappa",
    "mcc": "mcc",
    "mn_log_loss": "log_loss",
    "npv": "npv",
    "ppv": "precision",
    "precision": "precision",
    "recall": "recall",
    "roc-auc": "roc_auc",
}


def yardstick(real_data, variant, weighted):
    """The published values of one variant, such as "binary" or "macro", under our keys."""
    published = json.loads((real_data / "yardstick_published.json").read_text())
    tables = {
        key: published[name].get("case_weight", {}) if weighted else published[name]
        for name, key in YARDSTICK_KEYS.items()
    }
    return {key: values[variant] for key, values in tables.items() if variant in values}


def read(real_data, name):
    return pd.read_csv(real_data / name)


@both_modes
@pytest.mark.parametrize("weighted", [False, True])
def test_yardstick_two_classes(real_data, feed, exact, weighted):
    rows = read(real_data, "two_class_example.csv")
    weights = [rows.weight] if weighted else []
    expected = yardstick(real_data, "binary", weighted)
    assert len(expected) >= 9
    kappa = expected.pop("cohen_kappa")
    report = feed(
        se.BinaryEvaluator(pos_label="Class1", exact=exact), rows.truth, rows.Class1, *weights
    ).compute()
    assert_close(report, expected)
    assert weighted or report["brier_score"] == pytest.approx(0.10561859, abs=5e-9)

    hard = feed(se.ConfusionMatrix(pos_label="Class1"), rows.truth, rows.predicted, *weights).compute()
    assert_close(report, hard)
    assert_close(
        feed(se.ConfusionMatrix(), rows.truth, rows.predicted, *weights).compute(), {"cohen_kappa": kappa}
    )


@both_modes
@pytest.mark.parametrize(("marker", "auc"), [("wfns", 0.823678861788618), ("ndka", 0.611957994579946)])
def test_asah_raw_markers(real_data, feed, exact, marker, auc):
    rows = read(real_data, "asah.csv")
    evaluator = se.BinaryEvaluator(score_type="raw", pos_label="Poor", exact=exact)
    assert_close(feed(evaluator, rows.outcome, rows[marker]).compute(), {"roc_auc": auc})


@both_modes
def test_imdb_probabilities_that_overshoot(real_data, feed, exact):
    rows = read(real_data, "imdb.csv.gz")
    evaluator = se.BinaryEvaluator(exact=exact)
    report = feed(evaluator, rows.label == "Positive", rows[["Negative", "Positive"]]).compute()
    assert_close(
        report, {"roc_auc": 0.9580490752, "average_precision": 0.954901312477, "log_loss": 0.306149663113}
    )
    assert any(note.startswith("1,011 rows") for note in report.notes)


@both_modes
def test_employment_has_more_scores_than_bins(real_data, feed, exact):
    rows = read(real_data, "nannyml_employment_ma.csv.gz")
    columns = rows.employed.to_numpy(), rows.predicted_probability.to_numpy()
    report = feed(se.BinaryEvaluator(exact=exact), *columns).compute()
    assert_close(report, {"count": 277_677, "log_loss": 0.379135618655})
    for key, value, error in [("roc_auc", 0.904035097880, 1e-6), ("average_precision", 0.884078921792, 2e-5)]:
        low, high = report.bounds[key]
        assert low - 1e-12 <= value <= high + 1e-12
        assert (low == high) == exact
        assert report[key] == pytest.approx(value, abs=1e-12 if exact else error)


def test_employment_by_year_and_in_its_worst_chunk(real_data, feed):
    rows = read(real_data, "nannyml_employment_ma.csv.gz")
    parts = [year for _, year in rows.groupby("year")] + [rows[rows.year >= 2016][135_000:140_000]]
    columns = [(part.employed.to_numpy(), part.predicted_probability.to_numpy()) for part in parts]
    assert [feed(se.ScoreBuffer(), *pair).compute()["roc_auc"] for pair in columns] == pytest.approx(
        [0.903360969060, 0.902026439437, 0.905075626303, 0.905704492429, 0.803474838408], abs=1e-12
    )


@both_modes
def test_taxi_anomalies(real_data, feed, exact):
    rows = read(real_data, "numenta_nyc_taxi.csv")
    evaluator = se.BinaryEvaluator(threshold=0.5421876907348634, exact=exact)
    scored = feed(evaluator, rows.label[750:], rows.anomaly_score[750:])
    assert scored.confusion_matrix().tolist() == [[8534, 1], [1028, 7]]
    assert_close(feed(evaluator, rows.label, rows.anomaly_score).compute(), {"roc_auc": 0.562163741321})


def test_imagenet_hard_labels(real_data, feed):
    rows = read(real_data, "imagenet_resnet101.csv.gz")
    report = feed(se.ConfusionMatrix(), rows.true_label.to_numpy(), rows.pred_label.to_numpy()).compute()
    assert_close(report, {"accuracy": 0.77374, "f1_macro": 0.771165737006, "mcc": 0.773523161939})
    assert round(100 * report["error_rate"], 2) == 22.63


@both_modes
@pytest.mark.parametrize("weighted", [False, True])
def test_yardstick_four_classes(real_data, feed, exact, weighted):
    rows, classes = read(real_data, "hpc_cv.csv"), ["VF", "F", "M", "L"]
    columns = [rows.obs, rows[classes], *[rows.weight] * weighted]
    evaluator = feed(se.MulticlassEvaluator(classes, exact=exact, top_k=[2]), *columns)
    report, expected = evaluator.compute(), yardstick(real_data, "multiclass", weighted)
    for variant, suffix in [("macro", "macro"), ("weighted", "weighted"), ("macro_weighted", "weighted")]:
        expected |= {
            f"{key}_{suffix}": value for key, value in yardstick(real_data, variant, weighted).items()
        }
    if weighted:
        assert np.mean([own["npv"] for own in evaluator.per_class().values()]) == pytest.approx(
            expected.pop("npv_macro"), abs=1e-12
        )
    else:
        expected["top_2_accuracy"] = 0.906547447361
    assert len(expected) >= 13
    assert_close(report, expected | {"accuracy": yardstick(real_data, "micro", weighted)["f1"]})
    assert any(note.startswith("1 row gave the true class") for note in report.notes)
    assert_close(report, feed(se.LogLoss(classes), *columns).compute())


@both_modes
def test_cifar10(real_data, feed, exact):
    rows = read(real_data, "cifar10.csv.gz")
    report = feed(
        se.MulticlassEvaluator(rows.columns[1:], exact=exact), rows.label, rows.iloc[:, 1:]
    ).compute()
    assert_close(report, {"accuracy": 0.9294, "log_loss": 0.249171242745, "f1_macro": 0.929490540746})
    assert_close(report, {"roc_auc_macro": 0.996449133333, "average_precision_macro": 0.977666519943})


def test_imagenet_as_scores(real_data, feed):
    rows = read(real_data, "imagenet_resnet101.csv.gz")
    scores = np.eye(1000, dtype=np.int8)[rows.pred_label]
    report = feed(
        se.MulticlassEvaluator(1000, score_type="raw", curves=False), rows.true_label.to_numpy(), scores
    ).compute()
    assert_close(report, {"accuracy": 0.77374, "f1_macro": 0.771165737006, "mcc": 0.773523161939})


def test_audioset_label_sets(real_data, feed):
    rows = pd.read_csv(real_data / "audioset_eval_sets.csv", dtype=str, keep_default_na=False)
    cells = np.zeros((2, len(rows), 527), bool)
    for matrix, column in zip(cells, (rows.labels, rows.predicted), strict=True):
        for row, numbers in zip(matrix, column, strict=True):
            row[[int(number) for number in numbers.split()]] = True
    report = feed(se.MultilabelEvaluator(527), *cells).compute()
    assert_close(
        report,
        {"subset_accuracy": 0.034166216681, "hamming_loss": 0.005402907005, "f1_micro": 0.406612855374},
    )


@both_modes
def test_asah_intervals_and_partial_auc_from_proc(real_data, feed, exact):
    rows = read(real_data, "asah.csv")
    template = se.BinaryEvaluator(score_type="raw", pos_label="Poor", exact=exact, at_fpr=[0.1])
    wfns, s100b, ndka = (feed(template, rows.outcome, rows[marker]) for marker in ("wfns", "s100b", "ndka"))
    low, high = 0.501244999271703, 0.722670989888189
    # pROC's interval is symmetric. A score interval has the same variance, but leans toward 0.5.
    assert ndka.confidence_interval("roc_auc") == pytest.approx((low, high), abs=0.01)
    for evaluator, variance in [
        (wfns, 0.00146991470882363),
        (s100b, 0.00266868245717244),
        (ndka, ((high - low) / 2 / 1.959963984540054) ** 2),
    ]:
        by_class = placement_variances(ranked_blocks_of(evaluator)) / [72, 41]  # Good and poor outcomes.
        assert by_class.sum() == pytest.approx(variance, abs=1e-14)
    assert_close(wfns.compute(), {"partial_auc_at_fpr_0_1": 0.649693339038653})
