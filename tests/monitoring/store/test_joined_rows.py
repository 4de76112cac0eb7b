"""The stored arrays of a pane are only a cache: they change no result, and leave with their rows."""

import sqlite3
import tracemalloc
from contextlib import closing

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import streameval as se
from streameval._tuning import TUNING
from streameval.monitoring.store import joined_rows
from streameval.monitoring.store.cache import Cache

DAY = 86_400


@pytest.fixture(autouse=True)
def small_panes_are_cached(monkeypatch):
    monkeypatch.setattr(TUNING, "min_rows_to_cache_pane", 5)
    monkeypatch.setattr(joined_rows, "_SCORES_PER_CHUNK", 7)  # So that an id's labels straddle two chunks.


def models(random, count):
    yield se.BinaryEvaluator(), random.integers(0, 2, (3, count)), random.random(count)
    yield se.MulticlassEvaluator(3), random.integers(0, 3, (3, count)), random.dirichlet([1] * 3, count)
    yield se.RegressionEvaluator(), random.normal(size=(3, count)), random.normal(size=count)


@pytest.mark.parametrize("kind", range(3))
def test_results_are_those_of_the_latest_labels_before_and_after_settling(new_location, kind):
    random, ids = np.random.default_rng(0), np.arange(90)
    template, labels, scores = list(models(random, len(ids)))[kind]
    times, weights, groups = ids // 30 * DAY, random.integers(1, 4, len(ids)), np.array(["a", "b"])[ids % 2]
    with se.Monitor.create(location := new_location(), template, by=["g"], step="1d") as monitor:
        monitor.add_predictions(ids, scores, time=times, by={"g": groups}, sample_weight=weights)
        for number in range(3):  # An id gets up to three labels, and every fourth gets none.
            has = ids % 4 > number
            monitor.add_labels(ids[has], labels[number, has], time=times[has] + number)
        has, expected = ids % 4 > 0, se.Sliced(template)
        expected.update(labels[ids % 4 - 1, ids][has], scores[has], weights[has], by={"g": groups[has]})
        from_rows = monitor.between(None, None).compute().to_dict()
        monitor.settle()
    with se.Monitor(location) as monitor:
        for found in (from_rows, monitor.between(None, None).compute().to_dict()):
            assert found == pytest.approx(expected.compute().to_dict(), nan_ok=True)


@pytest.fixture
def settled(tmp_path):
    with se.Monitor.create(tmp_path / "m.db", se.BinaryEvaluator(), step="1d") as monitor:
        ids = np.arange(30)
        monitor.add_predictions(ids, (ids + 1) / 40, time=ids // 10 * DAY)
        monitor.add_labels(ids, ids % 2)
        monitor.settle(until=3 * DAY)
    with closing(sqlite3.connect(tmp_path / "m.db", isolation_level=None)) as database:
        yield monitor, database
    monitor.close()


def test_the_arrays_of_rows_that_were_deleted_or_compacted_are_gone(settled):
    monitor, database = settled

    def cached_panes():
        return [pane for (pane,) in database.execute("SELECT pane FROM joined_rows ORDER BY pane")]

    assert cached_panes() == [0, 1, 2]
    monitor.compact(before=DAY)
    assert cached_panes() == [1, 2]
    monitor.delete(ids=[15])
    assert cached_panes() == [2]
    monitor.delete(start=2 * DAY, end=3 * DAY)
    assert (cached_panes(), monitor.between(None, None).compute().overall["count"]) == ([], 19)


@pytest.mark.parametrize("is_missing", [False, True])
def test_arrays_that_are_damaged_or_missing_lose_no_row(settled, is_missing):
    monitor, database = settled
    (stored,) = database.execute("SELECT arrays FROM joined_rows WHERE pane = 1").fetchone()
    damaged = stored[:-20] + bytes([stored[-20] ^ 1]) + stored[-19:]
    database.execute("UPDATE joined_rows SET arrays = ? WHERE pane = 1", (damaged,))
    if is_missing:
        database.execute("DELETE FROM joined_rows WHERE pane = 1")
    found, ids = monitor.between(None, None).compute().overall, np.arange(30)
    assert (found["count"], found["roc_auc"]) == (30, pytest.approx(roc_auc_score(ids % 2, ids)))


@pytest.mark.parametrize("statement", ["DELETE FROM states", "UPDATE states SET labelled = x'00'"])
def test_a_cached_state_that_is_damaged_or_missing_loses_no_row(tmp_path, statement):
    ids = np.arange(200)
    with se.Monitor.create(tmp_path / "m.db", se.BinaryEvaluator()) as monitor:
        monitor.add_predictions(ids, ids % 2, time=0)
        monitor.add_labels(ids, ids % 2)
        monitor.settle(until=DAY)
        with closing(sqlite3.connect(tmp_path / "m.db", isolation_level=None)) as database:
            assert database.execute(statement).rowcount == 1
        found = monitor.between(None, None).compute().overall
    assert (found["count"], found["roc_auc"]) == (200, 1)


def test_labels_stay_with_their_rows_when_the_arrays_of_many_panes_are_read_together(tmp_path, monkeypatch):
    """A pane's positions are stored in one byte, and NumPy 1 keeps that width when an offset is added."""
    monkeypatch.setattr(joined_rows, "_SCORES_PER_CHUNK", 1000)
    ids = np.arange(400)
    with se.Monitor.create(tmp_path / "m.db", se.BinaryEvaluator()) as monitor:
        monitor.add_predictions(ids, ids % 3 / 2, time=ids // 100 * 3600)
        monitor.add_labels(ids, ids % 3 // 2)
        monitor.settle()
    with se.Monitor(tmp_path / "m.db") as monitor:
        found = monitor.between(None, None).compute().overall
    assert (found["count"], found["roc_auc"]) == (400, 1)


def test_the_memory_of_a_cache_stays_near_its_budget_when_its_entries_cover_a_long_history():
    cache = Cache(max_bytes=1 << 20)
    tracemalloc.start()
    for hour in range(40):
        cache.get(hour, [(pane, 10**15 + pane, "settled") for pane in range(2000)], float, lambda value: 0)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 2 << 20  # The stamps of all the entries would take 10 MB.
