"""`Monitor.rows` gives the rows that sorting them all by their loss would put first."""

import json

import numpy as np
import pytest
from scipy.special import logit, softmax
from sklearn.metrics import log_loss

import streameval as se
from streameval.monitoring.store import joined_rows
from tests.monitoring.store.traffic import DAY, START, label, location_of, predict, traffic
from tests.running import invoke, run_command


@pytest.fixture
def in_file(tmp_path):
    made = []

    def create(template, **settings):
        made.append(se.Monitor.create(tmp_path / f"{len(made)}.db", template, **settings))
        return made[-1]

    yield create
    for monitor in made:
        monitor.close()


def test_the_worst_rows_of_a_slice_and_a_span_are_those_of_a_full_sort(create, monkeypatch):
    monkeypatch.setattr(joined_rows, "_SCORES_PER_CHUNK", 50)
    rows = traffic(1500).replace({"g": {"a": '%_"/\\é', "b": None}})
    rows.loc[::4, "g"] = '%_"/\\É'
    rows["loss"] = -np.log(np.where(rows.y, rows.p, 1 - rows.p))
    predict(monitor := create(), rows)
    predict(monitor, rows.assign(ts=rows.ts + 1, p=1 - rows.y))  # An id's later prediction does not count.
    label(monitor, rows := rows[100:])
    start, end = START + DAY + 1234, START + 4 * DAY + 77
    in_span = rows[(rows.ts >= start) & (rows.ts < end)]
    for by, expected in [
        (None, in_span),
        ({"g": 7}, in_span[in_span.g == "7"]),
        ({"g": None}, in_span[in_span.g.isna()]),
        ({"g": '%_"/\\é'}, in_span[in_span.g == '%_"/\\é']),
    ]:
        found, worst = monitor.rows(start=start, end=end, by=by).to_frame(), expected.nlargest(20, "loss")
        assert (
            found[["id", "label", "score"]].to_numpy().tolist() == worst[["id", "y", "p"]].to_numpy().tolist()
        )
        assert found.loss.tolist() == pytest.approx(worst.loss.tolist())
        assert [time.timestamp() for time in found.time] == worst.ts.tolist()
    assert len(monitor.rows(worst=10**6)) == len(rows)


@pytest.mark.parametrize("score_type", ["probability", "logit"])
def test_the_loss_of_many_classes_is_scikit_learns(in_file, score_type):
    random, classes = np.random.default_rng(0), ["cat", "dog", "emu"]
    logits, labels = random.normal(size=(30, 3)), random.choice(classes, 30)
    probabilities = softmax(logits, axis=1)
    scores = logits if score_type == "logit" else probabilities
    monitor = in_file(se.MulticlassEvaluator(classes[::-1], score_type=score_type))
    monitor.add_predictions(range(30), scores[:, ::-1], time=START)
    monitor.add_labels(range(30), labels)
    losses = [log_loss([y], [p], labels=classes) for y, p in zip(labels, probabilities, strict=True)]
    worst = np.argsort(losses)[::-1][:5]
    assert [row[::2] for row in monitor.rows(worst=5)] == [
        (str(row), labels[row], pytest.approx(losses[row])) for row in worst
    ]


def test_rows_that_do_not_count_are_left_out_and_default_labels_count(in_file):
    template = se.BinaryEvaluator(score_type="logit", pos_label="bad", ignore_label="unsure", missing="skip")
    monitor = in_file(template, default_label="good")
    scores, weights = logit([0.9, 0.2, 0.99, 0.99, np.nan]), [1, 5, 1, 0, 1]
    monitor.add_predictions(list("abcde"), scores, time=START, sample_weight=weights)
    monitor.add_predictions(["b"], [9.0], time=START, model_version="v2")
    monitor.add_labels(["b", "c"], ["bad", "unsure"])
    assert [row[::2] for row in monitor.rows()] == [
        ("a", "good", pytest.approx(-np.log(0.1))),
        ("b", "bad", pytest.approx(-np.log(0.2))),
    ]
    assert [row.score for row in monitor.rows(model_version="v2")] == [9]


def test_with_raw_scores_the_labels_take_turns(in_file):
    monitor = in_file(se.BinaryEvaluator(score_type="raw"))
    monitor.add_predictions(range(6), [500, 600, 700, 510, 610, 710], time=START)
    monitor.add_labels(range(6), [0, 0, 0, 1, 1, 1])
    rows = json.loads(monitor.rows(worst=3).to_json())["rows"]
    assert [(row["score"], row["loss"]) for row in rows] == [(700, None), (510, None), (600, None)]


def test_rows_print_as_text_and_say_which_were_compacted(in_file):
    monitor = in_file(se.BinaryEvaluator(), by=["g"], ttl="1h")
    ids = ["old", "<i>\x1b[2J"]
    monitor.add_predictions(ids, [0.0, 0.0], time=[START, START + 9 * DAY], by={"g": "a=b"})
    monitor.add_labels(ids, [1, 1])
    monitor.compact(before=START + DAY)
    printed = run_command("monitor", "rows", location_of(monitor), "--slice", "g=a=b").splitlines()
    assert printed[1].split() == [r"<i>\x1b[2J", "2025-01-10", "1", "0.000000", "inf", "a=b"]
    assert "compacted" in printed[2]
    assert "<i>" not in monitor.rows()._repr_html_()
    assert monitor.rows(start=START + DAY).notes == []
    assert "country=DE" in invoke("monitor", "rows", location_of(monitor), "--slice", "g", status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": {"h": 1}}, "no slice column 'h'"),
        ({"by": "g"}, "by is 'g'"),
        ({"by": {"g": ["a", "b"]}}, "one value"),
        ({"worst": 0}, "worst is 0"),
        ({"start": START, "end": START - 1}, "before the start"),
    ],
)
def test_bad_arguments_are_refused(in_file, arguments, message):
    with pytest.raises(se.InputError, match=message):
        in_file(se.BinaryEvaluator(), by=["g"]).rows(**arguments)
