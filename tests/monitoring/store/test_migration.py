"""Files that a released version wrote open with the same results, and go on."""

import gzip
import multiprocessing
import os
import shutil
import signal
import sqlite3
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

import streameval as se
from streameval.monitoring.store import migration, schema
from tests.checks import assert_close
from tests.golden import monitor as golden
from tests.interrupts import full_disk, handle, lines_of
from tests.monitoring.store.traffic import query
from tests.running import invoke

GOLDEN = sorted(golden.FOLDER.glob("*.db"))
DUMPS = sorted(path.name.removesuffix(".sql.gz") for path in golden.FOLDER.glob("*.sql.gz"))
RELEASED_VERSIONS = [1, 2]
FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:os.fork:RuntimeWarning")


@pytest.fixture
def old_file(tmp_path):
    """Gives a copy of the golden file with this name."""
    return lambda name, to="old.db": Path(shutil.copy(golden.FOLDER / f"{name}.db", tmp_path / to))


def assert_as_recorded(location, name):
    _, dash, suffix = name.partition("-")
    _, read, _ = golden.RECIPES[dash + suffix]
    with se.Monitor(location) as monitor:
        result, recorded = read(monitor), golden.recorded(golden.FOLDER / f"{name}.db")
    assert_close(result, recorded, 1e-9)
    assert {key for key in result if key.startswith("finding/")} <= recorded.keys()


def version_of(path):
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return connection.execute("PRAGMA user_version").fetchone()[0]


def test_every_released_version_has_its_golden_files():
    assert schema.VERSION - max(RELEASED_VERSIONS) in (0, 1)  # A version is raised only once after a release.
    names = {
        f"v{version}{suffix}"
        for suffix, (_, _, first) in golden.RECIPES.items()
        for version in RELEASED_VERSIONS
        if version >= first
    }
    assert {path.stem for path in GOLDEN} == names
    assert set(DUMPS) == {name for name in names if not name.startswith("v1")}  # Version 1 had only SQLite.


@pytest.mark.parametrize("name", [path.stem for path in GOLDEN])
def test_a_golden_file_and_its_copy_give_the_recorded_results(old_file, new_location, name):
    with se.Monitor(path := old_file(name)) as monitor:
        monitor.copy(copy := new_location())
    assert_as_recorded(path, name)
    assert_as_recorded(copy, name)
    assert version_of(path) == schema.VERSION  # By this an earlier release knows to refuse it.


@pytest.mark.parametrize("name", DUMPS)
def test_a_golden_postgres_database_gives_the_recorded_results(postgres_server, name):
    import psycopg

    with psycopg.connect(url := postgres_server.new_url()) as connection:
        connection.execute(gzip.decompress((golden.FOLDER / f"{name}.sql.gz").read_bytes()))
    assert_as_recorded(url, name)


def test_a_stored_incident_resolves_when_the_model_recovers(old_file):
    with se.Monitor(old_file("v2-incidents")) as monitor:
        (stored,) = monitor.incidents()
        assert (stored.model_version, stored.resolved) == ("new", None)
        for day in range(10, 13):
            golden.add_prices(monitor, day)
        (incident,) = monitor.incidents()
    assert (incident.start, incident.acknowledged) == (stored.start, stored.acknowledged)
    assert incident.resolved is not None


def test_new_rows_go_on_as_in_a_monitor_that_was_never_migrated(old_file, tmp_path):
    with se.Monitor(old_file("v1")) as migrated, golden.cook(tmp_path / "new.db") as new:
        for monitor in (migrated, new):
            golden.go_on(monitor)
        assert golden.result_of(migrated) == pytest.approx(golden.result_of(new), nan_ok=True)
        assert migrated.status() == new.status()
        with pytest.raises(se.InputError, match="a third label"):
            migrated.add_labels(7, "eggs")


