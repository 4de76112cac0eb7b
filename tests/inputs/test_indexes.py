"""Rows are paired by position, so pandas indexes that say otherwise are refused."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import streameval as se
from streameval.integrations.on_device import OnDevice
from tests.checks import model_scores, sigmoid

ROWS = pd.DataFrame(
    {"y": [0, 1, 1], "p": [0.1, 0.9, 0.8], "q": [0.9, 0.1, 0.2], "n": [1, 2, 3], "one": 1}, index=[*"abc"]
)
Y, P, N = ROWS.y, ROWS.p, ROWS.n
LISTS = N.map(lambda item: [item])


class Total(se.Accumulator):
    """A user-defined accumulator, whose arguments are packed differently from a built-in one's."""

    def __init__(self):
        super().__init__()
        self.total = 0

    def update(self, y_true, y_score):
        self.total += float(np.dot(y_true, y_score))

    def _merge(self, other):
        self.total += other.total

    def compute(self):
        return {"total": self.total}


def nested(template):
    """Wrap an accumulator in every wrapper that adds an argument to `update`."""
    return se.Windowed(se.Sliced(se.Compared(template, ["old", "new"])), size=10, keep=None)


LABELLED = {"y_true": Y, "y_score": P, "sample_weight": N}
WRAPPED = {"y_true": Y, "y_score": {"old": P, "new": ROWS.q}, "unit": N, "by": {"g": Y, "h": N}, "time": N}
# An accumulator, its method, and arguments that are aligned.
CALLS = {
    "binary": (se.BinaryEvaluator(), "update", LABELLED),
    "multiclass": (se.MulticlassEvaluator(2), "update", LABELLED | {"y_score": ROWS[["q", "p"]]}),
    "multilabel": (se.MultilabelEvaluator(1), "update", {"y_true": ROWS[["y"]], "y_score": ROWS[["p"]]}),
    "matrix": (se.ConfusionMatrix(), "update", {"y_true": Y, "y_pred": N, "sample_weight": P}),
    "distribution": (se.ScoreDistribution(), "update", {"y_score": P, "sample_weight": N}),
    "rolling": (se.RollingAUC(), "update", {"y_true": Y, "y_score": P}),
    "mistakes": (se.Mistakes(), "update", LABELLED | {"ids": N}),
    "ranking": (se.RankingEvaluator(), "update", LABELLED | {"query_id": N, "exclude": Y}),
    "lists": (
        se.RankingEvaluator(),
        "update_lists",
        {"relevant": LISTS, "ranked": LISTS, "sample_weight": N},
    ),
    "resampled": (se.Resampled(se.LogLoss()), "update", LABELLED | {"unit": N}),
    "frames": (
        se.Sliced(se.Compared(se.LogLoss(), ["p", "q"])),
        "update",
        {"y_true": Y, "y_score": ROWS[["p", "q"]], "by": ROWS[["n"]]},
    ),
    "nested": (nested(se.LogLoss()), "update", WRAPPED | {"sample_weight": N}),
    "a user's": (nested(Total()), "update", WRAPPED),
    "on device": (OnDevice(se.LogLoss()), "update", LABELLED),
    "predictions": (
        se.LabelJoiner(se.Sliced(se.LogLoss()), ttl=9),
        "add_predictions",
        {"ids": N, "y_score": P, "time": N, "by": {"g": Y}},
    ),
    "labels": (se.LabelJoiner(se.LogLoss(), ttl=9), "add_labels", {"ids": N, "y_true": Y, "time": N}),
}


def each_changed(arguments, change):
    """Yield the name of each pandas object, and the arguments with only that one changed."""
    for name, value in arguments.items():
        if isinstance(value, dict):
            for key, column in value.items():
                yield f"{name}[{key!r}]", arguments | {name: value | {key: change(column)}}
        else:
            yield name, arguments | {name: change(value)}


def assert_each_argument_is_checked(add, arguments):
    """Assert that `add` refuses the batch when any one argument is reordered, or has another row."""
    for name, batch in each_changed(arguments, lambda column: column[::-1]):
        with pytest.raises(se.InputError, match=re.escape(name) + ".* the same index in different orders"):
            add(**batch)
    for name, batch in each_changed(arguments, lambda column: column.set_axis([*"abd"])):
        with pytest.raises(
            se.InputError, match=re.escape(name) + "(?s:.*) only partly overlap(?s:.*)keeps 2 of the 3"
        ):
            add(**batch)


@pytest.mark.parametrize(("template", "method", "arguments"), CALLS.values(), ids=CALLS)
def test_every_argument_must_have_the_index_of_the_others(template, method, arguments):
    accumulator = template.fresh()
    assert_each_argument_is_checked(getattr(accumulator, method), arguments)
    assert accumulator.to_bytes() == template.to_bytes()
    getattr(accumulator, method)(**arguments)
    for _, batch in each_changed(arguments, lambda column: column.reset_index(drop=True)):
        getattr(renumbered := template.fresh(), method)(**batch)
        assert renumbered.to_bytes() == accumulator.to_bytes() != template.to_bytes()


def test_a_monitor_checks_every_argument_too(tmp_path):
    predictions = {"ids": N, "y_score": P, "time": N, "by": {"g": Y}, "sample_weight": N, "unit": N}
    labels = {"ids": N, "y_true": Y, "time": N}
    with se.Monitor.create(tmp_path / "m.db", se.Resampled(se.BinaryEvaluator()), by=["g"]) as monitor:
        for add, arguments in ((monitor.add_predictions, predictions), (monitor.add_labels, labels)):
            assert_each_argument_is_checked(add, arguments)
            assert add(**arguments)["added"] == 3


