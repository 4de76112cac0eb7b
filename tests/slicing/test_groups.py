"""Each slice or pane in a table gives what a separate evaluator of its rows would."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streameval as se
from streameval.core.accumulator import settings_of
from tests.checks import FLOAT_SUMS, assert_close, filled, model_scores, more_examples, sigmoid
from tests.golden.recipes import cook, result_of
from tests.interrupts import lines_of

# On both sides of every size at which a group changes its form, and enough to fill several grouped states.
SIZES = [1, 2, 9, 299, 300, 301, 2047, 2048, 4096, 4097, 40_000, *[700] * 150, 90_000, 3]
GROUP = np.random.default_rng(0).permutation(np.arange(len(SIZES)).repeat(SIZES))
LABELS, LOGITS = model_scores(len(GROUP))
WEIGHTS = {
    "absent": None,
    "whole": np.arange(len(GROUP)) % 4,
    "far apart": np.where(GROUP % 2, 2.0**900, 2.0**-900),
}


def assert_same(report, expected):
    assert_close(report, expected)
    assert (list(report), report.notes) == (list(expected), expected.notes)
    rigid = [key for key in report if key not in FLOAT_SUMS]
    assert repr([(report[key], report.bounds.get(key)) for key in rigid]) == repr(
        [(expected[key], expected.bounds.get(key)) for key in rigid]
    )


@pytest.mark.parametrize("max_bins", [300, 65_536])
@pytest.mark.parametrize(
    ("dtype", "kind"), [("f4", "absent"), ("f8", "absent"), ("f4", "whole"), ("f8", "far apart")]
)
def test_a_group_of_any_size_reports_as_an_evaluator_of_its_rows(dtype, kind, max_bins):
    template = se.BinaryEvaluator(max_bins=max_bins, at_fpr=[0.1], at_top=[0.2])
    columns = [
        column for column in (LABELS, sigmoid(LOGITS).astype(dtype), WEIGHTS[kind]) if column is not None
    ]
    sliced, windowed = se.Sliced(template), se.Windowed(template, 1, None)
    for rows in np.array_split(np.arange(len(GROUP)), 3):
        shard = sliced.fresh()
        shard.update(*(column[rows] for column in columns), by={"group": GROUP[rows]})
        sliced = se.from_bytes(sliced.to_bytes()).merge(shard)
        windowed.update(*(column[rows] for column in columns), time=GROUP[rows])
        windowed.history()
    by_slice, by_pane = sliced.compute(prevalence=0.05), windowed.history()
    for group in [*range(14), len(SIZES) - 2, len(SIZES) - 1]:
        alone = filled(template.fresh(), *(column[group == GROUP] for column in columns))
        assert_same(by_slice["group", group], alone.compute(prevalence=0.05))
        assert_same(by_pane[group][2], alone.compute())
        assert repr(sliced.slice("group", group).compute(prevalence=0.05)) == repr(by_slice["group", group])


@pytest.mark.parametrize("weight", [0.5, 2])
def test_a_group_knows_that_its_rows_are_weighted(weight):
    sliced, group = se.Sliced(se.BinaryEvaluator()), np.arange(200) % 2
    sliced.update(LABELS[:200], sigmoid(LOGITS[:200]), np.where(group, weight, 1), by={"g": group})
    low, high = sliced.slice("g", 0).confidence_interval("roc_auc")
    assert low < sliced.compute()["g", 0]["roc_auc"] < high
    with pytest.raises(se.InputError, match="rows are weighted"):
        sliced.slice("g", 1).confidence_interval("roc_auc")


def test_counts_past_32_bits_and_a_later_float64_widen_the_bins():
    sliced = se.Sliced(se.ScoreHistogram(max_bins=3))
    sliced.update([0, 1, 1, 1, 0], np.float32([0.1, 0.1, 0.1, 0.1, 0.1]), by={"g": 1})
    for _ in range(33):
        sliced.merge(sliced)
    sliced.update([0], [0.1], by={"g": 1})  # Just under the float32.
    (auc,) = (report["roc_auc"] for report in sliced.compute().values())
    assert auc == (2**33 + 1) / (2**34 + 1)


@pytest.mark.parametrize(
    "template", [se.BinaryEvaluator(), se.BinaryEvaluator(exact=True)], ids=["grouped", "separate"]
)
def test_a_read_computes_only_what_changed_and_shares_nothing(template):
    sliced = se.Sliced(template)
    for _ in range(4):
        sliced.update(LABELS, sigmoid(LOGITS), by={"g": np.arange(len(GROUP)) % 300})
    sliced.copy()

    def formula_lines():
        return len(lines_of(sliced.compute, within="streameval.formulas.curve_metrics"))

    overall = formula_lines() - (again := formula_lines())
    first = sliced.compute()
    first["g", 7]["count"], first["g", 7].bounds["ks"] = -1, (0, 0)
    first["g", 7].notes.append("Mine.")
    sliced.update([1], [0.5], by={"g": 299})
    assert again < formula_lines() < again + overall / 4
    for options in ({}, {"prevalence": 0.1}, {}):
        for value in (7, 299):
            assert_same(sliced.compute(**options)["g", value], sliced.slice("g", value).compute(**options))


def test_a_slice_of_ten_rows_takes_under_400_bytes():
    scores, groups = sigmoid(LOGITS[:50_000]), np.arange(50_000) % 5000
    tracemalloc.start()
    sliced = se.Sliced(se.BinaryEvaluator())
    sliced.update(LABELS[:50_000], scores, by={"g": groups})
    sliced.compute()
    held = tracemalloc.get_traced_memory()[0] - sliced.overall.nbytes
    tracemalloc.stop()
    assert held < 400 * 5000


def test_a_refused_batch_does_not_make_its_slices_known():
    sliced = se.Sliced(se.BinaryEvaluator(pos_label="a"), max_slices=3)
    sliced.update(["a", "b"], [0.1, 0.2], by={"g": np.array([0, 3])})
    for labels, values in ((["c", "a"], [1, 3]), (["a", "a"], [1, 2]), (["a", "a"], [2, 1])):
        with pytest.raises(se.InputError):
            sliced.update(labels, [0.1, 0.2], by={"g": np.array(values)})
    assert list(sliced.compute()) == [("g", 0), ("g", 3)]


@pytest.mark.usefixtures("ordinary_bins")
@more_examples(4)
@given(st.lists(st.integers(0, 40), min_size=1, max_size=30), st.integers(2, 12), st.sampled_from([None, 25]))
def test_each_sliding_window_holds_the_rows_of_its_time(seconds, size, keep):
    times, scores = np.array(seconds), sigmoid(LOGITS[: len(seconds)])
    template = se.Sliced(se.ScoreHistogram(max_bins=5))
    windowed = se.Windowed(template, size, keep, step=1)
    windowed.update(LABELS[: len(times)], scores, time=times, by={"odd": times % 2})
    first = -size if keep is None else times.max() - keep
    starts = sorted(
        {start for time in seconds for start in range(time - size + 1, time + 1) if start >= first}
    )
    history = windowed.history()
    assert [start.timestamp() for start, _, _ in history] == starts
    for start, (_, _, result) in zip(starts, history, strict=True):
        rows = np.flatnonzero((start <= times) & (times < start + size))
        expected = template.fresh().step(LABELS[rows], scores[rows], by={"odd": times[rows] % 2})
        assert repr(result.to_dict()) == repr(expected.to_dict())
    assert len({id(result.overall) for _, _, result in history}) == len(history)


class Merges(se.Accumulator):
    made = 0

    def update(self, values):
        pass

    def _merge(self, other):
        Merges.made += 1

    def compute(self):
        return 0


def test_sliding_windows_share_their_merges():
    windowed = se.Windowed(Merges(), 168, None, step=1)
    windowed.update(np.zeros(336), time=np.arange(336))
    Merges.made = 0
    assert len(windowed.history()) == 503
    assert Merges.made < 8 * 503  # Afresh, a window takes 112 on average.


@pytest.mark.parametrize("name", ["sliced", "windowed", "sliced-windows"])
def test_format_1_merges_with_new_state(name):
    old = se.load(Path(__file__).parents[1] / "golden" / "v1" / f"{name}.state")
    for total in (old + cook(name), cook(name) + old):
        assert_close(result_of(se.from_bytes(total.to_bytes())), result_of(cook(name) + cook(name)))


def test_grouped_slices_are_refused_after_a_subclass_gains_an_update(monkeypatch):
    class Mine(se.LogLoss):
        pass

    sliced = se.Sliced(Mine())
    sliced.update(LABELS[:90], sigmoid(LOGITS[:90]), by={"g": np.arange(90) // 80})
    data = sliced.to_bytes()
    monkeypatch.setattr(Mine, "update", lambda self, *batch: se.LogLoss.update(self, *batch))
    with pytest.raises(se.FormatError, match="Load it with the class as it was"):
        se.from_bytes(data)


def test_a_subclass_that_lists_only_some_settings_still_copies():
    class Mine(se.ScoreHistogram):
        def __init__(self, *, score_type="raw", max_bins=9):
            super().__init__(score_type=score_type, max_bins=max_bins)

    loaded = se.from_bytes(Mine().copy().to_bytes())
    assert settings_of(loaded) == {"score_type": "raw", "max_bins": 9, "adaptive": True}
    assert settings_of(se.ScoreHistogram(adaptive=False).fresh())["adaptive"] is False


@pytest.mark.parametrize(
    "template", [se.BinaryEvaluator(), se.Sliced(se.BinaryEvaluator())], ids=["plain", "sliced"]
)
def test_events_into_windows_count_as_their_batch_does(template):
    rows = np.arange(400)
    by = {"g": (rows % 3).tolist(), "h": [None if row % 5 else "x" for row in rows]}
    by = by if isinstance(template, se.Sliced) else {}
    batched, single = (se.Windowed(template, 100, 150) for _ in range(2))
    batched.update(LABELS[rows], sigmoid(LOGITS[rows]), time=rows, **{"by": by} if by else {})
    for row, label, score in zip(rows.tolist(), LABELS.tolist(), sigmoid(LOGITS).tolist(), strict=False):
        named = {"by": {name: values[row] for name, values in by.items()}} if by else {}
        single.update(label, score, time=row, **named)
    for bad in ({"by": {"g": 0.5}}, {"by": {"g": [1, 2]}}, {"by": {None: 1}}, {"other": 1}):
        with pytest.raises((se.InputError, TypeError)):
            single.update(1, 0.5, time=399, **bad)
    assert single.dropped == batched.dropped > 0
    for (*_, ours), (*_, theirs) in zip(single.history(), batched.history(), strict=True):
        assert_close(ours.to_dict(), theirs.to_dict())


def test_scores_alone_take_no_label_as_an_event():
    windowed = se.Windowed(se.ScoreDistribution(), 100, None)
    windowed.update(0.5, time=1)
    with pytest.raises(TypeError):
        windowed.update(1, 0.5, time=1)
