"""One failure is one incident, and another failure is another."""

import numpy as np
import pytest

import streameval as se
from tests.monitoring.alerts.days import DAY, START, add_day, add_days, new_monitor, open_kinds, rows_of

ALL = ["a", "b", "c"]


def live(monitor, days, **details):
    """Add each day and check at its end. Return the open incidents after each."""
    return [open_kinds(add_days(monitor, [day], **details), day + 1) for day in days]


def history(monitor):
    return [(incident.kind, incident.value, bool(incident.resolved)) for incident in monitor.incidents()]


def test_a_failure_that_ends_resolves_after_healthy_windows_and_its_return_is_a_new_incident(local):
    add_days(local, range(8))
    assert live(local, [8, 9], dead=["b"]) == [[("performance", "b")]] * 2
    # The broken days stay among the tested ones for two weeks, and later they settle too.
    assert [bool(still_open) for still_open in live(local, range(10, 17))] == [True] + [False] * 6
    live(local, [17], dead=["b"])
    assert history(local) == [("performance", "b", True), ("performance", "b", False)]


def test_a_failure_that_comes_and_goes_daily_does_not_flap(local):
    add_days(local, range(8))
    for day in range(8, 16):
        assert live(local, [day], dead=[] if day % 2 else ["b"]) == [[("performance", "b")]]
    assert len(local.incidents()) == 1


def test_constant_scores_and_the_drop_that_their_labels_show_days_later_are_one_incident(local):
    add_days(local, range(9), delay=3)
    live(local, [9, 10], delay=3, scores=lambda scores, groups: np.full(len(scores), 0.5))
    live(local, range(11, 20), delay=3)
    assert history(local) == [("scores", None, True)]


def test_an_open_incident_does_not_stand_for_a_later_failure_elsewhere_or_everywhere(local):
    add_days(local, range(8))
    live(local, [8, 9], dead=["b"])
    live(local, [10, 11], dead=["b", "c"])
    assert history(local) == [("performance", "b", False), ("performance", "c", False)]


def test_a_harmless_shift_of_the_scores_does_not_hide_a_later_failure(local):
    add_days(local, range(8))
    live(local, range(8, 12), scores=lambda scores, groups: scores / 3)
    live(local, [12, 13], scores=lambda scores, groups: scores / 3, dead=ALL)
    assert history(local) == [("scores", None, False), ("performance", None, False)]


def test_a_small_drop_that_becomes_a_collapse_is_told_again(local):
    add_days(local, range(8), count=3000)
    live(local, range(8, 12), count=3000, auc=0.84)
    assert history(local) == [("performance", None, False)]
    live(local, [12, 13], count=3000, dead=ALL)
    assert history(local) == [("performance", None, False)] * 2


def test_a_failure_stays_open_while_its_labels_are_stalled(local):
    add_days(local, range(8))
    live(local, [8], dead=["b"])
    assert sorted(live(local, range(9, 13), labelled=0)[-1]) == [
        ("labels_stalled", None),
        ("performance", "b"),
    ]


def test_each_version_with_recent_traffic_is_checked_until_it_is_retired(local):
    for day in range(9):
        add_day(local, day, versions=["old"])
        add_day(local, day, versions=["new"], dead=["b"] if day == 8 else [])
    assert open_kinds(local, 9) == [("performance", "b")]
    assert local.incidents()[0].model_version == "new"
    assert open_kinds(add_days(local, range(9, 17), versions=["old"]), 17) == []


def test_a_relapse_has_its_own_dates(local):
    add_days(add_days(local, range(8)), [8, 9, 10], dead=["b"])
    open_kinds(local, 11)
    live(local, range(11, 15))
    live(local, [15], dead=["b"])
    assert [incident.start.day for incident in local.incidents()] == [7, 14]


def test_an_incident_resolves_when_its_rows_are_corrected(local):
    assert open_kinds(add_days(add_days(local, range(8)), [8, 9], dead=["b"]), 10)
    for ids, when, groups, scores, _ in map(rows_of, (8, 9)):
        local.add_predictions(ids, scores, time=START + when * DAY, by={"g": groups}, on_conflict="replace")
    assert open_kinds(local, 10) == []


def test_an_incident_whose_slice_has_vanished_says_so(local):
    assert open_kinds(add_days(add_days(local, range(8)), [8, 9], dead=["b"]), 10)
    for ids, when, groups, scores, labels in map(rows_of, range(10, 25)):
        local.add_predictions(
            ids, scores, time=START + when * DAY, by={"g": np.where(groups == "b", "a", groups)}
        )
        local.add_labels(ids, labels, time=START + when * DAY)
    assert open_kinds(local, 25) == []
    assert "the slice has no rows any more" in local.incidents()[0].text


@pytest.mark.parametrize("has_wrong_ids", [False, True])
def test_labels_that_an_outage_lost_do_not_pass_for_the_default(tmp_path, has_wrong_ids):
    with new_monitor(tmp_path / "m.db", default_label=0) as monitor:
        for day in range(20):
            ids, when, _, _, labels = rows_of(day, 1500)
            known = when + np.random.default_rng(day).uniform(0, 2, len(ids))
            is_lost = (known >= 10) & (known < 13)
            is_sent = (labels == 1) & (has_wrong_ids | ~is_lost)
            add_day(monitor, day, count=1500, labelled=0)
            monitor.add_labels(
                np.where(is_lost, -ids, ids)[is_sent], labels[is_sent], time=START + known[is_sent] * DAY
            )
        assert se.changes(monitor.windowed("1d", end=START + 18 * DAY), "7d")
        assert open_kinds(monitor, 20) == []
