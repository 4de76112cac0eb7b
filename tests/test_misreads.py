"""Batches that can be read in two ways. Each gets the right value, a warning or a refusal."""

import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streameval as se
from tests.brute_force import budget_metrics
from tests.checks import filled

SCORES = [0.1, 0.9], [0.9, 0.1]


@pytest.mark.parametrize(
    "names",
    [
        *[(1, 0), ("1", "0"), (True, False), ("p1", "p0"), ("yes", "no"), ("prob_1", "prob_0")],
        *[("Positive", "Negative"), ("p_pos", "p_neg")],
    ],
    ids=str,
)
@pytest.mark.parametrize("template", [se.BinaryEvaluator(), se.LogLoss(), se.MulticlassEvaluator(2)])
def test_columns_named_against_their_order_are_refused(template, names):
    frame = pd.DataFrame(dict(zip(names, SCORES, strict=True)))
    for own in (frame, pl.from_pandas(frame.rename(columns=str)), pa.table(frame.rename(columns=str))):
        with pytest.raises(se.InputError, match="Select the columns in that order"):
            template.fresh().update([0, 1], own)
    assert template.fresh().step([0, 1], frame.iloc[:, ::-1])["log_loss"] == pytest.approx(-np.log(0.9))


def test_columns_of_labels_and_of_scores_must_agree():
    truth = pd.DataFrame({"is_a": [1, 0], "is_b": [0, 1]})
    scores = pd.DataFrame({"b_prob": SCORES[0], "a_prob": SCORES[1]})
    for template in (se.MultilabelEvaluator(2), se.RankingEvaluator(), se.BinaryEvaluator()):
        with pytest.raises(se.InputError, match="those of y_true"):
            template.update(truth, scores)


def test_tables_that_each_lack_another_column_are_refused():
    truth, scores = pd.DataFrame({"a": [1], "b": [0]}), pd.DataFrame({"b": [0.1], "c": [0.9]})
    for template in (se.MultilabelEvaluator(2), se.RankingEvaluator(), se.BinaryEvaluator()):
        with pytest.raises(se.InputError, match="Select the same columns of both"):
            template.update(truth, scores)
    assert se.RankingEvaluator().step(truth, scores.set_axis(["p", "q"], axis=1))["mrr"] == 0.5


def test_the_columns_of_a_mask_must_agree_with_those_of_the_scores():
    scores, seen = pd.DataFrame({"a": [0.1], "b": [0.9]}), pd.DataFrame({"b": [True], "a": [False]})
    with pytest.raises(se.InputError, match=r"exclude has the columns .* those of y_score"):
        se.RankingEvaluator().update([[1, 0]], scores, exclude=seen)
    assert se.RankingEvaluator().step([[1, 0]], scores, exclude=seen[["a", "b"]])["mrr"] == 1


@pytest.mark.parametrize(
    ("positive", "labels", "matrix"),
    [(1, [0, 0], [[2, 0], [0, 0]]), (1, [1, 1], [[0, 0], [0, 2]]), ("spam", ["ham"], [[1, 0], [0, 0]])],
)
def test_a_matrix_with_a_positive_label_has_two_classes(positive, labels, matrix):
    found = filled(se.ConfusionMatrix(pos_label=positive), labels, labels).confusion_matrix()
    assert np.asarray(found).tolist() == matrix


@pytest.mark.parametrize("times", [[20250303, 20250304], 20250303, np.array([20250303, 20250304], object)])
def test_dates_as_numbers_are_refused_and_floats_are_seconds(times):
    windowed = se.Windowed(se.LogLoss(), "1d", None)
    with pytest.raises(se.InputError, match="YYYYMMDD"):
        windowed.update([0, 1], [0.2, 0.7], time=times)
    windowed.update([0, 1], [0.2, 0.7], time=np.array(times, float))
    windowed.update([0, 1], [0.2, 0.7], time=[20250331, 20250332])
    assert [(start.year, report["count"]) for start, _, report in windowed.history()] == [(1970, 4)]


def test_a_prediction_that_comes_again_after_its_ttl_gets_a_note():
    joiner = se.LabelJoiner(se.BinaryEvaluator(), ttl=10, default_label=0)
    joiner.add_predictions(["a"], [0.9], time=0)
    joiner.add_labels(["a"], [1], time=1)
    joiner.add_predictions(["b"], [0.1], time=100)
    assert not any("replay" in note for note in joiner.compute().notes)
    joiner.add_predictions(["a"], [0.9], time=0)
    assert any("replay" in note for note in se.from_bytes(joiner.to_bytes()).compute().notes)


@pytest.mark.parametrize("values", [["Germany", "GERMANY"], ["a b", "a  b "], [1, "1"]])
def test_slices_that_look_alike_stay_apart_with_a_note(values):
    sliced = se.Sliced(se.LogLoss())
    sliced.update([0, 1], [0.2, 0.7], by={"country": values})
    assert len(report := sliced.compute()) == 2
    assert "look alike" in str(report)


def test_uuids_are_ids():
    ids = [uuid.UUID(int=1), uuid.UUID(int=2)]
    ranking = se.RankingEvaluator()
    ranking.update([1, 0, 1, 0], [0.9, 0.1, 0.1, 0.9], query_id=[ids[0], ids[0], ids[1], ids[1]])
    ranking.update_lists([[ids[0]]], [ids])
    joiner = se.LabelJoiner(se.BinaryEvaluator(), ttl=10)
    joiner.add_predictions(ids, [0.1, 0.9], time=0)
    joiner.add_labels([*map(str, ids)], [0, 1], time=0)
    assert (ranking.compute()["mrr"], joiner.compute()["joined"]) == (pytest.approx(2.5 / 3), 2)


@pytest.mark.parametrize("share", [0.1, 0.25, 0.5])
def test_lifts_bound_holds_with_weights_of_any_size(share):
    random = np.random.default_rng(0)
    sample = np.arange(500).repeat(random.integers(3, 9, 500))
    labels, scores = random.integers(2, size=len(sample)), random.integers(9, size=len(sample)) / 9
    weights, starts = random.choice([1e17, 1, 1e-17], len(sample)), sample.searchsorted(np.arange(500))
    labels[starts], labels[starts + 1] = 0, 1
    sliced = se.Sliced(se.BinaryEvaluator(at_top=share, max_bins=4))
    key = f"lift_at_top_{share}".replace(".", "_")
    for (_, number), report in sliced.step(labels, scores, weights, by={"sample": sample}).items():
        rows = zip(*(column[sample == number].tolist() for column in (labels, scores, weights)), strict=True)
        low, high = report.bounds[key]
        assert low - 1e-9 <= budget_metrics([*rows], 0.5, share)[key] <= high + 1e-9
