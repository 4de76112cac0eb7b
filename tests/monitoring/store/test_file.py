"""The file itself: foreign, damaged, locked, full, replaced, and shared with other processes."""

import contextlib
import multiprocessing
import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

import streameval as se
from streameval.monitoring.store import database, writing
from tests.interrupts import full_disk, handle, lines_of
from tests.monitoring.store.killing import started
from tests.monitoring.store.traffic import DAY, START, assert_holds, label, predict, traffic

on_sqlite = pytest.mark.parametrize("new_location", ["sqlite"], indirect=True)


def run(path, script):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def test_a_foreign_or_missing_file_is_named_and_left_alone(tmp_path):
    (tmp_path / "text").write_text("y,p\n" * 500)
    run(tmp_path / "other", "CREATE TABLE facts (name, value)")
    for path in (tmp_path / "text", tmp_path / "other"):
        before = path.read_bytes()
        with pytest.raises(se.FormatError, match="is not a streameval monitor"):
            se.Monitor(path)
        with pytest.raises(se.InputError, match="exists already"):
            se.Monitor.create(path, se.LogLoss())
        assert path.read_bytes() == before
    with pytest.raises(se.InputError, match="There is no monitor at"):
        se.Monitor(tmp_path / "absent")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["other", "text"]


@pytest.mark.parametrize("damage", ["cut", "state", "newer"])
@on_sqlite
def test_a_damaged_or_newer_file_says_so(create, tmp_path, damage):
    with create() as monitor:
        predict(monitor, traffic(100))
        monitor.compact(START + DAY)
    path = tmp_path / "0.db"
    if damage == "cut":
        path.write_bytes(path.read_bytes()[:30_000])
    else:
        run(
            path,
            "UPDATE states SET unlabelled = zeroblob(99)"
            if damage == "state"
            else "PRAGMA user_version = 99",
        )
    with pytest.raises(se.FormatError, match="Upgrade" if damage == "newer" else "is damaged"):
        se.Monitor(path).between(None, None)


