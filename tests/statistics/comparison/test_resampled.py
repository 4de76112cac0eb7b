"""Intervals against a jackknife done by hand, and the ways in which they refuse or warn."""

import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import special, stats
from sklearn import metrics

import streameval as se
from streameval._tuning import TUNING
from streameval.formulas.significance import critical_value, two_sided_p
from streameval.inputs.units import label_hashes
from streameval.statistics.comparison.group_assignment import groups_by_hash
from tests.checks import assert_close, filled, in_batches, in_shards, model_scores, sigmoid
from tests.golden.users import Money, WithPoints

ROW = np.arange(900)
LABELS, LOGITS = model_scores(len(ROW))
SCORES, UNITS, WEIGHTS = sigmoid(LOGITS), ROW // 3, 0.5 + ROW % 4
THREE = np.transpose([SCORES * 0.7, 0.8 - SCORES * 0.8, 0.2 + SCORES * 0.1])
CLASSES = np.where(ROW % 5, 1 - LABELS, 2)


def resampled(template, *batch, groups=32, **named):
    return filled(se.Resampled(template, groups), *batch, **named)


def by_hand(metric, units, forth=special.logit, back=special.expit, groups=32, level=0.95):
    group = groups_by_hash(label_hashes(units.tolist()), groups)
    left_out = forth([metric(group != number) for number in np.unique(group)])
    margin = stats.t.ppf((1 + level) / 2, len(left_out) - 1) * np.sqrt((len(left_out) - 1) * left_out.var())
    return tuple(back(forth(metric(group >= 0)) + np.array([-margin, margin])))


@pytest.mark.parametrize("degrees", [1, 2, 7, 31, 4095])
def test_students_t_is_scipys(degrees):
    for t in (0, 1e-9, 0.3, 1.7, 1.8, 4, 30, 1e4):
        assert two_sided_p(t, degrees) == pytest.approx(2 * stats.t.sf(t, degrees), rel=1e-9, abs=1e-300)
    assert critical_value(0.01, degrees) == pytest.approx(stats.t.ppf(0.995, degrees), rel=1e-9)


@pytest.mark.parametrize("groups", [2, 7, 32, 1000])
@pytest.mark.parametrize("exact", [False, True])
def test_binary_intervals_are_a_jackknife_of_scikit_learn(groups, exact):
    evaluator = resampled(se.BinaryEvaluator(exact=exact), LABELS, SCORES, WEIGHTS, unit=UNITS, groups=groups)
    report, plain = (
        evaluator.compute(level=0.9),
        filled(se.BinaryEvaluator(), LABELS, SCORES, WEIGHTS).compute(),
    )
    assert_close(report, plain)
    for key, metric, scores, scale in [
        ("roc_auc", metrics.roc_auc_score, SCORES, ()),
        ("average_precision", metrics.average_precision_score, SCORES, ()),
        ("f1", metrics.f1_score, SCORES >= 0.5, ()),
        ("log_loss", metrics.log_loss, SCORES, (np.log, np.exp)),
    ][: 1 if groups > 32 else None]:
        metric_of = lambda rows: metric(LABELS[rows], scores[rows], sample_weight=WEIGHTS[rows])  # noqa: B023, E731
        assert report.intervals[key] == pytest.approx(
            by_hand(metric_of, UNITS, *scale, groups=groups, level=0.9)
        )
    assert plain.keys() - report.intervals.keys() == {"count", "weight", "tp", "fp", "fn", "tn"}
    assert (report.intervals["ece"][0], plain.intervals) == (0, {})


def test_every_kind_of_template_is_a_jackknife_of_its_own_result():
    tags, grades = np.transpose([LABELS, ROW % 3 == 0]), LABELS.reshape(-1, 6)
    for template, batch, named, key, units in [
        (se.MulticlassEvaluator(3), (CLASSES, THREE), {"unit": UNITS}, "roc_auc_macro", UNITS),
        (se.ConfusionMatrix(), (CLASSES, THREE.argmax(axis=1)), {"unit": UNITS}, "f1_macro", UNITS),
        (se.MultilabelEvaluator(2), (tags, THREE[:, :2]), {"unit": UNITS}, "f1_micro", UNITS),
        (se.RankingEvaluator(), (grades, SCORES.reshape(-1, 6)), {"unit": ROW[:150]}, "ndcg", ROW[:150]),
        (se.RankingEvaluator(), (LABELS, SCORES), {"query_id": ROW % 150}, "map", ROW % 150),
        (Money(), (LABELS, SCORES, WEIGHTS), {"unit": UNITS}, "missed", UNITS),
        (WithPoints(), (LABELS, SCORES), {"unit": UNITS}, "points", UNITS),
    ]:

        def metric(rows, template=template, batch=batch, named=named, key=key):
            options = {name: values[rows] for name, values in named.items() if name != "unit"}
            return template.fresh().step(*(column[rows] for column in batch), **options)[key]

        scale = (np.asarray, np.asarray) if key in ("missed", "points") else ()
        found = se.from_bytes(resampled(template, *batch, **named).to_bytes()).compute().intervals[key]
        assert found == pytest.approx(by_hand(metric, units, *scale)), key


