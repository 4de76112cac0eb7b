"""MulticlassEvaluator against scikit-learn, and its settings."""

import math
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn import metrics

import streameval as se
from streameval.evaluators import multiclass, one_vs_rest
from tests.checks import FLOAT_SUMS, assert_close, filled, in_batches, in_shards, report_of

NAN, INF = math.nan, math.inf


def predictions(rows, classes, seed=0):
    random = np.random.default_rng(seed)
    labels = np.minimum(*random.integers(0, classes, (2, rows)))
    return labels, 2 * random.normal(size=(rows, classes)) + 3 * np.eye(classes)[labels]


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("score_type", ["probability", "logit"])
def test_it_matches_scikit_learn(exact, weighted, score_type):
    labels, logits = predictions(4000, 6)
    chances, predicted, one_hot = softmax(logits, axis=1), logits.argmax(axis=1), np.eye(6)[labels]
    by = {"sample_weight": np.random.default_rng(1).exponential(size=4000) if weighted else None}
    template = se.MulticlassEvaluator(6, score_type=score_type, exact=exact, top_k=(3, 2))
    evaluator = in_shards(
        template, labels, logits if score_type == "logit" else chances, *[*by.values()] * weighted
    )
    expected = {
        "accuracy": metrics.accuracy_score(labels, predicted, **by),
        "error_rate": metrics.zero_one_loss(labels, predicted, **by),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted, **by),
        "mcc": metrics.matthews_corrcoef(labels, predicted, **by),
        "cohen_kappa": metrics.cohen_kappa_score(labels, predicted, **by),
        "log_loss": metrics.log_loss(labels, chances, **by),
        "brier_score": metrics.brier_score_loss(labels, chances, **by),
        "ece": report_of(predicted == labels, chances.max(axis=1), by["sample_weight"])["ece"],
        **{f"top_{k}_accuracy": metrics.top_k_accuracy_score(labels, chances, k=k, **by) for k in (2, 3)},
    }
    scorers = {
        "precision": (metrics.precision_score, labels, predicted),
        "recall": (metrics.recall_score, labels, predicted),
        "f1": (metrics.f1_score, labels, predicted),
        "iou": (metrics.jaccard_score, labels, predicted),
        "roc_auc": (metrics.roc_auc_score, one_hot, chances),
        "average_precision": (metrics.average_precision_score, one_hot, chances),
    }
    for key, (scorer, *columns) in scorers.items():
        expected |= {f"{key}_{kind}": scorer(*columns, average=kind, **by) for kind in ("macro", "weighted")}
        by_class = [of_class[key] for of_class in evaluator.per_class().values()]
        np.testing.assert_allclose(by_class, scorer(*columns, average=None, **by), rtol=1e-10)
    assert set(evaluator.compute()) == {"count", "weight", *expected}
    assert_close(evaluator.compute(), expected, 1e-10)
    np.testing.assert_allclose(
        evaluator.confusion_matrix(), metrics.confusion_matrix(labels, predicted, **by)
    )
    counts = [
        [of_class[key] for key in ("tn", "fp", "fn", "tp")] for of_class in evaluator.per_class().values()
    ]
    np.testing.assert_allclose(
        counts, metrics.multilabel_confusion_matrix(labels, predicted, **by).reshape(6, 4)
    )
    np.testing.assert_allclose(
        evaluator.roc_curve(4)[:2],
        metrics.roc_curve(labels == 4, chances[:, 4], drop_intermediate=False, **by)[:2],
    )
    np.testing.assert_allclose(
        evaluator.pr_curve(4)[:2], metrics.precision_recall_curve(labels == 4, chances[:, 4], **by)[:2]
    )