@on_sqlite
def test_a_locked_file_still_reads_and_refuses_writes_clearly(create, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "LOCK_TIMEOUT_SECONDS", 0.05)
    predict(monitor := create(), rows := traffic(100))
    with contextlib.closing(sqlite3.connect(tmp_path / "0.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert monitor.status()["open"] == 100
        with pytest.raises(OSError, match="stayed locked"):
            label(monitor, rows)
    label(monitor, rows)
    assert_holds(monitor, rows)


@on_sqlite
def test_a_full_disk_refuses_a_batch_whole_and_loses_nothing(create):
    predict(monitor := create(), (rows := traffic(20_000))[:100])
    label(monitor, rows)
    with full_disk(room=100_000):
        for call in (lambda: predict(monitor, rows), lambda: monitor.settle(START + 9 * DAY)):
            with pytest.raises(OSError, match="is full"):
                call()
        assert_holds(monitor, rows[:100])
    predict(monitor, rows)
    assert_holds(monitor, rows)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:os.fork:RuntimeWarning")
def test_threads_and_forked_processes_share_one_monitor(create):
    monitor, rows = create(), traffic()
    child = multiprocessing.get_context("fork").Process(target=label, args=(monitor, rows))
    monitor.status()
    child.start()
    with ThreadPoolExecutor(6) as pool:
        list(
            pool.map(lambda part: (predict(monitor, rows[part::30]), monitor.between(None, None)), range(30))
        )
    child.join(60)
    assert_holds(monitor, rows)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:os.fork:RuntimeWarning")
def test_a_child_that_is_forked_while_another_thread_writes_can_write(create, monkeypatch):
    monkeypatch.setattr(database, "LOCK_TIMEOUT_SECONDS", 10)
    monitor, rows = create(), traffic(300)
    is_writing, is_forking = Event(), Event()

    def pause():
        is_writing.set()
        assert is_forking.wait(60)

    # The thread stops with the write lock held, until the fork has begun.
    line = lines_of(lambda: predict(monitor, rows[:100]), within=writing.__name__)[-1]
    os.register_at_fork(before=is_forking.set)
    with ThreadPoolExecutor(1) as pool:
        paused = pool.submit(handle, lambda: predict(monitor, rows[100:]), line, 1, pause)
        assert is_writing.wait(60)
        (child := multiprocessing.get_context("fork").Process(target=label, args=(monitor, rows))).start()
        child.join(60)
    assert (paused.result(), child.exitcode) == (True, 0)
    assert_holds(monitor, rows)


MISHAPS = {
    "create": lambda path: se.Monitor.create(path, se.BinaryEvaluator()),
    "load": se.load,
    "copy": lambda path: shutil.copy(path, f"{path}.copy"),
}


def write_after(mishap, path):
    """Another process opens and closes the monitor after the mishap. This one then dies with it open."""
    monitor, refusals = se.Monitor(path), 0
    monitor.add_predictions(["first"], [0.5], time=START)
    with contextlib.suppress(se.InputError, se.FormatError):
        MISHAPS[mishap](path)
    subprocess.run([sys.executable, "-c", f"import streameval; streameval.Monitor({str(path)!r}).close()"])
    for row in range(10):
        try:
            monitor.add_predictions([row], [0.5], time=START)
        except OSError:
            refusals += 1
            monitor.add_predictions([row], [0.5], time=START)
    os._exit(refusals)


@pytest.mark.parametrize(("mishap", "max_refusals"), [("create", 0), ("load", 1), ("copy", 1)])
def test_touching_an_open_monitors_file_loses_no_acknowledged_row(tmp_path, mishap, max_refusals):
    se.Monitor.create(path := tmp_path / "m.db", se.BinaryEvaluator()).close()
    writer = started(write_after, mishap, path)
    writer.join(60)
    with se.Monitor(path) as monitor:
        assert monitor.status()["open"] == 11
    assert 0 <= writer.exitcode <= max_refusals  # Some builds of SQLite keep their locks, and need none.


@pytest.mark.parametrize("with_log", [True, False])
@on_sqlite
def test_a_file_that_is_replaced_while_open_takes_no_row_that_would_be_lost(create, tmp_path, with_log):
    monitor, rows = create(), traffic(300)
    label(monitor, rows)
    predict(monitor, rows[:100])
    monitor.copy(backup := tmp_path / "backup")
    predict(monitor, rows[100:200])
    if with_log:
        for path in tmp_path.glob("0.db*"):
            path.unlink()
    backup.replace(tmp_path / "0.db")
    with pytest.raises(OSError, match="was deleted"):
        predict(monitor, rows[200:])
    assert_holds(monitor, rows[:100])
    predict(monitor, rows[100:])
    monitor.close()
    with se.Monitor(tmp_path / "0.db") as reopened:
        assert_holds(reopened, rows)


@on_sqlite
def test_an_old_sqlite_is_named_as_the_cause(create, tmp_path, monkeypatch):
    create().close()
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.31.1")
    for call in (create, lambda: se.Monitor(tmp_path / "0.db")):
        with pytest.raises(OSError, match=r"has SQLite 3\.31\.1, and a monitor needs 3\.32"):
            call()


@pytest.mark.parametrize("is_new", [True, False])
@on_sqlite
def test_a_file_system_without_a_write_ahead_log_is_named_as_the_cause(create, tmp_path, monkeypatch, is_new):
    create().close()
    connect = sqlite3.connect
    # This is SQLite's own layer for file systems that have no shared memory.
    monkeypatch.setattr(sqlite3, "connect", lambda name, **more: connect(f"{name}&vfs=unix-dotfile", **more))
    with pytest.raises(OSError, match="write-ahead log"):
        create() if is_new else se.Monitor(tmp_path / "0.db")