def test_open_rows_take_labels_and_corrections_and_settled_ones_are_compacted(old_file):
    row, labels, scores, times = golden.class_rows()
    with se.Monitor(old_file("v1-classes")) as monitor:
        kept = row >= monitor.status()["dropped"]
        assert 0 < kept.sum() < len(row)
        with pytest.warns(RuntimeWarning, match="compacted or evicted"):
            counts = monitor.add_predictions(row, scores, time=times, unit=row // 3)
        assert (counts["added"], counts["duplicates"]) == (0, monitor.status()["open"])
        assert query(monitor, "SELECT label FROM scored_rows WHERE id = '195'").label.tolist() == ["1"]
        monitor.add_labels(row[190:], labels[190:], time=199)
        expected = {
            "count": kept.sum(),
            "accuracy": accuracy_score(labels[kept], scores[kept].argmax(axis=1)),
            "log_loss": log_loss(labels[kept], scores[kept]),
        }
        assert_close(monitor.between(None, None).compute().overall, expected, 1e-9)
        with pytest.raises(se.InputError, match="A change of ttl cannot apply to the panes from"):
            monitor.configure(ttl=None)
        with pytest.raises(se.InputError, match="unit"):
            monitor.add_predictions("new", scores[0], time=199)


def test_a_named_state_is_known_by_its_counts(old_file):
    with se.Monitor(old_file("v1")) as monitor:
        (other := monitor.template).update(["ham"], [0.5], time=0, by={"a": 1, "b": "ham"})
        with pytest.raises(se.InputError, match=r"'first' was added before.*\n.*compacted"):
            monitor.add(other, source="first", on_conflict="replace")
        monitor.delete(start=0, end=20)
        monitor.delete(start=20, end=40)
        assert monitor.add(other, source="first")["added"] == 1


def test_deleting_the_migrated_version_leaves_none_of_its_counts(old_file):
    with se.Monitor(old_file("v1-files")) as monitor:
        monitor.delete(model_version="default")
        monitor.add_predictions("a", 0.5, time=0, by={"g": "a"}, model_version="v2")
        assert {key: count for key, count in golden.counts_of(monitor).items() if count} == {
            "open": 1,
            "pending": 1,
            "early": 100,  # The labels stay.
        }


def test_files_that_were_read_count_once_when_renamed_or_grown(old_file, new_location, tmp_path):
    with se.Monitor(old_file("v1-files")) as monitor:
        monitor.copy(location := new_location())

    def ingest(name, log, count, status=0):
        flags = ["--id", "id"] if log == 2 else []
        path = golden.write_log(tmp_path / name, log, count)
        return invoke("monitor", "ingest", location, path, *golden.COLUMNS, *flags, status=status)

    for log in range(3):
        assert "of the files had been read before" in ingest(f"renamed {log}.csv", log, 200).stdout
    assert "but is shorter" in " ".join(ingest("short.csv", 0, 150, status=2).stderr.split())
    assert_as_recorded(location, "v1-files")
    for name, count in [("grown", 230), ("grown", 260), ("rotated", 260), ("rotated", 300)]:
        for log in (0, 2):
            ingest(f"{name} {log}.csv", log, count)
    assert "late 30" in ingest("into a settled pane.csv", 1, 230).stdout
    rows = pd.concat(pd.DataFrame(golden.log_rows(*log)) for log in enumerate([300, 200, 300]))
    with se.Monitor(location) as monitor:
        expected = {"count": 800, "roc_auc": roc_auc_score(rows.y, rows.p)}
        assert_close(monitor.between(None, None).compute().overall, expected, 1e-9)


def open_and_close(path):
    se.Monitor(path).close()


def die_while_opening(path, line, visit):
    handle(partial(open_and_close, path), line, visit, lambda: os.kill(os.getpid(), signal.SIGKILL))


def test_a_migration_that_is_killed_at_any_line_leaves_the_old_file(old_file):
    visits, path = Counter(), old_file("v1", "killed.db")
    lines = lines_of(partial(open_and_close, old_file("v1")), within=migration.__name__)
    for line in lines:
        visits[line] += 1
        if visits[line] in (1, 4, 9):
            child = FORK.Process(target=die_while_opening, args=(path, line, visits[line]))
            child.start()
            child.join(60)
            assert (child.exitcode, version_of(path)) == (-signal.SIGKILL, 1), line
    assert len(visits) > 20
    assert_as_recorded(path, "v1")


def test_a_migration_on_a_full_disk_says_so_and_can_be_tried_again(old_file):
    path = old_file("v1")
    with full_disk(room=40_000), pytest.raises(OSError, match="is full"):
        se.Monitor(path)
    assert version_of(path) == 1
    assert_as_recorded(path, "v1")


def open_at_once(path, barrier):
    barrier.wait(60)
    assert_as_recorded(path, "v1")


def test_processes_that_open_it_at_once_migrate_it_once(old_file):
    arguments = old_file("v1"), FORK.Barrier(4)
    children = [FORK.Process(target=open_at_once, args=arguments) for _ in range(4)]
    for child in children:
        child.start()
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0] * 4