def test_lists_give_what_their_matrices_do():
    grades, scores = LABELS.reshape(-1, 6), SCORES.reshape(-1, 6)
    lists = se.Resampled(se.RankingEvaluator())
    lists.update_lists([np.flatnonzero(row) for row in grades], (-scores).argsort(axis=1), unit=ROW[:150])
    expected = resampled(se.RankingEvaluator(), grades, scores, unit=ROW[:150]).compute()
    np.testing.assert_allclose(lists.compute().intervals["ndcg"], expected.intervals["ndcg"])
    with pytest.raises(se.InputError, match="update_lists is for"):
        se.Resampled(se.LogLoss()).update_lists([[1]], [[1]])


def test_the_auc_of_kept_rows_has_delongs_interval():
    evaluator = resampled(se.BinaryEvaluator(pos_label="a"), np.array(["b", "a"])[LABELS], SCORES.round(2))
    assert evaluator.compute().intervals["roc_auc"] == pytest.approx(
        evaluator.evaluator.confidence_interval("roc_auc")
    )


def test_rows_of_little_weight_do_not_narrow_the_aucs_interval():
    def width(*batch):
        return np.ptp(resampled(se.BinaryEvaluator(), *batch).compute().intervals["roc_auc"])

    # A sixth of the rows would make it about sqrt(6) times as wide.
    assert 1.5 < width(LABELS, SCORES, np.where(ROW < 150, 1, 1e-6)) / width(LABELS, SCORES) < 4


def assert_same_intervals(one, other):
    np.testing.assert_allclose(*([*side.compute().intervals.values()] for side in (one, other)), rtol=1e-7)


@pytest.mark.parametrize(
    ("template", "batch"),
    [
        (se.BinaryEvaluator(), (LABELS, SCORES.round(1))),
        (se.BinaryEvaluator(), (LABELS, SCORES, np.where(ROW < 500, 1, ROW % 3))),
        (se.MulticlassEvaluator(3), (CLASSES, THREE)),
        (se.ConfusionMatrix(), (np.array([*"abc"])[CLASSES], np.array([*"abc"])[LABELS])),
    ],
    ids=["ties", "weights", "classes", "labels"],
)
def test_kept_rows_give_one_interval_in_any_order_and_sharding(template, batch):
    whole = resampled(template, *batch)
    assert_same_intervals(whole, in_shards(whole, *batch))
    assert_same_intervals(whole, in_batches(whole, *(column[::-1].tolist() for column in batch)))


def test_a_unit_has_one_group_in_every_container_shard_and_process():
    whole = resampled(se.LogLoss(), LABELS, SCORES, unit=UNITS - 9)
    kinds = [list, lambda units: units.astype(str), lambda units: units.astype(float), pd.Series, pa.array]
    parts = [
        resampled(se.LogLoss(), LABELS[at::5], SCORES[at::5], unit=kind((UNITS - 9)[at::5]))
        for at, kind in enumerate(kinds)
    ]
    assert_same_intervals(whole, se.merge(parts))
    code = "from streameval.inputs.units import *; print(label_hashes(['é', '007', 7, 2**70]).tolist())"
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True)
        == f"{label_hashes(['é', '007', '7', 2**70]).tolist()}\n"
    )


def width(evaluator, key):
    low, high = evaluator.compute().intervals[key]
    return high - low


@pytest.mark.parametrize("way", ["shuffled", "sorted", "one-row shards"])
def test_past_the_kept_rows_no_order_or_repeat_misleads_it(way, monkeypatch):
    """Two distinct rows defeat a hash of the content, order defeats taking turns, and shards a counter."""
    monkeypatch.setattr(TUNING, "max_kept_scores", 0)
    labels = LABELS[:400] if way == "shuffled" else np.sort(LABELS[:400])
    template, ratios = se.Resampled(se.LogLoss()), []
    for chance in (0.1, 0.15, 0.2, 0.25):
        scores = np.full(400, chance)
        if way == "one-row shards":
            evaluator = se.merge(filled(template.fresh(), *row) for row in zip(labels, scores, strict=True))
        else:
            evaluator = in_batches(template, labels, scores)
        losses = -np.log(np.where(labels, scores, 1 - scores))
        assert evaluator.compute()["log_loss"] == pytest.approx(losses.mean())
        ratios.append(width(evaluator, "log_loss") / (2 * 2.04 * stats.sem(losses)))
    assert np.mean(ratios) == pytest.approx(1, abs=0.2)


