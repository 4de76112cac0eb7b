"""Failures that need no metric: stalled feeds, volume, the join and the scores."""

import numpy as np
import pytest

import streameval as se
from tests.monitoring.alerts.days import DAY, START, add_day, add_days, new_monitor, open_kinds, rows_of
from tests.monitoring.store.traffic import location_of
from tests.running import invoke


def test_a_dead_label_feed_fails_the_report(monitor):
    add_days(add_days(monitor, range(10)), range(10, 16), labelled=0)
    printed = invoke(
        "monitor", "report", location_of(monitor), "--reference", "7d", "--fail-on-findings", status=1
    )
    assert "The labels have stalled: the newest is of 2025-01-08 23:5" in printed.stdout
    (finding,) = monitor.changes("1d", "7d")
    assert (finding.kind, finding.observed, finding.expected) == (
        "labels_stalled",
        0,
        pytest.approx(3600, rel=0.05),
    )
    assert monitor.changes("1d", "7d", at=START + 10 * DAY) == []


def test_old_rows_are_stalled_by_the_clock_and_not_in_a_report_on_their_dates(local):
    add_days(local, range(10))
    assert local.changes("1d", "7d") == []
    assert [incident.kind for incident in local.check()] == ["predictions_stalled"]


@pytest.mark.parametrize("has_backlog", [False, True])
def test_a_stall_is_one_incident_that_resolves_after_rows_are_back(local, has_backlog):
    add_day(add_days(local, range(9)), 9, count=100, hours=(0, 4))
    assert open_kinds(local, 10) == []
    assert open_kinds(local, 10.5) == open_kinds(local, 12) == [("predictions_stalled", None)]
    if has_backlog:
        add_day(add_days(local, [10, 11]), 9, count=500, hours=(4, 24))
        add_day(local, 12, count=500, hours=(0, 20))
    add_day(local, 12, count=100, hours=(20, 24))
    assert bool(open_kinds(local, 13)) != has_backlog
    for day in range(13, 16):
        open_kinds(add_days(local, [day]), day + 1)
    assert [bool(incident.resolved) for incident in local.incidents()] == [True]


def test_a_model_that_rests_at_weekends_has_not_stalled(local):
    for day in range(21):
        if day % 7 < 5:
            add_day(local, day, count=200, hours=(9, 17))
        assert day < 7 or open_kinds(local, day + 1.3) == []
    assert open_kinds(local, 23.5) == [("predictions_stalled", None)]


def test_a_feed_that_comes_nightly_or_weekly_may_be_that_far_behind(tmp_path, set_clock):
    with new_monitor(tmp_path / "m.db", step="6h") as monitor:
        for day in range(28):
            set_clock(day + 1.1)
            assert day < 22 or monitor.check("6h", history=False) == []  # This is just before the delivery.
            add_day(monitor, day, count=200, labelled=0)
            for ids, when, _, _, labels in (rows_of(day - back, 200) for back in range(7) if day % 7 == 6):
                monitor.add_labels(ids, labels, time=START + when * DAY)
        set_clock(29.6)
        assert [incident.kind for incident in monitor.check("6h")] == ["predictions_stalled"]


@pytest.mark.parametrize(("count", "words"), [(100, "Far fewer"), (2000, "Far more")])
def test_volume_far_outside_the_usual_range_is_an_incident_until_two_windows_are_usual(local, count, words):
    for day in range(14):
        add_day(local, day, count=350 if day % 7 >= 5 else 600)
    assert open_kinds(local, 14) == []
    assert open_kinds(add_days(local, [14], count=count), 15) == [("volume", None)]
    assert (
        local.incidents()[0].text
        == f"{words} predictions came than usual: {count:,} on 2025-01-13, against 350 to 600."
    )
    assert open_kinds(add_days(local, [15]), 16) == [("volume", None)]
    assert open_kinds(add_days(local, [16]), 17) == []


