"""A check keeps working whatever becomes of its reference, and as the traffic changes over months."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from streameval.monitoring.alerts import feeds
from streameval.monitoring.store.store import History
from tests.monitoring.alerts.days import DAY, START, add_day, add_days, new_monitor, open_kinds, rows_of
from tests.monitoring.store.traffic import location_of
from tests.running import invoke


def constant(scores, groups):
    return np.full(len(scores), 0.5)


def dates(first, stop):
    return START + first * DAY, START + stop * DAY


@pytest.mark.parametrize(
    "reference", [dates(-20, -10), dates(0, 7), dates(300, 310)], ids=["past", "old", "future"]
)
def test_a_version_without_rows_in_the_reference_is_held_to_its_own_first_week(tmp_path, reference):
    with new_monitor(tmp_path / "m.db", keep="14d") as monitor:
        add_days(
            add_days(monitor, range(7), count=200, versions=["v1"]), range(7, 19), count=200, versions=["v2"]
        )
        for day, kinds in ((19, []), (20, ["scores"])):
            with pytest.warns(
                RuntimeWarning, match="Its own rows from 2025-01-06 through 2025-01-12 stand in"
            ):
                assert [one.kind for one in monitor.check(reference=reference, at=START + day * DAY)] == kinds
            add_day(monitor, day, count=200, versions=["v2"], scores=constant, labelled=0)


@pytest.mark.parametrize(
    ("days", "count", "version"), [(1, 5, "v1"), (5, 200, None)], ids=["trial", "backfill"]
)
def test_a_pause_before_going_live_is_no_usual_gap(local, days, count, version):
    add_days(add_days(local, range(days), count=count), range(30, 40), count=200, versions=[version])
    assert open_kinds(local, 40) == []
    assert open_kinds(local, 42) == [("predictions_stalled", None)]


def test_the_part_of_a_window_with_which_a_monitor_begins_is_no_usual_volume(local):
    add_day(local, 6, count=25, hours=(22, 24))
    add_days(local, range(7, 21), count=300)
    assert local.check("7d", reference="7d", at=START + 21 * DAY) == []
    assert open_kinds(add_days(local, [21], count=25), 22) == [("volume", None)]


def test_summer_time_is_no_unusual_volume(tmp_path):
    zone, random = ZoneInfo("Europe/Berlin"), np.random.default_rng(0)
    hours = [
        datetime(2025, 3, 22, hour, tzinfo=zone) + timedelta(day) for day in range(10) for hour in range(24)
    ]
    times = np.concatenate(
        [at.timestamp() + random.uniform(0, 3600, 60 if 9 <= at.hour < 18 else 5) for at in hours]
    )
    with new_monitor(tmp_path / "m.db", by=[], step="1h", timezone="Europe/Berlin") as monitor:
        monitor.add_predictions(np.arange(len(times)), random.random(len(times)), time=times)
        assert monitor.check("1h", at=datetime(2025, 3, 31, 10, 5, tzinfo=zone), history=False) == []


@pytest.mark.parametrize("max_windows", [20_000, 20])
def test_the_usual_volume_follows_a_step_and_the_growth_after_it(local, monkeypatch, max_windows):
    monkeypatch.setattr(feeds, "_MAX_WINDOWS", max_windows)
    for day in range(45):
        add_day(local, day, count=200 if day < 10 else round(300 * 1.02 ** (day - 10)), labelled=0)
    assert open_kinds(local, 45) == []


def test_labels_are_still_counted_after_the_reference_is_compacted(local):
    add_days(local, range(16), count=300).settle()
    local.compact(START + 7 * DAY)
    assert open_kinds(add_days(local, [16, 17], count=300, labelled=0.05), 18) == [("labels_stalled", None)]


def test_an_outage_of_the_predictions_does_not_return_as_one_of_the_labels(local):
    add_days(local, [*range(24), *range(26, 42)], count=100, delay=15)
    assert open_kinds(local, 40.5) == open_kinds(local, 42) == []


def test_the_backlog_of_a_stall_is_no_failing_join(tmp_path):
    with new_monitor(tmp_path / "m.db", ttl="1h") as monitor:
        for day in range(17):
            add_day(monitor, day, count=200, delay=13 - rows_of(day, 200)[1] if 10 <= day < 13 else 0)
        assert open_kinds(monitor, 17) == []


def test_a_dead_slice_stays_open_while_only_its_labels_pause(local):
    add_days(add_days(local, range(8)), [8, 9], dead=["a"])
    assert open_kinds(local, 10) == [("performance", "a")]
    for day in range(10, 27):
        ids, when, groups, _, labels = rows_of(day)
        add_days(local, [day], labelled=0).add_labels(
            ids[groups != "a"], labels[groups != "a"], time=(START + when * DAY)[groups != "a"]
        )
    assert open_kinds(local, 27) == [("performance", "a")]


def test_a_failing_join_shows_in_undated_labels_that_come_weekly(tmp_path, set_clock):
    set_clock(0)
    with new_monitor(tmp_path / "m.db") as monitor:
        for day in range(30):
            set_clock(day + 1.1)
            add_day(monitor, day, count=60, labelled=0)
            for ids, *_, labels in (rows_of(day - back, 60) for back in range(7) if day % 7 == 6):
                monitor.add_labels(-ids - 1 if day > 21 else ids, labels)
        add_day(monitor, 30, count=60, labelled=0)
        set_clock(35.1)
        add_days(monitor, range(31, 35), count=60, labelled=0).add_labels([-1], [0])
        assert "join" in [incident.kind for incident in monitor.check(history=False)]


def test_eviction_raises_no_alarm_and_makes_no_check_read_its_windows_again(tmp_path, set_clock, monkeypatch):
    reads, read = set(), History.joined_rows
    monkeypatch.setattr(History, "joined_rows", lambda self, panes: reads.update(panes) or read(self, panes))
    set_clock(0)
    with new_monitor(tmp_path / "m.db", keep="5d") as monitor:
        for day in range(22):
            set_clock(day + 1)
            ids, when, *_ = rows_of(day, 150)
            add_days(monitor, [day], count=300).add_labels(-ids - 1, ids % 2, time=START + when * DAY)
            reads.clear()
            assert day not in (9, 20, 21) or monitor.check(history=False) == []
        assert monitor.status()["dropped"]
        assert 0 < len(reads) <= 2


def test_a_metric_that_cannot_be_tested_is_no_good_news(local):
    for day in range(9):
        ids, when, groups, scores, labels = rows_of(day)
        local.add_predictions(ids, scores, time=START + when * DAY, by={"g": groups}, sample_weight=2)
        local.add_labels(ids, labels, time=START + when * DAY)
    with pytest.warns(
        RuntimeWarning, match=r"not tested\. A test of roc_auc on weighted rows needs a jackknife"
    ):
        local.check(at=START + 9 * DAY)
    assert "--intervals" in invoke("monitor", "check", location_of(local), "--key", "f1", status=2).stderr
