"""Which prediction and which label count, in any order, and when they settle."""

import pickle
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import streameval as se
from tests.checks import assert_close
from tests.monitoring.store.traffic import DAY, START, assert_holds, label, predict, traffic


@pytest.mark.parametrize("way", ["shuffled", "repeated", "early", "corrected", "lagging", "backfilled"])
def test_labels_that_come_in_any_way_give_one_settled_result(create, way):
    monitor, rows = create(default_label=0), traffic(days=8)
    frauds, days = rows[rows.y == 1], [day for _, day in rows.groupby(rows.ts // DAY)]
    if way == "shuffled":
        predict(monitor, rows.sample(frac=1, random_state=0))
        label(monitor, frauds.sample(frac=1, random_state=1))
    elif way == "early":
        label(monitor, frauds)
        monitor.settle()
        predict(monitor, rows)
    elif way == "corrected":
        predict(monitor, rows)
        label(monitor, rows)
        label(monitor, rows.assign(y=1 - rows.y, lts=rows.lts - 1))
    elif way == "lagging":
        for day in days:
            predict(monitor, day)
            assert monitor.settle()["rows"] == 0
        assert monitor.status()["waiting_for"] == "labels"
        for _, day in frauds.groupby(frauds.lts // DAY):
            label(monitor, day)
            monitor.settle()
    else:
        for day in days[4:] + days[:4] if way == "backfilled" else days:
            for _ in range(1 + (way == "repeated")):
                predict(monitor, day)
                label(monitor, day[day.y == 1])
            monitor.settle()
    monitor.settle(until=START + 9 * DAY)
    assert_holds(monitor, rows, provisional=False)
    status = monitor.status()
    assert (status["joined"], status["late"], status["unmatched"], status["early"]) == (3000, 0, 0, 0)


def test_settling_waits_for_both_streams_and_drops_nothing(create):
    monitor, rows = create(), traffic()
    assert predict(monitor, rows[20:]) == {"added": 2980, "duplicates": 0, "late": 0, "skipped": 0}
    assert predict(monitor, rows[20:25])["duplicates"] == 5
    label(monitor, rows[30:2500])
    monitor.add_labels(["nobody's", rows.id[20]], [1, 1], time=[START, START + 3 * DAY])
    cutoff = (min(rows.ts.max(), rows.lts[:2500].max()) - DAY) // 21_600 * 21_600
    expected = {"panes": (cutoff - START) // 21_600, "rows": sum(rows.ts[20:] < cutoff), "unmatched": 1}
    assert monitor.settle() == expected
    status = pickle.loads(pickle.dumps(monitor)).status()
    tallies = {"joined": 2470, "expired": 10, "pending": 500, "overdue": 1, "unmatched": 1, "late": 0}
    assert status.items() >= (tallies | {"settled_until": datetime.fromtimestamp(cutoff, UTC)}).items()
    assert ("1 labels are dated more" in str(status), '"overdue": 1' in status.to_json()) == (True, True)
    assert_holds(monitor, rows[30:2500])
    assert_holds(monitor, rows[30:].query("ts < @cutoff"), provisional=False)

    predict(monitor, rows)  # Twenty of these, and ten labels, are for a pane that has settled.
    label(monitor, rows)
    assert_holds(monitor, rows)
    assert monitor.status().items() >= {"joined": 3000, "expired": 0, "pending": 0}.items()


@pytest.mark.parametrize(("slowest", "days_provisional"), [(1, 3), (9, 9), (30, 30)])
def test_without_ttl_a_pane_waits_for_nearly_all_labels_and_three_days(create, slowest, days_provisional):
    monitor, rows = create(ttl=None, step="1d"), traffic(4000, days=50)
    rows["lts"] = rows.ts + np.random.default_rng(0).integers(0, slowest * DAY, len(rows))
    for day in (10, 50):
        predict(monitor, rows[rows.ts < START + day * DAY])
        label(monitor, rows[rows.lts < START + day * DAY])
        monitor.settle()
        status = monitor.status()
        assert (
            status["expired"] <= 0.03 * status["joined"]
        )  # Also while the monitor is younger than the delay.
    assert status["settled_until"].timestamp() == START + (49 - days_provisional) * DAY


def test_an_earlier_prediction_takes_its_row_out_of_a_pane_that_was_read(tmp_path):
    with se.Monitor.create(tmp_path / "m", se.LogLoss(), step=4, default_label=0) as monitor:
        monitor.add_predictions(["first", "last"], [0.5, 0.5], time=[0, 8])
        for time, counts in [(9, [1, 2]), (1, [2, 1])]:
            monitor.add_predictions(["moves"], [0.5], time=time)
            found = [result.overall["count"] for *_, result in monitor.windowed(4).history()]
            assert [count for count in found if count] == counts


def test_open_rows_are_marked_wherever_they_show(create):
    predict(monitor := create(default_label=0), rows := traffic(days=2))
    label(monitor, rows)
    monitor.settle(until=START + DAY)

    def is_marked(result):
        return any("provisional" in note for note in result.overall.notes)

    assert [is_marked(result) for *_, result in monitor.windowed("1d").history()] == [False, True]
    assert [is_marked(monitor.windowed("1d").compute(START + day * DAY)) for day in (1, 2)] == [False, True]
    assert [is_marked(monitor.between(None, None, flag).compute()) for flag in (False, True)] == [False, True]


def is_provisional(accumulator):
    result = accumulator.compute()
    return ["provisional" in note for note in getattr(result, "overall", result).notes].count(True)


@pytest.mark.parametrize(
    "derive",
    [
        lambda sliced: sliced.copy(),
        lambda sliced: sliced.overall,
        lambda sliced: sliced.slice("g", "a").copy(),
        lambda sliced: se.from_bytes(sliced.to_bytes()),
        lambda sliced: pickle.loads(pickle.dumps(sliced.overall)),
        lambda sliced: sliced.fresh().merge(sliced),
        lambda sliced: sliced + sliced,
    ],
    ids=["copy", "overall", "slice", "saved", "pickled", "merged into", "merged twice"],
)
@pytest.mark.parametrize("template", [se.BinaryEvaluator(), se.Resampled(se.BinaryEvaluator())], ids=repr)
def test_the_provisional_note_follows_the_rows(create, template, derive):
    predict(monitor := create(template, default_label=0), traffic(60, days=2))
    monitor.settle(until=START + DAY)
    assert is_provisional(derive(monitor.between(None, None))) == 1
    assert is_provisional(derive(monitor.between(None, START + DAY))) == 0


def test_a_saved_history_knows_which_windows_are_provisional(create):
    predict(monitor := create(default_label=0), traffic(60, days=2))
    monitor.settle(until=START + DAY)
    windowed = se.from_bytes(monitor.windowed("1d").copy().to_bytes())
    assert [is_provisional(windowed.window(START + day * DAY).overall) for day in (1, 2)] == [0, 1]
    assert [is_provisional(windowed.between(None, START + day * DAY)) for day in (1, 2)] == [0, 1]
    assert ["provisional" in str(result["g", "a"]) for *_, result in windowed.history()] == [False, True]
    (emptied := windowed.between(None, None)).reset()
    assert not is_provisional(emptied)


@pytest.mark.parametrize(
    "stream", ["prediction", "label", "undated label", "prediction and label", "whole row"]
)
def test_a_stray_timestamp_settles_and_evicts_nothing_though_labels_lag(create, stream):
    monitor, rows, stray = create(default_label=0, keep="5d"), traffic(), START + 40_000 * DAY
    predict(monitor, rows)
    label(monitor, rows[rows.lts < START + 3 * DAY])
    monitor.settle()
    before = (
        monitor.status()["settled_until"],
        monitor.between(None, START + 9 * DAY, False).compute().overall,
    )
    if stream not in ("label", "whole row"):
        monitor.add_predictions("x", 0.5, time=stray, by={"g": "a"})
    if "label" in stream:
        monitor.add_labels("x", 1, time=None if "undated" in stream else stray)
    if stream == "whole row":
        (panes := monitor.template).update(1, 0.5, time=stray, by={"g": "a"})
        monitor.add(panes)
    assert monitor.settle()["rows"] == 0
    assert (
        monitor.status()["settled_until"],
        monitor.between(None, START + 9 * DAY, False).compute().overall,
    ) == before


def test_undated_labels_take_their_predictions_times(create):
    monitor, rows = create(), traffic()
    monitor.add_labels([*rows.id, "nobody's"], [*rows.y, 0])
    assert monitor.settle()["unmatched"] == 0
    predict(monitor, rows[:1000])
    assert monitor.settle()["rows"] > 0
    monitor.add_labels(
        rows.id[999:1001], rows.y[999:1001], time=pd.to_datetime([None, "2025-01-03"], utc=True)
    )
    predict(monitor, rows[1000:])
    assert monitor.settle()["unmatched"] == 1
    assert_holds(monitor, rows)


def test_ids_and_slice_values_are_compared_as_text(create):
    monitor = create()
    monitor.add_predictions(
        [7, 8, 9, 10], [0.5] * 4, time=0, by={"g": np.array([7, "7", True, "TRUE"], object)}
    )
    monitor.add_labels(["7", "8", "9", "10"], [1] * 4)
    (panes := monitor.template).update(1, 0.5, time=0, by={"g": 7})
    monitor.add(panes)
    assert {key: report["count"] for key, report in monitor.between(None, None).compute().items()} == {
        ("g", "7"): 3,
        ("g", "true"): 2,
    }


def test_many_classes_weights_units_and_pairs_go_through(create):
    template, random = se.Resampled(se.MulticlassEvaluator(["x", "y", "z"])), np.random.default_rng(0)
    monitor, expected = create(template, by=["h", "g"], cross=True), se.Sliced(template, cross=True)
    labels, scores, row = random.choice(list("xyz"), 600), random.dirichlet([1] * 3, 600), np.arange(600)
    named = {"sample_weight": row % 3, "unit": row // 4, "by": {"g": np.where(row % 2, "a", None), "h": "b"}}
    monitor.add_predictions(row, scores, time=row * 100, **named)
    monitor.add_labels(row, labels)
    expected.update(labels, scores, **named)
    for _ in ("open", "settled"):
        ours, theirs = (
            sliced.compute()[("g", "h"), (None, "b")] for sliced in (monitor.between(None, None), expected)
        )
        assert_close(ours, theirs, 1e-9)
        assert ours.intervals["accuracy"] == pytest.approx(theirs.intervals["accuracy"])
        monitor.settle(until=DAY)


def test_named_skipped_and_ignored_labels(create):
    template = se.BinaryEvaluator(pos_label="fraud", ignore_label="test", missing="skip")
    monitor = create(template, by=None, default_label="fine")
    assert monitor.add_predictions([1, 2, 3, 4, 5], [0.9, 0.1, 0.95, None, 0.2], time=0)["skipped"] == 1
    assert monitor.add_labels([1, 2, 3], ["fraud", None, "test"])["skipped"] == 1
    report = monitor.between(None, None).compute().overall
    assert (report["count"], report["roc_auc"]) == (3, roc_auc_score([1, 0, 0], [0.9, 0.1, 0.2]))
    with pytest.raises(se.InputError, match=r"y_true\[1\] is 'Fine', a third label"):
        monitor.add_labels([5, 2], ["fraud", "Fine"])
    assert monitor.between(None, None).compute().overall == report


GOOD = {"ids": ["x", "y"], "y_score": [0.1, 0.2], "time": START, "by": {"g": "a"}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_score": [0.1, 7]}, r"y_score\[1\] is 7"),
        ({"y_score": [0.1]}, "y_score has 1 row, for 2 ids"),
        ({"ids": ["x", None]}, r"ids\[1\] is None"),
        ({"ids": ["x", ""]}, r"ids\[1\] is '', which cannot be stored"),
        ({"ids": ["x", "\udc80"]}, r"ids\[1\]"),
        ({"ids": ["x", "y" * 1001]}, r"ids\[1\].*\n.*1,000 characters"),
        ({"time": None}, "so that a replay changes nothing"),
        ({"time": [0, START * 1000]}, r"time\[1\].*\n.*not milliseconds"),
        ({"time": "2025-01-01 12:00"}, "no time zone"),
        ({"by": None}, "by no column, and the monitor has 'g'"),
        ({"by": {"g": ["c", "d"]}}, r"by\['g'\]\[1\] is 'd', one slice more"),
        ({"by": {"g": [0.5, 1.5]}}, "not a slice value"),
        ({"sample_weight": [1, 1e300]}, "sample_weight"),
        ({"unit": [1, 2]}, "Resampled"),
    ],
)
def test_a_bad_batch_is_refused_whole(create, changes, message):
    predict(monitor := create(max_slices=4), traffic(50))
    before = monitor.status()
    with pytest.raises(se.InputError, match=message):
        monitor.add_predictions(**GOOD | changes)
    assert monitor.status() == before
    assert monitor.add_predictions(**GOOD | {"by": {"g": "d"}})["added"] == 2
    assert (
        monitor.add_predictions([], [], time=[], by={"g": []})["added"]
        == monitor.add_labels([], [])["added"]
        == 0
    )


def test_a_monitor_without_intervals_refuses_units_in_its_first_batch(create):
    monitor = create(default_label=0)
    with pytest.raises(se.InputError, match="unit is for intervals"):
        monitor.add_predictions(**GOOD, unit=[1, 2])
    monitor.add_predictions(**GOOD)
    assert monitor.settle(until=START + DAY)["rows"] == 2


@pytest.mark.parametrize(
    ("template", "settings", "message"),
    [
        (None, {"default_label": 2}, "default_label is 2"),
        (None, {"by": {"g": 1}}, "names of columns"),
        (None, {"step": "soon"}, "step is 'soon'"),
        (se.Sliced(se.LogLoss()), {}, "Pass the evaluator inside"),
        (se.RollingAUC(), {}, "does not merge"),
        (se.RankingEvaluator(), {"default_label": 0}, "Rows by id need"),
    ],
)
def test_bad_settings_leave_no_file(create, tmp_path, template, settings, message):
    with pytest.raises(se.InputError, match=message):
        create(template, **settings)
    assert list(tmp_path.iterdir()) == []
