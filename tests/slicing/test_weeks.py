"""Weeks begin on Monday, and what was stored with weeks from Thursday keeps its dates."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import streameval as se

# 0.2.0 saved these from ROWS, without a time zone and with panes of seven days.
SAVED = Path(__file__).with_name("saved_by_0_2_0")
DAYS = np.arange(28)
ROWS, TIMES = (DAYS % 2, (DAYS + 1) / 30), 1_767_571_200 + DAYS * 86_400 + 60  # From Monday, 5 January 2026.
FROM_MONDAY = [("Mon 05", 7), ("Mon 12", 7), ("Mon 19", 7), ("Mon 26", 7)]
FROM_THURSDAY = [("Thu 01", 3), ("Thu 08", 7), ("Thu 15", 7), ("Thu 22", 7), ("Thu 29", 4)]


def weeks_of(windowed):
    history = windowed.history()
    return [(f"{start:%a %d}", getattr(result, "overall", result)["count"]) for start, _, result in history]


def weekly(**settings):
    windowed = se.Windowed(se.BinaryEvaluator(), "7d", None, **settings)
    windowed.update(*ROWS, time=TIMES)
    return windowed


@pytest.mark.parametrize("timezone", [None, "UTC", "Europe/Berlin"])
def test_weeks_begin_on_monday_or_on_the_day_that_is_chosen(timezone):
    assert weeks_of(weekly(timezone=timezone)) == FROM_MONDAY
    assert weeks_of(weekly(timezone=timezone, week_start="sunday"))[:2] == [("Sun 04", 6), ("Sun 11", 7)]
    with pytest.raises(se.InputError, match="week_start"):
        weekly(week_start="mon")


def test_a_state_with_weeks_from_thursday_keeps_them_and_merges_only_with_its_like():
    old = se.load(SAVED / "weeks.state").overall
    assert weeks_of(old) == weeks_of(se.from_bytes(old.to_bytes())) == FROM_THURSDAY
    with pytest.raises(se.MergeError, match="week_start"):
        old.merge(weekly())
    new = se.Windowed(se.BinaryEvaluator(), "7d", None, week_start="thursday")
    new.update(1, 0.5, time="2026-01-07T23:59Z")
    assert weeks_of(old + new)[0] == ("Thu 01", 4)


@pytest.mark.parametrize(
    ("step", "size", "day"), [("1h", "7d", "Mon"), ("7d", "14d", "Mon"), ("3d", "21d", "Thu")]
)
def test_a_monitor_has_weeks_from_monday_if_its_panes_allow_it(tmp_path, step, size, day):
    with se.Monitor.create(tmp_path / "m.db", se.BinaryEvaluator(), step=step) as monitor:
        monitor.add_predictions(DAYS, ROWS[1], time=TIMES)
        monitor.add_labels(DAYS, ROWS[0])
        weeks = weeks_of(monitor.windowed(size))
    assert {start[:3] for start, _ in weeks} == {day}
    assert sum(count for _, count in weeks) == 28


def test_a_database_with_panes_from_thursday_keeps_them(tmp_path):
    with se.Monitor(shutil.copy(SAVED / "weeks.db", tmp_path)) as monitor:
        monitor.configure(keep="1000d")
        assert weeks_of(monitor.windowed("7d")) == FROM_THURSDAY
        monitor.add_predictions(["new"], [0.5], time="2026-01-29T00:00Z")
        monitor.add_labels(["new"], [1])
        assert weeks_of(monitor.windowed("7d"))[-1] == ("Thu 29", 5)


@pytest.mark.parametrize(("first_day", "day"), [(7, "Thu"), (8, "Mon")])
def test_a_database_keeps_weeks_from_thursday_only_if_its_pinned_reference_is_such(tmp_path, first_day, day):
    path = shutil.copy(Path(__file__).parents[1] / "golden/monitors/v1-files.db", tmp_path)
    with closing(sqlite3.connect(path)) as database, database:  # Its panes are 50 seconds long.
        database.execute("UPDATE pins SET start = ?, stop = ?", (first_day * 1728, (first_day + 7) * 1728))
    with se.Monitor(path) as monitor:
        assert weeks_of(monitor.windowed("7d"))[0][0][:3] == day
