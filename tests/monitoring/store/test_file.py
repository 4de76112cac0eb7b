"""The file itself: foreign, damaged, locked, full, old and new."""

import contextlib
import multiprocessing
import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import streameval as se
from streameval.monitoring.store import database, schema
from tests.golden import monitor as golden
from tests.interrupts import full_disk
from tests.monitoring.store.killing import started
from tests.monitoring.store.traffic import DAY, START, assert_holds, label, predict, traffic

GOLDEN = sorted((Path(__file__).parents[2] / "golden" / "monitors").glob("*.db"))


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
def test_a_damaged_or_newer_file_says_so(tmp_path, damage):
    path = Path(shutil.copy(GOLDEN[-1], tmp_path))
    if damage == "cut":
        path.write_bytes(path.read_bytes()[:30_000])
    else:
        run(
            path,
            "UPDATE states SET state = zeroblob(99)" if damage == "state" else "PRAGMA user_version = 99",
        )
    with pytest.raises(se.FormatError, match="Upgrade" if damage == "newer" else "is damaged"):
        se.Monitor(path).between(None, None)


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


@pytest.mark.parametrize("later_steps", [[], ["ALTER TABLE pins ADD COLUMN later; CREATE TABLE more (x)"]])
@pytest.mark.parametrize("path", GOLDEN, ids=lambda path: path.stem)
def test_a_golden_file_opens_whole_and_goes_on(path, tmp_path, monkeypatch, later_steps):
    fresh = golden.cook(tmp_path / "fresh.db")
    fresh.close()
    monkeypatch.setattr(schema, "STEPS", schema.STEPS + later_steps)
    with (
        se.Monitor(copy := shutil.copy(path, tmp_path)) as loaded,
        se.Monitor(tmp_path / "fresh.db") as fresh,
    ):
        assert golden.result_of(loaded) == pytest.approx(golden.recorded(path), nan_ok=True)
        for monitor in (loaded, fresh):
            golden.go_on(monitor)
        assert golden.result_of(loaded) == pytest.approx(golden.result_of(fresh), nan_ok=True)
    with contextlib.closing(sqlite3.connect(copy)) as connection:
        assert connection.execute("PRAGMA user_version").fetchall() == [(len(schema.STEPS),)]


def test_a_step_that_fails_leaves_the_old_version(tmp_path, monkeypatch):
    path = shutil.copy(GOLDEN[-1], tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(schema, "STEPS", [*schema.STEPS, "DROP TABLE states; NONSENSE"])
        with pytest.raises(se.FormatError):
            se.Monitor(path)
    with se.Monitor(path) as monitor:
        assert golden.result_of(monitor) == pytest.approx(golden.recorded(GOLDEN[-1]), nan_ok=True)


def test_the_current_version_has_a_golden_file():
    assert f"v{len(schema.STEPS)}" in [path.stem for path in GOLDEN]