@pytest.mark.parametrize("classes", [7, 300])
def test_logits_give_the_same_bits_in_any_batching_layout_or_precision(classes):
    labels, logits = predictions(1500, classes)
    logits = logits.astype(np.float16)  # Coarse, so that there are ties.
    template = se.MulticlassEvaluator(classes, score_type="logit", max_bins=200)
    whole = filled(template.fresh(), labels, logits)
    for other in (
        in_shards(template, labels, logits),
        in_batches(template, labels, np.asfortranarray(logits, float)),
    ):
        assert other.compute().bounds == whole.compute().bounds
        assert all(map(np.array_equal, other.roc_curve(3), whole.roc_curve(3)))


def test_binned_averages_are_close_and_bounded():
    labels, logits = predictions(30_000, 10)
    binned, exact = (
        se.MulticlassEvaluator(10, score_type="logit", **mode).step(labels, logits)
        for mode in ({"max_bins": 1000}, {"exact": True})
    )
    assert len(binned.bounds) == 4
    for key, (low, high) in binned.bounds.items():
        assert low < exact[key] < high
        assert binned[key] == pytest.approx(exact[key], abs=2e-4)


def test_two_logits_rank_exactly_as_the_binary_evaluator_does():
    labels, logits = predictions(2000, 2)
    logits = logits.round(1)
    evaluator = filled(se.MulticlassEvaluator(2, score_type="logit"), labels, logits)
    binary = filled(se.BinaryEvaluator(score_type="logit"), labels, logits)
    assert all(map(np.array_equal, evaluator.roc_curve(1), binary.roc_curve()))


@pytest.mark.parametrize("curves", [False, True])
@pytest.mark.parametrize("offset", [0, 99, -99, 1e4, -1e4])
def test_a_confident_loss_keeps_its_precision_at_any_offset(curves, offset):
    report = se.MulticlassEvaluator(3, score_type="logit", curves=curves).step(
        0, np.array([0, -80, -INF]) + offset
    )
    assert [report["log_loss"], report["brier_score"]] == pytest.approx(
        [math.exp(-80), 2 * math.exp(-160)], rel=1e-12, abs=0
    )


@pytest.mark.frameworks
def test_token_tensors_give_torchs_cross_entropy():
    torch = pytest.importorskip("torch")
    labels, logits = (torch.from_numpy(part) for part in predictions(4 * 25, 50))
    labels[::3], logits = -100, logits.bfloat16().requires_grad_()
    evaluator = se.MulticlassEvaluator(50, score_type="logit", ignore_label=-100)
    report = evaluator.step(labels.reshape(4, 25), logits.reshape(4, 25, 50))
    assert_close(
        report, {"count": 66, "log_loss": torch.nn.functional.cross_entropy(logits.double(), labels).item()}
    )


def test_segmentation_maps_are_a_row_per_pixel():
    labels, logits = predictions(2 * 3 * 3, 3)
    labels[5], weights = 255, np.arange(18.0)
    maps = np.moveaxis(logits.reshape(2, 3, 3, 3), -1, 1).copy()
    flat = se.MulticlassEvaluator(3, score_type="logit", ignore_label=255).step(labels, logits, weights)
    evaluator = se.MulticlassEvaluator(3, score_type="logit", ignore_label=255, class_axis=1)
    assert_close(
        evaluator.step(labels.reshape(2, 3, 3).astype(np.uint8), maps, weights.reshape(2, 3, 3)), flat
    )
    maps[1, 2, 0, 1] = NAN
    with pytest.raises(se.InputError, match=r"y_score\[1, 2, 0, 1\] is nan"):
        evaluator.update(labels.reshape(2, 3, 3), maps)


def test_named_classes_follow_the_columns_not_the_alphabet():
    evaluator = filled(
        se.MulticlassEvaluator(["dog", "cat"]), ["cat", "cat", "dog"], [[0.2, 0.8], [0.6, 0.4], [0.9, 0.1]]
    )
    assert evaluator.confusion_matrix().tolist() == [[1, 0], [1, 1]]
    assert {label: report["support"] for label, report in evaluator.per_class().items()} == {
        "dog": 1,
        "cat": 2,
    }
    assert evaluator.roc_curve("cat").thresholds.tolist() == [INF, 0.8, 0.4, 0.1]
    with pytest.raises(se.InputError, match="'dog' and 'cat'"):
        evaluator.pr_curve(0)