@pytest.mark.frameworks
def test_columns_beside_tensors_are_checked_when_they_leave_the_device():
    torch = pytest.importorskip("torch")
    evaluator = OnDevice(se.Sliced(se.LogLoss()))
    evaluator.update(Y, torch.tensor([0.1, 0.9, 0.8]), by={"g": N[::-1]})
    with pytest.raises(se.InputError, match="different orders"):
        evaluator.compute()


@pytest.mark.parametrize("labels", [Y.tolist(), Y.to_numpy(), Y.reset_index(drop=True)], ids=type)
def test_labels_without_an_index_do_not_excuse_the_other_arguments(labels):
    with pytest.raises(se.InputError, match="y_score and sample_weight have the same index"):
        se.BinaryEvaluator().update(labels, P, N[::-1])


def auc_with(index, other):
    """Return the AUC of labels and scores with these two indexes. It is 1 if they pair by position."""
    labels, scores = pd.Series([0, 0, 1, 1], index), pd.Series([0.1, 0.2, 0.8, 0.9], other)
    return se.BinaryEvaluator().step(labels, scores)["roc_auc"]


DAYS = pd.date_range("2026-03-01", periods=4, tz="UTC")
PAIRS = pd.MultiIndex.from_product([[1, 2], ["a", "b"]])
DISAGREEING = {
    "reversed": ([10, 11, 12, 13], [13, 12, 11, 10]),
    "shifted": ([10, 11, 12, 13], [11, 12, 13, 14]),
    "shifted ranges": (pd.RangeIndex(10, 14), pd.RangeIndex(11, 15)),
    "a sorted chunk": (pd.RangeIndex(8, 12), [9, 8, 11, 10]),
    "other rows dropped": (pd.RangeIndex(1, 5), [0, 1, 3, 4]),
    "repeats": ([5, 5, 6, 6], [5, 6, 5, 6]),
    "gaps": ([1.5, np.nan, 2, 3], [np.nan, 1.5, 2, 3]),
    "days": (DAYS, DAYS.shift(1)),
    "levels": (PAIRS, PAIRS[::-1]),
    "categories": (pd.CategoricalIndex([*"abcd"]), [*"abdc"]),
}
AGREEING = {
    "equal": ([9, 3, 3, 1], [9, 3, 3, 1]),
    "other types": ([9, 3, 5, 1], [9.0, 3.0, 5.0, 1.0]),
    "other zones": (DAYS, DAYS.tz_convert("Asia/Tokyo")),
    "default": ([2, 0, 3, 1], None),
    "default as a list": ([2, 0, 3, 1], [0, 1, 2, 3]),
    "defaults concatenated": ([2, 0, 3, 1], [0, 1, 0, 1]),
    "ids and row numbers": ([*"abcd"], [9, 3, 5, 1]),
    "levels and row numbers": (PAIRS, [9, 3, 5, 1]),
    "levels and a later batch": (PAIRS, pd.RangeIndex(8, 12)),
    "days and a later batch": (DAYS, pd.RangeIndex(8, 12)),
}


@pytest.mark.parametrize("indexes", DISAGREEING.values(), ids=DISAGREEING)
def test_indexes_of_any_type_are_refused_if_they_disagree(indexes):
    for pair in (indexes, indexes[::-1]):
        with pytest.raises(se.InputError, match="If they match by index"):
            auc_with(*pair)


@pytest.mark.parametrize("indexes", AGREEING.values(), ids=AGREEING)
def test_indexes_that_show_no_disagreement_are_paired_by_position(indexes):
    assert auc_with(*indexes) == auc_with(*indexes[::-1]) == 1


def test_the_remedies_in_the_messages_work():
    update = partial(se.BinaryEvaluator().update, Y)
    with pytest.raises(se.InputError, match=r"row 0 is 'a' in y_true, and 'c' in y_score") as reordered:
        update(P[::-1])
    assert "y_score.reindex(y_true.index)" in str(reordered.value)
    assert se.BinaryEvaluator().step(Y, P[::-1].reindex(Y.index))["roc_auc"] == 1
    with pytest.raises(se.InputError, match=re.escape('y_true.align(y_score, join="inner", axis=0)')):
        update(other_rows := P.set_axis([*"abd"]))
    assert se.BinaryEvaluator().step(*Y.align(other_rows, join="inner", axis=0))["count"] == 2


def test_a_shuffled_test_set_and_its_new_predictions_may_come_in_batches():
    labels, logits = model_scores(200)
    y_test, scores = pd.Series(labels, np.random.default_rng(0).permutation(200)), pd.Series(sigmoid(logits))
    evaluator = se.BinaryEvaluator()
    for start in range(0, 200, 64):
        evaluator.update(y_test.iloc[start : start + 64], scores.iloc[start : start + 64])
    assert evaluator.compute()["roc_auc"] == pytest.approx(roc_auc_score(labels, logits))


def test_one_row_of_a_frame_may_hold_the_labels_and_the_scores():
    row = pd.Series({"is_a": 1, "is_b": 0, "p_a": 0.9, "p_b": 0.2})
    assert se.MultilabelEvaluator(2).step(row[["is_a", "is_b"]], row[["p_a", "p_b"]])["subset_accuracy"] == 1