def test_clustered_rows_are_covered_only_with_their_unit():
    covered = np.zeros(2)
    for seed in range(60):
        random = np.random.default_rng(seed)
        right = (random.random(100) < 0.7).repeat(20)
        for at, unit in enumerate((np.arange(2000) // 20, None)):
            report = resampled(
                se.ConfusionMatrix(), np.arange(2000) % 2, np.arange(2000) % 2 == right, unit=unit
            ).compute()
            covered[at] += report.intervals["accuracy"][0] <= 0.7 <= report.intervals["accuracy"][1]
    assert covered[0] >= 53
    assert covered[1] <= 30


def test_memory_is_fixed_and_rows_leave_for_the_groups_whole():
    labels, logits = model_scores(400_000)
    evaluator, sizes = se.Resampled(se.BinaryEvaluator(max_bins=4096)), []
    for rows in np.split(np.arange(400_000), [30_000, 50_000, 50_001, 200_000]):
        evaluator = se.from_bytes(filled(evaluator, labels[rows], sigmoid(logits[rows])).to_bytes())
        sizes.append(evaluator.nbytes)
        low, high = evaluator.evaluator.confidence_interval("roc_auc")
        assert width(evaluator, "roc_auc") == pytest.approx(high - low, rel=0.35)
    assert max(sizes) < 1e6


@pytest.mark.parametrize(
    ("batch", "named", "key", "has_interval", "note"),
    [
        ((ROW < 9, SCORES), {}, "average_precision", False, "under 10 rows of one class"),
        ((ROW < 9, SCORES), {}, "roc_auc", True, "no intervals except for .*under 10 rows of one class"),
        ((ROW < 9, SCORES, 50 * WEIGHTS), {}, "accuracy", False, "under 10 rows of one class"),
        ((ROW < 0, SCORES), {}, "log_loss", False, "under 10 rows of one class"),
        ((ROW < 99, SCORES), {}, "roc_auc", True, "only 99 rows of one class"),
        ((LABELS, SCORES), {"unit": ROW % 49}, "roc_auc", True, "only 49 units"),
        ((LABELS, SCORES), {"unit": "one"}, "roc_auc", False, "too few units"),
        ((LABELS, LABELS * 0.5 + 0.25), {}, "f1", False, "f1.* no interval|more have no interval"),
        (
            (LABELS, np.where(ROW < 12, 0.9, SCORES / 2)),
            {},
            "f1",
            True,
            "f1.*count is under 10",
        ),
        (
            (LABELS, SCORES, np.where(ROW == 5, 300, 1)),
            {},
            "log_loss",
            True,
            "a few rows or units cause most",
        ),
        ((LABELS, SCORES), {}, "ks", True, "ks has an approximate interval"),
        ((LABELS, SCORES), {}, "ece", True, "ece has only an upper limit"),
    ],
)
def test_the_report_says_where_intervals_fail(batch, named, key, has_interval, note):
    report = resampled(se.BinaryEvaluator(), *batch, **named).compute()
    assert math.isnan(report.intervals[key][0]) != has_interval
    assert pd.Series(report.notes).str.contains(note).any(), report.notes


def test_ordinary_rows_get_no_warning_and_a_rare_class_bars_only_the_means_over_classes():
    assert not any(
        "narrow" in note
        for note in resampled(se.BinaryEvaluator(), LABELS, SCORES, unit=UNITS).compute().notes
    )
    report = resampled(se.MulticlassEvaluator(3), np.where(ROW < 5, 2, LABELS), THREE).compute()
    assert [math.isnan(report.intervals[key][0]) for key in ("accuracy", "f1_macro")] == [False, True]
    assert "the rarest class has only 5" in " ".join(report.notes)


def test_a_cluster_that_the_groups_bins_miss_is_noted():
    labels, logits = model_scores(60_000)
    scores = np.where(np.arange(60_000) % 2, 0.3 + 1e-7 * logits, sigmoid(logits))
    notes = [
        " ".join(se.Resampled(se.ScoreHistogram(adaptive=adaptive)).step(labels, scores).notes)
        for adaptive in (False, True)
    ]
    assert ["is rough" in text for text in notes] == [True, False]


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ({}, "Some rows came with a unit and some without"),
        ({"unit": [1, None]}, r"unit\[1\] is None, which is a missing value"),
        ({"unit": [1, 0.5]}, r"unit\[1\] is 0.5, which is not a unit"),
        ({"unit": [1, 2, 3]}, "unit has 3 values, but the batch has 2 rows"),
        ({"unit": [[1, 2], [3, 4]]}, r"unit has shape \(2, 2\)"),
    ],
)
def test_bad_units_are_refused_and_nothing_is_lost(named, message):
    evaluator = resampled(se.BinaryEvaluator(), LABELS, SCORES, unit=UNITS)
    before = evaluator.to_bytes()
    with pytest.raises(se.InputError, match=message):
        evaluator.update([0, 1], [0.1, 0.2], **named)
    assert evaluator.to_bytes() == before


