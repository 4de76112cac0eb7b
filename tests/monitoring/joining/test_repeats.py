"""Ids that are equal as text, and labels that come twice."""

import math
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streameval as se

# Release 0.2.0 saved these. Each test says which calls made its file.
OLD = Path(__file__).parent / "saved_by_0_2_0"


@pytest.mark.parametrize(
    ("ids", "texts"),
    [
        (7, "7"),
        (np.int8(7), np.str_("7")),
        (np.array([7, 2**64 - 1], np.uint64), ["7", str(2**64 - 1)]),
        ([7.0, -8.0], pd.Series(["7", "-8"], dtype="category")),
        (pd.Series([7, 8], dtype="Int64"), np.array(["7", "8"])),
        ([7, "a", 10**30], ["7", "a", str(10**30)]),
        (uuid.UUID(int=7), str(uuid.UUID(int=7))),
    ],
)
def test_ids_meet_their_text(ids, texts):
    for predicted, labelled in ((ids, texts), (texts, ids)):
        joiner = se.LabelJoiner(se.LogLoss(), 10)
        joiner.add_predictions(predicted, np.full(np.shape(ids), 0.5), time=0)
        joiner = se.from_bytes(joiner.to_bytes())
        joiner.add_labels(labelled, np.ones(np.shape(ids)), time=0)
        assert joiner.compute()["joined"] == joiner.target.compute()["count"] == np.size(ids)


def test_other_spellings_of_a_number_are_other_ids():
    joiner = se.LabelJoiner(se.LogLoss(), 10)
    joiner.add_predictions(7, 0.5, time=0)
    joiner.add_labels(["007", "7.0", " 7"], [1, 1, 1], time=0)
    assert (joiner.compute()["joined"], joiner.compute()["early"]) == (0, 3)


@pytest.mark.parametrize("is_counted", [True, False], ids=["counted", "waiting"])
@pytest.mark.parametrize("first_batch", [True, False], ids=["two batches", "one batch"])
def test_a_correction_is_refused_with_its_whole_batch(is_counted, first_batch):
    joiner = se.LabelJoiner(se.BinaryEvaluator(), 10)
    joiner.add_predictions([1, 7 if is_counted else 8], [0.9, 0.9], time=0)
    if first_batch:
        joiner.add_labels(7, 0, time=0)
    joiner = se.from_bytes(before := joiner.to_bytes())
    message = r"y_true\[2\] is 1, but the id '7' already has the label 0\.\n.*Monitor, which accepts corr"
    with pytest.raises(se.InputError, match=message):
        joiner.add_labels([1, 9 if first_batch else 7, "7"], [1, 0, 1], time=1)
    assert joiner.to_bytes() == before


def joined(target, score, label):
    joiner = se.LabelJoiner(target.fresh(), 10)
    joiner.add_predictions([7], [score], time=0)
    joiner.add_labels([7], [label], time=0)
    return se.from_bytes(joiner.to_bytes())


SKIPPING = se.BinaryEvaluator(missing="skip")


@pytest.mark.parametrize(
    ("target", "score", "first", "second"),
    [
        *[(SKIPPING, 0.9, 1, second) for second in (1, 1.0, True, np.float32(1), [1], None, math.nan)],
        (SKIPPING, 0.9, math.nan, math.nan),
        (SKIPPING, 0.9, None, pd.NA),
        (se.ConfusionMatrix(), 1, 1, "1"),
        (se.MultilabelEvaluator(2), [0.9, 0.2], [1, 0], [True, False]),
        (se.MultilabelEvaluator(2, missing="skip"), [0.9, 0.2], [1, math.nan], [1, math.nan]),
    ],
)
def test_a_label_that_says_nothing_new_is_a_duplicate(target, score, first, second):
    joiner = joined(target, score, first)
    before = joiner.target.to_bytes()
    joiner.add_labels([7], [second], time=1)
    assert (joiner.compute()["duplicates"], joiner.target.to_bytes()) == (1, before)


@pytest.mark.parametrize(
    ("target", "score", "first", "second"),
    [
        (SKIPPING, 0.9, None, 0),
        (SKIPPING, 0.9, math.nan, 1),
        (se.BinaryEvaluator(ignore_label=-1), 0.9, -1, 1),
        (se.BinaryEvaluator(pos_label="fraud"), 0.9, "ok", "fraud"),
        (se.MultilabelEvaluator(2), [0.9, 0.2], [1, 0], [1, 1]),
    ],
)
def test_any_kind_of_label_is_final(target, score, first, second):
    with pytest.raises(se.InputError, match="already has the label"):
        joined(target, score, first).add_labels([7], [second], time=1)


def test_a_label_after_the_default_and_a_second_score_are_counted_and_not_refused():
    joiner = se.LabelJoiner(se.LogLoss(), 10, default_label=0)
    joiner.add_predictions([7, "7"], [0.5, 0.9], time=0)
    joiner.add_labels(7, 1, time=10)
    assert [joiner.compute()[key] for key in ("defaulted", "duplicates", "unmatched")] == [1, 1, 1]
    assert joiner.target.compute()["log_loss"] == pytest.approx(math.log(2))


def test_an_old_joiner_joins_the_ids_that_it_kept_apart():
    """It got predictions 1, "2", 3, 4 with scores 0.1 to 0.4, and the labels "1": 1, 2: 0, 3: 1 and 5: 1."""
    joiner = se.load(OLD / "two-types.state")
    assert [joiner.compute()[key] for key in ("joined", "pending", "early")] == [3, 1, 1]
    joiner.add_labels(["4", "3"], [0, 0], time=1)  # The file lacks the label of 3, so this is no correction.
    joiner.add_predictions("5", 0.5, time=1, by={"g": "a"})
    with pytest.raises(se.InputError, match="already has the label 1"):
        joiner.add_labels(1, 0, time=1)
    expected = -np.log([0.1, 0.8, 0.3, 0.6, 0.5]).mean()
    assert joiner.target.slice("g", "a").compute()["log_loss"] == pytest.approx(expected)
    assert joiner.compute()["duplicates"] == 1


def test_an_old_joiner_with_one_id_twice_keeps_the_first_and_says_so():
    """It got predictions 1, "1", 2, "2", 3 (0.1 to 0.5), and labels "2", 3, "3", 4 (1) and "4" (0)."""
    with pytest.warns(RuntimeWarning, match="3 of the rows that waited"):
        joiner = se.load(OLD / "repeats.state")
    assert [joiner.compute()[key] for key in ("joined", "pending", "early", "duplicates")] == [2, 1, 1, 4]
    joiner.add_labels("1", 1, time=1)
    joiner.add_predictions("4", 0.6, time=1)
    assert joiner.target.compute()["log_loss"] == pytest.approx(-np.log([0.4, 0.5, 0.1, 0.6]).mean())


def test_an_old_joiner_opens_though_its_target_refuses_a_pair():
    """Predictions 1 and 2 wait in two slices, as do labels "1" and "2". The target has room for one more."""
    report = se.load(OLD / "refused.state").compute()
    assert [report[key] for key in ("joined", "pending", "early", "unmatched")] == [1, 1, 0, 1]
