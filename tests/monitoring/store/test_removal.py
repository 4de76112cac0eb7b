"""Removing some rows never changes what the others give."""

import time

import pytest

import streameval as se
from streameval.inputs import times
from streameval.monitoring.store import settling
from tests.monitoring.store.traffic import DAY, START, assert_holds, label, predict, traffic


def test_eviction_spares_the_labels_of_a_backfill_until_they_are_old(create, monkeypatch):
    monitor, rows = create(keep="3d", default_label=0, step="1d"), traffic(1200, days=12)
    monitor.add_labels([*rows.id, "nobody's"], [*rows.y, 1])
    for _, day in rows.groupby(rows.ts // DAY):
        predict(monitor, day)
        monitor.settle()
    assert_holds(monitor, rows[rows.ts >= START + 8 * DAY])
    monkeypatch.setattr(times, "now", lambda: time.time() + 4 * DAY)
    monitor.settle()
    assert monitor.delete(ids="nobody's")["labels"] == 0
    assert monitor.status()["unmatched"] == 1


def test_a_new_version_is_late_for_dates_whose_labels_were_compacted(create):
    predict(monitor := create(default_label=0), rows := traffic(300, days=2))
    label(monitor, rows)
    monitor.compact(START + DAY)
    with pytest.warns(RuntimeWarning, match="not counted"):
        counts = monitor.add_predictions(rows.id, rows.p, time=rows.ts, by={"g": rows.g}, model_version="v2")
    later, report = (
        rows[rows.ts >= START + DAY],
        monitor.between(None, None, model_version="v2").compute().overall,
    )
    assert (counts["added"], report["prevalence"]) == (len(later), pytest.approx(later.y.mean()))


def test_a_deletion_in_the_middle_of_settling_evicts_nothing_and_leaves_no_count(create, monkeypatch):
    monitor, later = create(keep="3d", by=None), START + 30 * DAY
    monitor.add_predictions(["a", "b", "wrong"], [0.9, 0.1, 0.5], time=[START, START, later])
    monitor.add_labels(["a", "b", "wrong"], [1, 0, 1])
    (panes := monitor.template).update(1, 0.5, time=later)
    monitor.add(panes)
    take_tallies = settling.outdated_tallies

    def take_tallies_and_then_delete(*arguments):
        monkeypatch.undo()
        tallies = take_tallies(*arguments)
        monitor.delete(ids="wrong")
        return tallies

    monkeypatch.setattr(settling, "outdated_tallies", take_tallies_and_then_delete)
    monitor.settle()
    assert (monitor.between(None, None).compute().overall["count"], monitor.status()["joined"]) == (3, 2)


def test_a_job_that_replaces_itself_refills_only_its_deleted_dates(create):
    monitor, rows = create(), traffic(300, days=3)
    (panes := monitor.template).update(rows.y, rows.p, time=rows.ts, by={"g": rows.g})
    monitor.add(panes, "job")
    monitor.delete(start=START, end=START + DAY)
    added = [
        monitor.add(panes, "job", on_conflict=choice)["added"] for choice in ("raise", "replace", "replace")
    ]
    assert added == [0, sum(rows.ts < START + DAY), 0]
    assert_holds(monitor, rows)


def test_a_longer_ttl_makes_young_panes_provisional_again(create):
    predict(monitor := create(step="1d"), rows := traffic(600, days=10))
    label(monitor, rows)
    monitor.settle()
    assert monitor.status()["settled_until"].timestamp() == START + 8 * DAY
    monitor.configure(ttl="6d")
    assert monitor.status()["settled_until"].timestamp() == START + 3 * DAY


def test_rows_whose_labels_may_still_come_are_not_compacted(create):
    monitor, yesterday = create(ttl="7d", by=None), time.time() - DAY
    monitor.add_predictions("a", 0.5, time=yesterday)
    with pytest.raises(se.InputError, match="Labels may still come"):
        monitor.compact(time.time())
    monitor.settle(until=time.time())
    assert monitor.compact(time.time()) == {"panes": 1, "rows": 1}


def test_an_earlier_prediction_is_reported_as_a_replacement(create):
    monitor = create(by=None)
    monitor.add_predictions(["a", "b"], [0.5, 0.5], time=START)
    counts = monitor.add_predictions(["a", "b"], [0.5, 0.5], time=[START - 1, START + 1])
    assert (counts["replaced"], counts["duplicates"]) == (1, 1)