def test_steady_growth_a_shadow_and_a_canary_are_not_unusual_volume(local):
    for day in range(24):
        add_day(local, day, count=round(100 * 1.1 ** max(day - 7, 0)))
    assert open_kinds(local, 24) == []
    assert open_kinds(add_days(local, [24], count=500, versions=[None, "b", "c"]), 25) == []
    for hour, version in enumerate("bcdefghijklm"):
        add_day(local, 25, count=40, hours=(2 * hour, 2 * hour + 2), versions=[version])
    assert open_kinds(local, 26) == []


def test_a_trickle_of_labels_is_a_stall(local):
    add_days(add_days(local, range(10), delay=0.5), [10, 11], delay=0.5, labelled=0.1)
    assert open_kinds(local, 11) == []
    assert open_kinds(local, 12) == [("labels_stalled", None)]
    assert local.incidents()[0].text.startswith("Far fewer labels came than expected")


def test_slow_labels_are_no_stall(local):
    add_days(add_days(local, range(5), delay=10), range(5, 15), labelled=0)
    assert open_kinds(local, 9) == open_kinds(local, 15) == []


@pytest.mark.parametrize("first_day", [0, 9])
def test_labels_that_meet_no_prediction_are_a_failing_join(monitor, first_day):
    add_days(add_days(monitor, range(first_day)), range(first_day, 11), labelled=0)
    for day in range(first_day, 11):
        ids, when, _, _, labels = rows_of(day)
        monitor.add_labels([f"order-{number}" for number in ids], labels, time=START + when * DAY)
    assert open_kinds(monitor, 11) == [("join", None)]


def test_labels_of_predictions_that_are_never_logged_are_usual_if_the_reference_has_them(local):
    for day in range(11):
        ids, when, _, _, labels = rows_of(day)
        add_days(local, [day]).add_labels(-ids - 1, labels, time=START + when * DAY)
    assert open_kinds(local, 11) == []


def test_labels_that_begin_to_come_after_ttl_are_a_failing_join(new_location):
    with new_monitor(new_location(), ttl="1h") as monitor:
        for day in range(13):
            add_day(monitor, day, delay=np.where((np.arange(600) % 3 == 0) & (day >= 9), 1.5, 0))
        assert open_kinds(monitor, 9) == []
        assert open_kinds(monitor, 13) == [("join", None)]
        assert "after ttl" in monitor.incidents()[0].text


@pytest.mark.parametrize(
    ("scores", "value", "words"),
    [
        (
            lambda scores, groups: np.full(len(scores), 0.5),
            None,
            "became nearly or wholly constant in all rows",
        ),
        (lambda scores, groups: np.where(groups == "b", 0.5, scores), "b", "constant in g = b"),
        (lambda scores, groups: np.where(groups == "c", scores / 3, scores), "c", "moved down in g = c"),
    ],
)
@pytest.mark.parametrize("is_compacted", [False, True])
def test_scores_that_move_or_freeze_are_found_without_labels(local, scores, value, words, is_compacted):
    add_days(local, range(8))
    if is_compacted:
        local.settle(until=START + 7 * DAY)
        local.compact(START + 7 * DAY)
    assert open_kinds(add_days(local, [8], scores=scores, labelled=0), 9) == [("scores", value)]
    assert words in local.incidents()[0].text


def test_the_scores_of_a_model_with_many_classes_are_checked(new_location):
    random = np.random.default_rng(0)
    with se.Monitor.create(new_location(), se.MulticlassEvaluator(3), step="1d") as monitor:
        for day in range(9):
            scores = random.dirichlet([1, 1, 1], 300) if day < 8 else np.full((300, 3), 1 / 3)
            monitor.add_predictions(300 * day + np.arange(300), scores, time=START + (day + 0.99) * DAY)
        assert open_kinds(monitor, 8) == []
        assert open_kinds(monitor, 9) == [("scores", None)]