def test_the_lowest_class_wins_a_tie():
    report = se.MulticlassEvaluator(4, top_k=[1, 2, 9]).step([0, 1, 1, 3], [[0.25] * 4] * 4)
    assert_close(
        report, {"accuracy": 0.25, "top_1_accuracy": 0.25, "top_2_accuracy": 0.75, "top_9_accuracy": 1}
    )


def test_a_row_is_never_renormalised():
    assert_close(se.MulticlassEvaluator(2).step(0, [0.5, 0.48]), {"log_loss": math.log(2)})


def test_missing_rows_can_be_skipped():
    report = se.MulticlassEvaluator(2, missing="skip").step(
        [0, None, 1], [[0.9, 0.1], [0.5, 0.5], [NAN, 0.5]]
    )
    assert_close(report, {"count": 1, "skipped": 2, "accuracy": 1})


def test_keys_follow_the_settings():
    everything = set(se.MulticlassEvaluator(2000).compute())
    assert (
        everything - set(se.MulticlassEvaluator(3, score_type="raw").compute())
        == set(FLOAT_SUMS) & everything
    )
    assert everything - set(se.MulticlassEvaluator(2001).compute()) == set(
        se.MulticlassEvaluator(3).compute().bounds
    )
    with pytest.raises(se.InputError, match="curves=True"):
        se.MulticlassEvaluator(3, curves=False).roc_curve(0)


def test_without_the_matrix_every_other_result_is_the_same(monkeypatch):
    columns = (*predictions(500, 9), np.arange(500) % 4)
    full = in_shards(se.MulticlassEvaluator(9, score_type="logit"), *columns)
    monkeypatch.setattr(multiclass, "_MAX_CLASSES_WITH_MATRIX", 8)
    lean = in_shards(se.MulticlassEvaluator(9, score_type="logit"), *columns)
    assert (lean.compute(), repr(lean.per_class())) == (full.compute(), repr(full.per_class()))
    with pytest.raises(se.InputError, match="per_class"):
        lean.confusion_matrix()


