"""Slices and panes of many classes, or of numbers, give what a separate evaluator of their rows would."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streameval as se
from streameval.core.accumulator import dump_state, restore_state
from tests.checks import assert_close, filled
from tests.golden.recipes import RECIPES, cook
from tests.interrupts import lines_of

NAMES = np.array(["cat", "dog", "emu", "owl"])


def probabilities(random, rows):
    """Rounded scores tie, and some are exactly 0, which the log loss clips."""
    counts = random.multinomial(random.choice([3, 1000]), [0.4, 0.3, 0.2, 0.1], rows)
    return random.choice(4, rows, p=[0.6, 0.3, 0.09, 0.01]), counts / counts.sum(axis=1, keepdims=True)


def logits(random, rows):
    labels, scores = probabilities(random, rows)
    return NAMES[labels], (scores * random.choice([1, 30])).astype(np.float32)


def with_gaps(make):
    def rows_with_gaps(random, rows):
        *labels, scores = make(random, rows)
        scores[random.random(rows) < 0.2] = np.nan
        return *labels, scores

    return rows_with_gaps


def tags(random, rows):
    return (random.random((rows, 4)) < [0.5, 0.2, 0.05, 0.9]).astype(int), probabilities(random, rows)[1]


def tags_with_ignored(random, rows):
    labels, scores = tags(random, rows)
    is_ignored = random.random(labels.shape) < 0.3
    return np.where(is_ignored, -100, labels), np.where(is_ignored, np.nan, scores)


def predicted(random, rows):
    labels, scores = logits(random, rows)
    return labels, NAMES[scores.argmax(axis=1)]


def numbers(random, rows):
    targets = random.normal(size=rows).round(random.choice([0, 9])) + random.choice([0, 1e6])
    return targets, targets + random.normal(size=rows).round(random.choice([0, 9]))


FEW_BINS = {"max_bins": 7, "adaptive": False}
KINDS = {
    "classes": (se.MulticlassEvaluator(4, top_k=[1, 2], ordinal=True, micro=True, beta=2), probabilities),
    "few bins": (se.MulticlassEvaluator(4, missing="skip", **FEW_BINS), with_gaps(probabilities)),
    "logits": (se.MulticlassEvaluator(NAMES, score_type="logit", average_over=NAMES[1:], micro=True), logits),
    "no curves": (se.MulticlassEvaluator(4, curves=False, ignore_label=1), probabilities),
    "log loss": (se.LogLoss(NAMES, score_type="logit"), logits),
    "tags": (se.MultilabelEvaluator(4, beta=2, average_over=[0, 2]), tags),
    "ignored": (
        se.MultilabelEvaluator(4, score_type="logit", ignore_label=-100, **FEW_BINS),
        tags_with_ignored,
    ),
    "listed labels": (se.ConfusionMatrix(NAMES, ordinal=True, ignore_label="emu"), predicted),
    "learned labels": (se.ConfusionMatrix(average_over=["dog", "owl"]), predicted),
    "two labels": (se.ConfusionMatrix(2, pos_label=0), lambda random, rows: random.random((2, rows)) < 0.3),
    "regression": (se.RegressionEvaluator(0.9, missing="skip"), with_gaps(numbers)),
    "mean": (se.Mean(), lambda random, rows: numbers(random, rows)[1:]),
}


def readings(evaluator):
    """Return all that can be read of an evaluator, as reports and arrays."""
    reports, arrays = [evaluator.compute()], []
    if hasattr(evaluator, "per_class"):
        reports += (by_class := evaluator.per_class()).values()
        arrays.append(evaluator.confusion_matrix())
        if "roc_auc_macro" in reports[0] and reports[0]["weight"]:
            arrays += evaluator.roc_curve(next(reversed(by_class)))
            arrays += evaluator.calibration_curve(strategy="quantile", bins=3)[:3]
    return reports, arrays


def assert_same(report, expected):
    assert (list(report), list(report.bounds), report.notes) == (
        list(expected),
        list(expected.bounds),
        expected.notes,
    )
    assert_close(report, expected, 1e-9)
    np.testing.assert_allclose([*report.bounds.values()], [*expected.bounds.values()], rtol=1e-9)


def random_rows(kind, seed, sizes):
    random = np.random.default_rng(seed)
    group = random.permutation(np.arange(len(sizes)).repeat(sizes))
    columns = [*KINDS[kind][1](random, len(group))]
    # In turn there are no weights, whole ones with zeros, and ones whose size differs vastly by group.
    weights = [
        [],
        [random.integers(0, 3, len(group))],
        [random.integers(1, 9, len(group)) * 2.0 ** (-200 * (group % 3))],
    ]
    return group, columns + weights[seed % 3]


@pytest.mark.parametrize("buffers", ["usual", "tiny"])
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=max(settings().max_examples // 3, 4))
@given(
    seed=st.integers(0, 999), sizes=st.lists(st.sampled_from([1, 2, 7, 8, 17, 110]), min_size=2, max_size=4)
)
def test_each_slice_and_pane_reads_as_an_evaluator_of_its_rows(kind, buffers, request, seed, sizes):
    if buffers == "tiny":
        request.getfixturevalue("ordinary_bins")
        sizes = np.minimum(sizes, 18)
    template, (group, columns) = KINDS[kind][0], random_rows(kind, seed, sizes)
    sliced, windowed = se.Sliced(template), se.Windowed(template, 1, None)
    for shard, rows in enumerate(np.array_split(np.arange(len(group)), 2)):
        batch = [column[rows] for column in columns]
        part = filled(sliced.fresh(), *batch, by={"g": group[rows]})
        sliced.merge(se.from_bytes(part.to_bytes()) if shard == seed % 2 else part)
        filled(windowed, *batch, time=group[rows]).copy()
    by_slice, by_pane = sliced.compute(), windowed.history()
    for value in range(len(sizes)):
        reports, arrays = readings(filled(template.fresh(), *(column[group == value] for column in columns)))
        assert_same(by_slice["g", value], reports[0])
        assert_same(by_pane[value][2], reports[0])
        found_reports, found_arrays = readings(sliced.slice("g", value))
        for pair in zip(found_reports, reports, strict=True):
            assert_same(*pair)
        for pair in zip(found_arrays, arrays, strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-9)


def test_the_quantiles_of_each_slice_are_numpys_or_lie_within_its_bounds():
    group = np.arange(203).repeat([*range(1, 202), 4096, 9000])
    values = np.random.default_rng(0).normal(size=len(group))
    result = filled(se.Sliced(se.Mean()), values, by={"g": group}).compute()
    for (_, value), report in result.items():
        rows = values[group == value]
        exact = [np.median(rows), *np.quantile(rows, [0.9, 0.99], method="inverted_cdf")]
        for key, quantile in zip(("median", "p90", "p99"), exact, strict=True):
            low, high = report.bounds[key]
            assert low <= quantile <= high
            assert len(rows) > 4096 or low == report[key] == high


@pytest.mark.parametrize("kind", ["classes", "tags", "listed labels", "regression"])
def test_a_slice_of_ten_rows_takes_under_a_kilobyte(kind):
    group, columns = random_rows(kind, 0, [10] * 1000)
    tracemalloc.start()
    sliced = filled(se.Sliced(KINDS[kind][0]), *columns, by={"g": group})
    overall = sliced.overall
    held = tracemalloc.get_traced_memory()[0] - overall.nbytes
    tracemalloc.stop()
    assert held < 1000 * 1000


@pytest.mark.parametrize("evaluator", [se.MulticlassEvaluator, se.MultilabelEvaluator])
def test_a_slice_of_many_classes_with_few_distinct_scores_stays_small(evaluator):
    truth, predicted = np.random.default_rng(0).integers(0, 100, (2, 1000))
    votes = np.eye(100)
    columns = truth if evaluator is se.MulticlassEvaluator else votes[truth], votes[predicted]
    sliced, alone = se.Sliced(evaluator(100)), filled(evaluator(100), *columns)
    for rows in np.split(np.arange(1000), 10):
        sliced.update(*(column[rows] for column in columns), by={"g": "all"})
        assert len(sliced.to_bytes()) < 500_000  # The scores of all the rows take 800 kB.
    assert_same(sliced.compute()["g", "all"], alone.compute())


def test_an_old_slice_that_lacks_a_summary_spoils_no_other_slice():
    old = se.load(Path(__file__).parents[1] / "golden" / "v1" / "multilabel.state")
    stored = {"overall": dump_state(old), "slices": [["g", "old", dump_state(old)]]}
    _, *columns = RECIPES["multilabel"]
    new = filled(se.Sliced(old), *columns, by={"g": "new"})
    loaded = restore_state(new, stored)
    for total in (loaded + new, new + loaded):
        result = se.from_bytes(total.to_bytes()).compute()
        assert_same(result["g", "old"], old.compute())
        assert_same(result["g", "new"], cook("multilabel").compute())
        assert np.isnan(result["g", "old"]["f1_samples"])
        assert result["g", "new"]["f1_samples"] > 0


class Costs(se.BinaryEvaluator):
    def compute(self):
        report = super().compute()
        report["cost"] = report.pop("fp") + 10 * report["fn"]
        report["if_rare"] = super().compute(prevalence=0.01)["precision"]
        report["fp_again"] = super().compute()["fp"]
        report["doubled"] = se.BinaryEvaluator.compute(self + self)["count"]
        self.update([1], [0.5])
        report["one_more"] = super().compute()["count"]
        return report


def test_a_subclass_may_change_its_parents_report_and_its_rows_in_each_slice():
    random = np.random.default_rng(0)
    labels, scores, group = random.random(200) < 0.4, random.random(200), random.integers(0, 5, 200)
    sliced = filled(se.Sliced(Costs()), labels, scores, by={"g": group})
    for result in (sliced.compute(), sliced.compute()):
        for (_, value), report in result.items():
            assert_same(report, filled(Costs(), labels[group == value], scores[group == value]).compute())


def test_the_slices_of_a_subclass_share_the_work_of_its_parents_report():
    class Renamed(se.MulticlassEvaluator):
        def compute(self):
            return {"right": super().compute()["accuracy"]}

    def formula_lines(slices):
        group, columns = random_rows("classes", 0, [20] * slices)
        sliced = filled(se.Sliced(Renamed(4)), *columns, by={"g": group})
        return len(lines_of(sliced.compute, within="streameval.formulas.class_rates"))

    assert formula_lines(12) == formula_lines(2)