def test_units_are_for_all_rows_or_none_across_merges_panes_and_slices():
    plain = se.Resampled(se.LogLoss())
    for template, named in [
        (plain, lambda at: {}),
        (se.Windowed(se.Sliced(plain), 1, None), lambda at: {"time": at, "by": {"g": at}}),
        (se.Sliced(se.Windowed(plain, 1, None)), lambda at: {"time": at, "by": {"g": at}}),
    ]:
        with_units, without = template.fresh(), template.fresh()
        with_units.update(1, 0.5, unit="a", **named(0))
        with_units.update([], [], **named(0))
        without.update(1, 0.5, **named(5))
        for target in (with_units, with_units.copy()):
            with pytest.raises(se.InputError, match="some without"):
                target.update(1, 0.5, **named(9))
        with pytest.raises(se.MergeError, match="some without"):
            without.merge(with_units)


def test_a_query_stays_whole():
    with pytest.raises(se.InputError, match=r"query_id\[1\] is 'q', which has two units"):
        resampled(se.RankingEvaluator(), [1, 0], [0.2, 0.1], query_id=["q", "q"], unit=[1, 2])
    evaluator = resampled(se.RankingEvaluator(), LABELS, SCORES, query_id=UNITS, unit=UNITS)
    evaluator.update(LABELS, SCORES, query_id=UNITS, unit=UNITS + 1)
    assert "a query came with two units" in " ".join(evaluator.compute().notes)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: se.Resampled(se.Sliced(se.LogLoss())), r"Use Sliced\(Resampled"),
        (lambda: se.Compared(se.Windowed(se.LogLoss(), 1, 1), ["a", "b"]), r"Use Windowed\(Compared"),
        (lambda: se.Resampled(se.Compared(se.LogLoss(), ["a", "b"])), "has intervals already"),
        (lambda: se.Resampled(se.RollingAUC()), "does not merge"),
        (lambda: se.Resampled(se.LogLoss), "Pass an accumulator"),
        (lambda: se.Resampled(se.LogLoss(), 1), "groups is 1"),
        (lambda: se.Resampled(se.LogLoss(), 10**9), "at most 4,096"),
        (lambda: se.Resampled(se.LogLoss()).compute(level=95), "level is 95"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(se.InputError, match=message):
        make()


def test_intervals_show_in_print_notebooks_and_frames_and_pass_through_wrappers():
    template = se.Windowed(se.Sliced(se.Resampled(se.BinaryEvaluator())), 2, None, step=1)
    joiner = se.LabelJoiner(template, 10)
    joiner.add_predictions(ROW, SCORES, time=ROW % 2, by={"g": ROW // 450})
    joiner.add_labels(ROW, LABELS, time=2)
    result = joiner.target.compute(at=2, level=0.8, prevalence=0.1)
    expected = resampled(se.BinaryEvaluator(), LABELS[450:], SCORES[450:]).compute(0.8, prevalence=0.1)
    low, high = (report := result["g", 1]).intervals["roc_auc"]
    assert report.intervals["precision"] == pytest.approx(expected.intervals["precision"])
    for text in (str(report), report._repr_html_(), str(result), result._repr_html_()):
        assert "80% interval" in text
        assert f"{low:.3f} to {high:.3f}" in text
    assert report.to_frame().loc["roc_auc", ["low", "high"]].tolist() == [low, high]
    assert result.to_frame().loc[1, ["roc_auc_low", "roc_auc_high"]].tolist() == [low, high]
    assert report.copy().intervals == report.intervals
    assert se.drift(joiner.target.window(2), joiner.target.window(2))["ks"] == 0


@pytest.mark.parametrize("weights", [None, [1, 2, 3]])
def test_queries_of_one_item_each_are_saved_and_take_more_items(weights):
    def add(evaluator, grades, scores):
        evaluator.update(grades, scores, weights, query_id=["a", "b", "c"])
        return evaluator

    first = add(se.Resampled(se.RankingEvaluator()), [1, 0, 1], [0.9, 0.1, 0.2])
    loaded = se.from_bytes(first.to_bytes())
    assert loaded.compute()["queries"] == 2
    ours, theirs = (add(evaluator, [0, 1, 0], [0.5, 0.5, 0.5]).compute() for evaluator in (loaded, first))
    assert (ours.to_json(), ours["mrr"] < 1) == (theirs.to_json(), True)
