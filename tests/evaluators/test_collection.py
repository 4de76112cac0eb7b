"""A `Collection` gives each member the result that it would have had alone, in every wrapper."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest

import streameval as se
from tests.checks import assert_close, filled, model_scores, sigmoid
from tests.golden.users import Money

ROWS = 240
RANDOM = np.random.default_rng(0)
TOXIC, LOGITS = model_scores(ROWS)
TOKENS = RANDOM.integers(3, size=(ROWS, 4))
INTENTS = np.array(["ask", "pay", "quit"], object)[RANDOM.integers(3, size=(2, ROWS))]
TAGS = ["O", "B-PER", "I-PER"]
# Each member's evaluator and arguments. The first four have one row for each example, and can be buffered.
HEADS = {
    "intent": (
        se.ConfusionMatrix(missing="skip"),
        (INTENTS[0], np.where(TOKENS[:, 0] + TOXIC, INTENTS[1], None)),
    ),
    "toxic": (
        se.BinaryEvaluator(pos_label="yes"),
        (np.where(TOXIC, "yes", "no"), sigmoid(LOGITS), RANDOM.random(ROWS)),
    ),
    "price": (se.RegressionEvaluator(), (LOGITS, LOGITS + RANDOM.normal(size=ROWS))),
    "seconds": (se.Mean(higher_is_better=False), (RANDOM.random(ROWS),)),
    "tokens": (
        se.MulticlassEvaluator(3, score_type="logit", ignore_label=0),
        (TOKENS, RANDOM.normal(size=(ROWS, 4, 3))),
    ),
    "words": (se.ConfusionMatrix(), (np.array(TAGS)[TOKENS], np.array(TAGS)[TOKENS[::-1]])),
    "names": (se.EntityEvaluator(classes=TAGS), (TOKENS, np.where(TOXIC[:, None], TOKENS[::-1], TOKENS))),
    "search": (se.RankingEvaluator(k=2), (TOKENS, RANDOM.random((ROWS, 4)))),
    "money": (Money(), (TOXIC, sigmoid(LOGITS), RANDOM.random(ROWS))),
}
NAMES = pytest.mark.parametrize("names", [list(HEADS)[:4], list(HEADS)], ids=["buffered", "all"])


def collection_of(names):
    return se.Collection({name: HEADS[name][0] for name in names})


def batch_of(names, rows=slice(None)):
    return {name: tuple(column[rows] for column in HEADS[name][1]) for name in names}


def assert_members_are_as_if_alone(report, names, rows):
    expected = {"count": len(np.arange(ROWS)[rows])}
    for name, arguments in batch_of(names, rows).items():
        alone = filled(HEADS[name][0].fresh(), *arguments).compute()
        expected |= {f"{name}/{key}": value for key, value in alone.items()}
    assert report.keys() - {"skipped"} == expected.keys()
    assert_close(report, expected, 1e-9)


@NAMES
def test_members_are_as_if_alone_in_any_batches_and_shards(names):
    shards = [collection_of(names), collection_of(names[::-1])]
    for number, rows in enumerate(np.split(RANDOM.permutation(ROWS), [0, 1, 50, 57, 150])):
        shards[number % 2].update(batch_of(names, rows))
    total = se.from_bytes(shards[0].to_bytes()) + pickle.loads(pickle.dumps(shards[1]))
    assert_members_are_as_if_alone(total.compute(), names, slice(None))
    assert total.compute().bounds["toxic/roc_auc"] == total.member("toxic").compute().bounds["roc_auc"]


@NAMES
def test_members_are_as_if_alone_in_each_slice_of_each_window(names):
    windows, time = se.Windowed(se.Sliced(collection_of(names)), size=120, keep=None), np.arange(ROWS)
    for rows in np.split(time, 3):
        windows.update(batch_of(names, rows), by={"odd": rows % 2}, time=rows)
    history = se.from_bytes(windows.to_bytes()).history()
    assert len(history) == 2
    for start, _, result in history:
        for (_, odd), report in result.items():
            assert_members_are_as_if_alone(
                report, names, (time % 2 == odd) & (time // 120 * 120 == start.timestamp())
            )


@NAMES
def test_members_get_the_intervals_that_they_would_have_alone(names):
    unit = np.arange(ROWS) // 2  # With units, a row is in the same jackknife group either way.
    resampled = filled(se.Resampled(collection_of(names), 8), batch_of(names), unit=unit)
    intervals = se.from_bytes(resampled.to_bytes()).compute().intervals
    for name, arguments in batch_of(names).items():
        for key, interval in (
            filled(se.Resampled(HEADS[name][0], 8), *arguments, unit=unit).compute().intervals.items()
        ):
            assert intervals[f"{name}/{key}"] == pytest.approx(interval, rel=1e-6, nan_ok=True), (name, key)


def test_a_member_with_a_very_rare_class_gets_only_the_intervals_that_are_exact():
    labels, template = np.arange(ROWS) < 3, se.BinaryEvaluator()
    batch = {"rare": (labels, sigmoid(LOGITS)), "common": (TOXIC, sigmoid(LOGITS))}
    report = filled(se.Resampled(se.Collection(dict.fromkeys(batch, template))), batch).compute()
    alone = filled(se.Resampled(template), *batch["rare"]).compute()
    assert report.intervals["rare/recall"] == alone.intervals["recall"]
    assert math.isnan(report.intervals["rare/log_loss"][0])
    assert report.intervals["common/log_loss"][0] < report["common/log_loss"]


def test_a_batch_may_have_weights_though_an_earlier_one_had_none():
    collection = se.Collection({"judge": se.Mean()})
    collection.update({"judge": [1, 1]})
    collection.update({"judge": {"values": 0, "sample_weight": 6}})
    assert collection.compute()["judge/mean"] == 0.25


def test_a_comparison_skips_a_row_for_every_model_but_only_in_that_member():
    compared = se.Compared(collection_of(["intent", "seconds"]), ["old", "new"])
    (truth, guesses), (seconds,) = HEADS["intent"][1], HEADS["seconds"][1]
    compared.update(
        {
            "intent": (truth, {"old": guesses, "new": truth}),
            "seconds": {"values": {"old": seconds, "new": 2 * seconds}},
        }
    )
    result, answered = compared.compute(), sum(guess is not None for guess in guesses)
    assert [(report["intent/count"], report["seconds/count"]) for report in result.values()] == [
        (answered, ROWS)
    ] * 2
    assert (result.difference().key, result.difference().verdict) == ("intent/accuracy", "better")
    assert result.difference("seconds/mean").verdict == "worse"
    assert f"old lacks {ROWS - answered}" in str(result)


def test_findings_name_the_member_and_follow_its_direction():
    random, region = np.random.default_rng(1), np.arange(3000) % 3
    labels, seconds = random.integers(2, size=3000), random.random(3000) + (region == 2)
    sliced = se.Sliced(
        se.Resampled(se.Collection({"intent": se.ConfusionMatrix(), "seconds": se.Mean(False)}))
    )
    guesses = np.where(random.random(3000) < np.where(region == 1, 0.4, 0.1), 1 - labels, labels)
    sliced.update({"intent": (labels, guesses), "seconds": seconds}, by={"region": region})
    assert [(finding.key, finding.value) for finding in se.weak_slices(sliced)] == [("intent/accuracy", 1)]
    assert [finding.value for finding in se.weak_slices(sliced, key="seconds/mean")] == [2]
    assert [*map(se.higher_is_better, ["eval_toxic/log_loss", "neg_toxic/log_loss"])] == [False, True]


def test_the_items_of_a_query_stay_in_one_jackknife_group():
    items = {"y_true": TOXIC, "y_score": LOGITS, "query_id": np.arange(ROWS) // 4}
    report = filled(
        se.Resampled(se.Collection({"search": se.RankingEvaluator()})), {"search": items}
    ).compute()
    alone = filled(se.Resampled(se.RankingEvaluator()), **items).compute()
    assert report.intervals["search/ndcg"] == pytest.approx(alone.intervals["ndcg"])


def test_windows_refuse_a_third_label_of_one_member_since_their_panes_could_not_merge():
    template = se.Collection(dict.fromkeys("ab", se.BinaryEvaluator(pos_label="yes")))
    windows = filled(
        se.Windowed(template, size=20, step=10, keep=None), {"a": ("no", 0.1), "b": ("ham", 0.1)}, time=0
    )
    for accumulator in (windows, se.from_bytes(windows.to_bytes())):
        with pytest.raises(se.InputError, match=r"ham.*eggs"):
            accumulator.update({"a": ("no", 0.1), "b": ("eggs", 0.1)}, time=10)


@pytest.mark.parametrize(
    ("toxic", "message"),
    [
        ({"toxic": (["no", "yes"], [0.1, 2.5])}, r"For 'toxic': y_score\[1\] is 2.5"),
        ({"toxic": (["no", "maybe"], [0.1, 0.2])}, r"For 'toxic': y_true\[1\] is 'maybe', a third label"),
        ({"toxic": (["no"], [0.1])}, "'intent' has 2 rows, but 'toxic' has 1"),
        ({"toxic": [["no", "yes"], [0.1, 0.2]]}, "Pass y_true and y_score in a tuple"),
        ({"toxic": {"y_true": "no", "y_pred": 0.1}}, "'toxic' takes y_true, y_score and sample_weight"),
        ({"toxic": (pd.Series(["no", "yes"], [8, 7]), [0.1, 0.2])}, "the same index in different orders"),
        ({"toxik": ()}, "has 'toxik', which the Collection lacks"),
        ({}, "lacks 'toxic'"),
    ],
)
def test_a_batch_that_one_member_refuses_changes_none(toxic, message):
    collection = filled(collection_of(["intent", "toxic"]), batch_of(["intent", "toxic"]))
    before = collection.to_bytes()
    with pytest.raises(se.InputError, match=message):
        collection.update({"intent": (pd.Series(["ask", "pay"], [7, 8]), ["ask", "ask"]), **toxic})
    assert collection.to_bytes() == before


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({}, "Pass a dict"),
        ({"a/b": se.Mean()}, "without / or"),
        ({"delta_a": se.Mean()}, "begins with none of"),
        ({"a": se.Mean}, "Pass an evaluator"),
        ({"a": se.Sliced(se.Mean())}, "Put the Sliced around the whole Collection"),
        ({"a": se.Collection({"b": se.Mean()})}, "List all the members in one"),
    ],
)
def test_members_that_cannot_work_are_refused(members, message):
    with pytest.raises(se.InputError, match=message):
        se.Collection(members)


def test_collections_merge_only_if_their_members_would():
    ours = filled(se.Collection({"a": se.BinaryEvaluator()}), {"a": (TOXIC, sigmoid(LOGITS))})
    theirs = filled(se.Collection({"a": se.BinaryEvaluator(adaptive=False)}), {"a": (1, 0.5)})
    assert (ours + theirs).compute()["a/count"] == ROWS + 1
    for other in ({"a": se.BinaryEvaluator(threshold=0.3)}, {"b": se.BinaryEvaluator()}):
        with pytest.raises(se.MergeError, match=r"members\.a"):
            ours.merge(se.Collection(other))
