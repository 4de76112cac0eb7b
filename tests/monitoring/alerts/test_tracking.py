"""One failure is one incident, and another failure is another."""

import numpy as np

from tests.monitoring.alerts.days import add_day, add_days, open_kinds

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
