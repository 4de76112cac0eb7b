"""`EntityEvaluator` scores whole entities. `test_entities_with_seqeval.py` checks it on random tags."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streameval as se
from tests.checks import assert_close, filled
from tests.laws.entity_cases import TAGS, entity_metrics

TRUE = [["B-LOC", "I-LOC", "O", "B-PER"], ["O"], [], ["B-PER", "I-PER"]]
PREDICTED = [["B-LOC", "O", "O", "B-PER"], ["B-LOC"], [], ["B-PER", "I-PER"]]


def report_of(*batch, **settings):
    return filled(se.EntityEvaluator(**settings), *batch).compute()


def tagged(count, random, error_rate=0.5):
    """Tag numbers of sentences with four people, whom the model gets all right or all wrong."""
    true = np.tile([1, 2, 0], (count, 4))
    return true, np.where(random.random((count, 1)) < error_rate, true % 2, true)


@pytest.mark.parametrize(
    ("true", "predicted", "scheme", "f1"),
    [
        ("B-LOC I-LOC O B-PER", "I-LOC I-LOC O B-PER", None, 1),
        ("B-LOC I-LOC O B-PER", "I-LOC I-LOC O B-PER", "IOB2", 2 / 3),
        ("B-from-city O B-to-city", "B-to-city O B-to-city", None, 0.5),
        ("B-from-city O B-to-city", "B-to-city O B-to-city", "IOB2", 0.5),
        ("B-PER L-PER U-PER", "B-PER E-PER S-PER", None, 1),
        ("B I O B", "B I O O", None, 2 / 3),
    ],
)
def test_tags_that_other_libraries_misread_give_the_right_f1(true, predicted, scheme, f1):
    assert report_of([true.split()], [predicted.split()], scheme=scheme)["f1_micro"] == f1
    assert report_of(true.split(), predicted.split(), scheme=scheme)["f1_micro"] == f1


def test_the_report_counts_sentences_tokens_and_entities():
    evaluator = filled(se.EntityEvaluator(), TRUE, PREDICTED)
    counts = {"count": 4, "tokens": 7, "entities": 3, "predicted_entities": 4}
    rates = {"precision_micro": 2 / 4, "recall_micro": 2 / 3, "f1_macro": 1 / 2, "sentence_accuracy": 2 / 4}
    assert_close(evaluator.compute(), counts | rates | {"accuracy": 5 / 7})
    assert list(evaluator.per_class()) == ["LOC", "PER"]
    assert_close(evaluator.per_class()["LOC"], {"support": 1, "tp": 0, "fp": 2, "fn": 1, "f1": 0})


def test_an_entity_ends_with_its_sentence():
    assert report_of([["B-PER"], ["I-PER"]], [["B-PER"], ["O"]])["recall_micro"] == 0.5


@pytest.mark.parametrize(
    "container",
    [
        lambda lists: tuple(map(tuple, lists)),
        lambda lists: [np.array(tags, str) for tags in lists],
        pd.Series,
        pl.Series,
        pa.array,
        lambda lists: pa.array([["X"], *lists], pa.large_list(pa.string()))[1:],
        lambda lists: pa.chunked_array([lists[:1], lists[1:]]),
        lambda lists: pa.array(lists).to_pandas(),
        lambda lists: pa.array(lists).to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_every_container_of_lists_gives_the_same_report(container):
    assert report_of(container(TRUE), container(PREDICTED)) == report_of(TRUE, PREDICTED)


@pytest.mark.parametrize("classes", [TAGS, dict(enumerate(TAGS)), {str(n): TAGS[n] for n in (4, 3, 2, 1, 0)}])
def test_padding_and_later_pieces_of_words_are_left_out_whatever_is_predicted_for_them(classes):
    true, predicted = [[-100, 1, -100, 2, 0, -100]], [[3, 1, 0, 2, 3, -100]]
    expected = report_of([["B-PER", "I-PER", "O"]], [["B-PER", "I-PER", "B-LOC"]])
    for container in (list, np.array):
        assert report_of(container(true), container(predicted), classes=classes) == expected


def test_a_sentence_without_a_prediction_is_skipped_or_wrong_as_asked():
    predicted = [None, *PREDICTED[1:]]
    skipping = report_of(TRUE, predicted, missing="skip")
    assert_close(skipping, report_of(TRUE[1:], PREDICTED[1:]) | {"skipped": 1})
    expected = {
        "count": 4,
        "coverage": 3 / 4,
        "recall_micro": 1 / 3,
        "precision_micro": 1 / 2,
        "accuracy": 2 / 7,
    }
    assert_close(report_of(TRUE, predicted, missing="wrong"), expected)
    assert report_of(TRUE, [None] * 4, missing="wrong")["sentence_accuracy"] == 0


def test_a_rate_without_entities_is_nan_with_a_note():
    report = report_of([["B-PER"]], [["O"]])
    assert math.isnan(report["precision_micro"])
    assert report["f1_micro"] == 0
    assert report.notes[0] == "precision_micro is nan because there are no predicted entities."


@pytest.mark.parametrize(
    ("settings", "true", "predicted", "message"),
    [
        ({}, [["O"], ["O", "O"]], [["O"], ["O"]], r"y_pred\[1\] has 1 tag, for 2 true tags"),
        ({}, [["O"], ["O"]], [["O"]], "y_true has 2 sentences, but y_pred has 1"),
        ({}, [["O"], ["O", "PER"]], [["O"], ["O", "O"]], r"y_true\[1, 1\] is 'PER', which is not a tag"),
        ({}, [["O", "O"]], [["O", None]], r"y_pred\[0, 1\] is None, which is not a tag"),
        ({}, [["O"], None], [["O"], ["O"]], r"y_true\[1\] is None, which is a missing value"),
        ({}, ["B-PER O"], ["B-PER O"], "seems to be several tags"),
        ({}, "B-PER", "B-PER", "where a list belongs"),
        (
            {},
            pd.Series(["B-PER", "I-PER"]),
            pd.Series(["O", "O"]),
            r"y_true\[0\] is 'B-PER', where a list belongs",
        ),
        ({}, [[0, 1]], [[0, 1]], "List the tags by their numbers in classes="),
        ({"scheme": "IOB2"}, [["S-PER"]], [["O"]], "IOB2 has only the prefixes O, B and I"),
        ({"classes": TAGS}, [[0, 1]], [[0, 5]], "not among the 5 classes"),
        ({"classes": TAGS}, [[0, -1]], [[0, 0]], "pad with -100"),
        ({"classes": TAGS}, [[0, 1]], [[0, -100]], "is padding, but the token has a true tag"),
        ({"classes": TAGS}, np.zeros((1, 2)), np.zeros((1, 2, 5)), "pass their argmax"),
        ({"classes": TAGS}, [[0]], [[[0.1, 0.9]]], "pass their argmax"),
        ({"classes": ["LABEL_0", "LABEL_1"]}, [], [], "classes lists 'LABEL_0', which is not a tag"),
        ({"classes": {1: "O", 2: "B-PER"}}, [], [], "a dict from 0 up"),
        ({"scheme": "BIO"}, [], [], '"IOB2"'),
    ],
)
def test_bad_input_is_refused_with_its_place_and_a_remedy(settings, true, predicted, message):
    with pytest.raises(se.InputError, match=message):
        report_of(true, predicted, **settings)


def test_memory_does_not_grow_with_the_sentences():
    evaluator = filled(se.EntityEvaluator(), TRUE, PREDICTED)
    assert filled(evaluator.copy(), TRUE * 5000, PREDICTED * 5000).nbytes == evaluator.nbytes


def test_each_slice_of_each_window_has_its_own_sentences():
    random = np.random.default_rng(0)
    true, predicted = np.array(TAGS)[random.integers(5, size=(2, 60, 6))]
    source, time, weights = random.integers(2, size=60), np.arange(60), random.random(60)
    windows = se.Windowed(se.Sliced(se.EntityEvaluator()), size=30, keep=None)
    windows.update(true, predicted, weights, by={"source": source}, time=time)
    for start, _, result in se.from_bytes(windows.to_bytes()).history():
        for (_, value), report in result.items():
            rows = (source == value) & (time // 30 * 30 == start.timestamp())
            assert_close(report, entity_metrics(zip(true[rows], predicted[rows], weights[rows], strict=True)))


def test_intervals_cover_the_truth_though_the_tokens_of_a_sentence_err_together():
    random, template, covered = (
        np.random.default_rng(0),
        se.Resampled(se.EntityEvaluator(classes=TAGS), 16),
        [],
    )
    for _ in range(60):
        intervals = filled(template.fresh(), *tagged(200, random)).compute().intervals
        truths = {"f1_micro": 1 / 2, "accuracy": 5 / 6}
        covered.append([intervals[key][0] < truth < intervals[key][1] for key, truth in truths.items()])
    assert np.mean(covered, axis=0).min() > 0.85  # Taking tokens as independent would cover about 0.6.


def test_a_macro_average_has_no_interval_if_a_type_is_very_rare():
    resampled = filled(se.Resampled(se.EntityEvaluator(classes=TAGS)), *tagged(200, np.random.default_rng(0)))
    report = filled(resampled, [["B-LOC"]] * 3, [["B-LOC"]] * 3).compute()
    assert math.isnan(report.intervals["f1_macro"][0])
    assert report.intervals["f1_micro"][0] < report["f1_micro"]


def test_a_comparison_and_findings_are_about_entity_f1():
    random = np.random.default_rng(0)
    (true, old), (_, new) = tagged(600, random), tagged(600, random, error_rate=0.1)
    template = se.EntityEvaluator(classes=TAGS)
    difference = (
        filled(se.Compared(template, ["old", "new"]), true, {"old": old, "new": new}).compute().difference()
    )
    assert (difference.key, difference.verdict) == ("f1_micro", "better")

    source = np.arange(600) % 3
    sliced = se.Sliced(se.Resampled(template))
    sliced.update(true, np.where(source[:, None] == 1, old, new), by={"source": source})
    assert [(finding.key, finding.value) for finding in se.weak_slices(sliced)] == [("f1_micro", 1)]

    daily = se.Windowed(se.Resampled(template), size=200, keep=None)
    daily.update(true, np.concatenate([new[:400], old[400:]]), time=np.arange(600))
    assert [finding.key for finding in se.changes(daily, reference=200)] == ["f1_micro"]


def test_a_tagger_may_have_hundreds_of_types():
    true = [[f"B-slot{number}", "O"] for number in range(300)]
    assert report_of(true, true[:100] + [["O", "O"]] * 200)["recall_macro"] == pytest.approx(1 / 3)


def test_a_subclass_with_its_own_update_is_sliced_by_sentence():
    class Uppercased(se.EntityEvaluator):
        def update(self, y_true, y_pred):
            super().update(y_true, [[tag.upper() for tag in tags] for tags in y_pred])

    predicted = [[tag.lower() for tag in tags] for tags in PREDICTED]
    sliced = filled(se.Sliced(Uppercased()), TRUE, predicted, by={"part": [0, 0, 1, 1]})
    assert sliced.compute()["part", 0] == report_of(TRUE[:2], PREDICTED[:2])