def test_the_row_buffer_gives_way_as_the_bins_fill_the_budget(monkeypatch):
    monkeypatch.setattr(one_vs_rest, "_MEMORY_BUDGET", 920_000)
    monkeypatch.setattr(one_vs_rest, "_TOTAL_BINS", 520_000 // 32)
    monkeypatch.setattr(one_vs_rest, "_MIN_BUFFER_BYTES", 240_000)
    evaluator = se.MulticlassEvaluator(20, score_type="logit")
    sizes = [filled(evaluator, *predictions(500, 20, seed)).nbytes for seed in range(60)]
    assert 800_000 < max(sizes) <= 920_000


@pytest.mark.parametrize(
    ("batch", "score_type", "message"),
    [
        (
            ([0, 3], [[1, 0, 0]] * 2),
            "probability",
            "y_true[1] is 3, which is not among the classes (0, 1 and 2)",
        ),
        (([0, -100], [[1, 0, 0]] * 2), "probability", "ignore_label="),
        (([0], [[0.5, 0.5]]), "probability", "y_score has shape (1, 2), but axis -1 must hold 3 classes"),
        (([0, 1], [0, 1]), "probability", "must hold 3 classes"),
        ((0, 0.5), "probability", "must hold 3 classes"),
        ((np.zeros((1, 4, 4)), np.zeros((1, 3, 4, 4))), "logit", "axis 1, say so with class_axis="),
        (([0], [[1, 0, 0]] * 2), "probability", "y_true has shape (1,), but y_score has shape (2, 3)"),
        (([[1, 0, 0]], [[1, 0, 0]]), "probability", "one-hot"),
        (
            ([0, 0], [[1, 0, 0], [0.5, 0.3, 0.23]]),
            "probability",
            "y_score[1, :] sums to 1.03, so it is not a distribution",
        ),
        (([0], [[2.0, -1, 0]]), "probability", "y_score[0, 0] is 2.0, which is not a probability"),
        (([0], [[INF, INF, 0]]), "logit", "y_score[0, :] has several logits of +inf"),
        (([0, 0], [[0, 0, 0], [-INF] * 3]), "logit", "y_score[1, :] has only logits of -inf"),
        (([0], pd.DataFrame([[1, 0, 0]], columns=[2, 0, 1])), "raw", "columns in that order"),
        (([0], [[1, 0, 0]], [1, 1, 1]), "probability", "sample_weight has shape (3,)"),
    ],
)
def test_a_bad_batch_is_refused_clearly_and_nothing_is_lost(batch, score_type, message):
    evaluator = filled(se.MulticlassEvaluator(3, score_type=score_type), [1], [[0, 1, 0]])
    with pytest.raises(se.InputError, match=re.escape(message)):
        evaluator.update(*batch)
    assert_close(evaluator.compute(), {"count": 1, "accuracy": 1})


@pytest.mark.parametrize(
    "settings", [{"top_k": [0]}, {"top_k": [1.5]}, {"curves": "no"}, {"class_axis": "last"}]
)
def test_bad_settings_are_refused_by_name(settings):
    with pytest.raises(se.InputError, match=next(iter(settings))):
        se.MulticlassEvaluator(3, **settings)


@pytest.mark.parametrize("kind", [np.float16, np.float32])
def test_a_shifted_batch_with_ignored_labels_is_not_copied(kind):
    random = np.random.default_rng(0)
    logits, labels = random.random((4, 64, 50_000), np.float32).astype(kind), random.integers(9, size=(4, 64))
    labels[0, 5:9] = -100
    evaluator = se.MulticlassEvaluator(50_000, score_type="logit", ignore_label=-100)
    tracemalloc.start()
    evaluator.update(labels[:, 1:], logits[:, :-1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    kept = labels[:, 1:] >= 0
    rows = logits[:, :-1][kept].astype(float)
    loss = np.mean(np.log(np.exp(rows).sum(axis=1)) - rows[np.arange(len(rows)), labels[:, 1:][kept]])
    assert (evaluator.compute()["log_loss"], peak < 10e6) == (pytest.approx(loss, rel=1e-12), True)


@pytest.mark.parametrize("score_type", ["probability", "logit", "raw"])
@pytest.mark.parametrize("fault", [None, np.nan, np.inf, -0.5, "text"])
@pytest.mark.parametrize("missing", ["raise", "skip"])
@pytest.mark.usefixtures("tiny")
def test_rows_read_in_pieces_fare_as_rows_read_whole(score_type, fault, missing):
    random = np.random.default_rng(0)
    scores = np.ascontiguousarray(random.multinomial(4, [1 / 3] * 3, (2, 4, 5)).transpose(0, 3, 1, 2) / 4)
    labels = random.integers(-1, 3, (2, 4, 5))
    labels[1, 2, 3], labels[0, 0, 0], scores[0, :, 0, 0] = 2, -1, np.nan
    if fault is not None:
        scores = scores.astype(object if fault == "text" else float)
        scores[1, 1:, 2, 3] = fault

    def outcome(curves):
        how = {"class_axis": 1, "ignore_label": -1, "missing": missing, "top_k": [2], "curves": curves}
        try:
            return dict(se.MulticlassEvaluator(3, score_type=score_type, **how).step(labels, scores))
        except se.InputError as error:
            return {"error": str(error)}

    reduced, whole = outcome(curves=False), outcome(curves=True)
    assert reduced == pytest.approx({key: whole[key] for key in reduced})
