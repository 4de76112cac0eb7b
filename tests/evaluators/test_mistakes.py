"""The most confident errors."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import streameval as se
from streameval import files
from tests.checks import more_examples

IDS = st.integers(0, 30) | st.sampled_from(["a", "b", "7"])


def in_any_shards(data, template, rows):
    shards = [template.fresh() for _ in range(3)]
    rows = data.draw(st.permutations(rows))
    while rows:
        batch, rows = rows[: (size := data.draw(st.integers(1, 9)))], rows[size:]
        labels, scores, weights, ids = zip(*batch, strict=True)
        data.draw(st.sampled_from(shards)).update(labels, scores, weights, ids=np.array(ids, object))
    return se.merge(se.from_bytes(shard.to_bytes()) for shard in shards).compute()


def surest(found, sign):
    return sorted(
        {*found}, key=lambda mistake: (-sign * mistake[3], isinstance(mistake[0], str), *mistake[:3])
    )[:3]


@more_examples(10)
@given(data=st.data(), labels=st.sampled_from([(0, 1), ("ham", "spam")]))
def test_two_classes_under_any_split(data, labels):
    row = st.tuples(st.sampled_from(labels), st.integers(-4, 4), st.integers(0, 2), IDS)
    rows = data.draw(st.lists(row, max_size=40))
    template = se.Mistakes(3, score_type="logit", pos_label=labels[1] if labels[0] else None)
    result = in_any_shards(data, template, rows)
    alarms = [(id, y, labels[1], s) for y, s, w, id in rows if w and y == labels[0] and s >= 0]
    misses = [(id, y, s) for y, s, w, id in rows if w and y == labels[1] and s < 0]
    negative = labels[0] if labels[0] == 0 or any(row[0] == labels[0] for row in rows) else None
    assert result["false_positives"] == surest(alarms, 1)
    assert result["false_negatives"] == surest([(id, y, negative, s) for id, y, s in misses], -1)
    assert result.to_dict()["errors"] == sum(w for y, s, w, _ in rows if (y == labels[1]) != (s >= 0))


@more_examples(10)
@given(data=st.data())
def test_many_classes_under_any_split(data):
    scores = st.sampled_from([[0.5, 0.25, 0.25], [0.8, 0.2, 0], [0.4, 0.4, 0.2]]).flatmap(st.permutations)
    rows = data.draw(st.lists(st.tuples(st.sampled_from("xyz"), scores, st.integers(0, 2), IDS), max_size=40))
    wrong = [(id, y, guess, max(s)) for y, s, w, id in rows if w and (guess := "xyz"[np.argmax(s)]) != y]
    expected = {label: surest([mistake for mistake in wrong if mistake[1] == label], 1) for label in "xyz"}
    assert in_any_shards(data, se.Mistakes(3, classes=[*"xyz"]), rows) == expected


def test_saturated_logits_keep_their_order_and_show_as_probabilities():
    logits = [[0, 50, 0], [0, 0, 90], [0, 1, 0], [9, 0, 0], [np.nan] * 3]
    result = se.Mistakes(classes=3, score_type="logit", ignore_label=-100).step(
        [0] * 4 + [-100], logits, ids=range(5)
    )
    assert [mistake[:3] for mistake in result[0]] == [(1, 0, 2), (0, 0, 1), (2, 0, 1)]
    assert result[0][2].score == pytest.approx(softmax(logits[2])[1])


def test_it_nests_reads_files_and_shows_itself():
    rows = pd.DataFrame(
        {"label": [0, 1, 0], "score": [0.9, 0.1, 0.7], "n": ["<a>", "b", "c\n"], "g": [*"xxy"]}
    )
    windows = se.Windowed(se.Sliced(se.Mistakes(1)), 10, None)
    sliced = files.evaluate(rows.assign(t=5), windows, ids="n", by="g", time="t").window(10).compute()
    assert sliced["g", "y"]["false_positives"] == [("c", 0, 1, 0.7)]
    assert sliced.to_dict()["g/x/errors"] == 2
    assert "errors" in str(sliced)
    whole = sliced.overall
    assert whole.to_frame().to_dict("records") == json.loads(whole.to_json())
    assert (whole.to_frame().id.tolist(), str(whole).split()[:3]) == (["<a>", "b"], ["3", "of", "3"])
    assert "&lt;a&gt;" in whole._repr_html_()


@pytest.mark.parametrize(
    ("ids", "score"), [(None, 0.5), ([1], 0.5), ([[1, 2]] * 2, 0.5), ([1, 2], 7)], ids=str
)
def test_a_refused_batch_changes_nothing(ids, score):
    mistakes = se.Mistakes()
    with pytest.raises(se.InputError, match=r"ids|y_score"):
        mistakes.update([0, 0], [0.9, score], ids=ids)
    assert mistakes.to_bytes() == se.Mistakes().to_bytes()


def test_it_has_no_intervals():
    with pytest.raises(se.InputError, match="no metric to test"):
        se.Resampled(se.Mistakes())
