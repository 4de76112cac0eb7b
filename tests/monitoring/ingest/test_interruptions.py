"""Each row counts once through kills, concurrent ingests, and a log that is rotated as it is read."""

import gzip
import shutil
import signal
from pathlib import Path

import pytest

from tests.monitoring.ingest.interrupting import before_statement, ingest_in_child
from tests.monitoring.store.killing import PROCESSES, started
from tests.monitoring.store.traffic import assert_holds, location_of, query, traffic

WAYS = pytest.mark.parametrize("ids", ["", "--id id"], ids=["whole", "by id"])
ROWS = traffic(1500)


@WAYS
def test_a_killed_ingest_resumes_after_an_overlapping_file_has_come(command, monitor, tmp_path, ids):
    ROWS[:1000].to_csv("a.csv")
    ROWS[150:].to_csv("b.csv")
    (child := started(ingest_in_child, tmp_path, location_of(monitor), f"a.csv {ids}")).join()
    assert child.exitcode == -signal.SIGKILL
    assert query(monitor, "SELECT count(*) AS count FROM predictions")["count"][0] == 200
    command(f"ingest b.csv a.csv {ids}")
    assert_holds(monitor, ROWS)


@WAYS
def test_concurrent_ingests_of_overlapping_files_count_each_row_once(monitor, tmp_path, ids):
    for name, rows in {"a": ROWS[:1000], "b": ROWS[98:1200], "c": ROWS[499:]}.items():
        rows.to_csv(name)
    barrier, location = PROCESSES.Barrier(4), location_of(monitor)
    children = [started(ingest_in_child, tmp_path, location, f"{name} {ids}", barrier) for name in "aabc"]
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * 4
    assert_holds(monitor, ROWS)


@WAYS
@pytest.mark.parametrize("way", ["rename", "copytruncate"])
@pytest.mark.parametrize("moment", ["FROM finished_files", "first_row_digest =", "UPDATE sources"])
def test_a_log_that_is_rotated_during_an_ingest_counts_once(command, monitor, ids, way, moment):
    def rotate():
        (shutil.move if way == "rename" else shutil.copy)("log.csv", "log.csv.1")
        ROWS[900:1200].to_csv("log.csv")

    ROWS[:100].to_csv("log.csv")
    command(f"ingest log.csv {ids}")
    ROWS[:900].to_csv("log.csv")
    with before_statement(1, rotate, moment):
        command(f"ingest log.csv {ids}")
    ROWS[900:].to_csv("log.csv")
    Path("log.csv.2.gz").write_bytes(gzip.compress(Path("log.csv.1").read_bytes()))
    command(f"ingest log.csv log.csv.2.gz log.csv.1 {ids}")
    assert_holds(monitor, ROWS)


@pytest.mark.parametrize("kind", ["", "--id id --predictions"])
def test_pipes_that_repeat_grow_and_overlap_count_once(command, monitor, kind):
    for rows in (ROWS[:600], ROWS[:600], ROWS[:900], ROWS[300:]):
        command(f"ingest {kind} -", stdin=rows.to_csv())
    if kind:
        command("ingest --id id --labels -", stdin=ROWS.to_csv())
    assert_holds(monitor, ROWS)
