"""What only a monitor on PostgreSQL can meet: passwords, other users, a lost connection, and copies."""

import logging
import multiprocessing
import pickle
import socket
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import run
from sys import executable
from urllib.parse import quote

import pandas as pd
import pytest

import streameval as se
from streameval.errors import StoreError
from streameval.monitoring.store import database
from streameval.monitoring.store.locations import database_at
from tests.monitoring.store import killing
from tests.monitoring.store.killing import PROCESSES, acknowledged, calls_of, started, wait_until
from tests.monitoring.store.traffic import DAY, START, assert_holds, label, predict, query, traffic
from tests.postgres import PASSWORD
from tests.running import invoke

psycopg = pytest.importorskip("psycopg")

# Wherever a parser might cut one of these, what it took for the host would be loopback.
ODD_PASSWORDS = [
    *(f"zq1{mark}zq2" for mark in ["", "/", ":", "%", " ", "?", "#", "'", "\\", "%00", "\udcff"]),
    *(f"zq1@127.0.0.1:{{port}}{mark}zq2" for mark in ["/", "/zq3?", "?user=", ":"]),
    "zq1" * 30,
]
COMMANDS = "init", "configure", "ingest", "report", "delete", "serve"


@pytest.fixture
def url(postgres_server):
    return postgres_server.new_url()


def created(location, **settings):
    return se.Monitor.create(location, se.BinaryEvaluator(), by=["g"], step="1d", **settings)


def filled(location, rows):
    predict(monitor := created(location), rows)
    label(monitor, rows)
    return monitor


def execute(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else None


def new_user(url, password):
    """Make a user who may only read the monitor at `url`, and return the name."""
    ((name,),) = execute(url, "SELECT current_schema()")
    execute(url, psycopg.sql.SQL(f"CREATE USER {name} PASSWORD {{}}").format(password))
    execute(url, f"GRANT USAGE ON SCHEMA {name} TO {name}")
    execute(url, f"GRANT SELECT ON ALL TABLES IN SCHEMA {name} TO {name}")
    return name


@pytest.fixture
def bad_locations(postgres_server, tmp_path, monkeypatch):
    """Places that cannot be opened. Every part of each one's password has "zq" in it, or is the real one."""
    monkeypatch.chdir(tmp_path)
    # A URL that is misread must not fall back on a server that is not the test's.
    monkeypatch.setenv("PGHOST", "127.0.0.1")
    monkeypatch.setenv("PGPORT", str(postgres_server.port))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))  # It does not listen, and keeps the port from anyone else.
        port = postgres_server.port
        host, passwords = f"127.0.0.1:{port}", [password.format(port=port) for password in ODD_PASSWORDS]
        wrong = f"postgresql://monitor:zq1@{host}/postgres"
        yield [
            *(f"postgresql://monitor:{password}@{host}/postgres" for password in passwords),
            *(f"postgresql://monitor@{host}/postgres?password={password}" for password in passwords),
            f"postgresql://{host}/postgres?password=zq1@{host}/zq2",
            f"postgresql://monitor:zq1@127.0.0.1:{unused.getsockname()[1]}/postgres",
            f"postgresql://monitor:{PASSWORD}@{host}/absent",
            f"postgresql://ann@office:zq1@{host}/postgres",
            "postgresql://monitor:zq1/postgres",
            f"{wrong}?sslpassword=zq2&nonsense=1",
            f"{wrong}?port=none",
            Path(wrong),
            Path(wrong).absolute(),
            *(prefix + wrong for prefix in [" ", '"', "jdbc:", "URL="]),
            *(wrong.replace("postgresql://", start) for start in ["mysql://", "pg8://", "postgresql:", ""]),
            f"host=127.0.0.1 port={port} password=zq1",
        ]
    assert [*tmp_path.iterdir()] == []


def has_password(text):
    return "zq" in text or PASSWORD[:5] in text or PASSWORD[-5:] in text


def test_no_error_and_no_log_has_a_password(bad_locations, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "sqlalchemy")
    faults = []
    for location in bad_locations:
        for opener in (se.Monitor, created):
            with pytest.raises(Exception, match=r".") as caught:
                opener(location)
            text = "".join(traceback.format_exception(caught.value)) + repr(caught.value)
            if has_password(text) or not isinstance(caught.value, se.Error):
                faults.append((location, caught.value))
    assert faults == []
    assert not has_password(caplog.text)


def test_no_command_prints_a_password(bad_locations, tmp_path_factory):
    created(path := tmp_path_factory.mktemp("good") / "m.db").close()
    lines = [["monitor", name, bad_locations[0]] for name in COMMANDS]
    lines += [["monitor", "compact", bad_locations[0], "--before=2025-01-01"]]
    lines += [["monitor", "compare", bad_locations[0], "v1", "v2"]]
    lines += [["monitor", "copy", bad_locations[0], "copy.db"]]
    lines += [["monitor", "copy", path, location] for location in bad_locations]
    for url in [location for location in bad_locations if str(location).startswith("postgresql://")]:
        if "@" in url or "=" in url:  # Otherwise nothing marks a password.
            lines += [[url], ["monitor", url, "report"], ["monitor", "report", path, url]]
            lines += [["monitor", "ingest", path, url], ["monitor", "compare", path, url, "v2"]]
            lines += [
                ["monitor", "compact", path, "--before", url],
                ["monitor", "serve", "--port", url, path],
            ]
    outputs = ["".join(invoke(*line, status=2)) for line in lines]
    assert [output.splitlines()[-2:] for output in outputs if has_password(output)] == []


def test_the_command_keeps_the_example_of_a_url_whole(postgres_server):
    printed = invoke("monitor", "report", "postgresql://monitor:zq1/postgres", status=2)
    assert ("@host:5432/database" in printed.stderr, "%40" in printed.stderr) == (True, True)


def test_any_password_works_once_it_is_escaped(url):
    filled(url, rows := traffic(200)).close()
    user, escaped = new_user(url, password := "zq1@/:% ?#'&=猫"), quote(password, safe="")
    start = f"monitor:{PASSWORD}@"
    for location in (
        url.replace(start, f"{user}:{escaped}@"),
        url.replace(start, f"{user}@") + f"&password={escaped}",
    ):
        with se.Monitor(location) as monitor:
            assert_holds(monitor, rows)
            assert not has_password(repr(monitor) + invoke("monitor", "report", location, "--json").stdout)


def test_only_one_of_several_processes_creates_a_monitor(url):
    with pytest.raises(se.InputError, match="There is no monitor"):
        se.Monitor(url)
    barrier = PROCESSES.Barrier(4)
    processes = [started(killing.create, url, barrier) for _ in range(4)]
    for process in processes:
        process.join(120)
    assert sorted(process.exitcode for process in processes) == [0, 3, 3, 3]
    with se.Monitor(url) as monitor:
        predict(monitor, rows := traffic(200))
        label(monitor, rows)
        with pytest.raises(se.InputError, match="exists already"):
            created(url)
        assert_holds(monitor, rows)


@pytest.mark.parametrize(
    ("kind", "name"), [("TABLE", "labels"), ("VIEW", "predictions"), ("TABLE", "scored_rows")]
)
def test_a_monitor_lives_beside_other_tables_and_takes_over_none(url, kind, name):
    execute(url, f"CREATE TABLE orders AS SELECT 7; CREATE {kind} {name} AS SELECT 8")
    with pytest.raises(se.InputError, match=rf"(?s){name}.*schema of its own"):
        created(url)
    assert execute(url, f"SELECT * FROM {name}") == [(8,)]
    execute(url, f"DROP {kind} {name}")
    with filled(url, rows := traffic(200)) as monitor:
        assert_holds(monitor, rows)
    assert execute(url, "SELECT * FROM orders") == [(7,)]


def test_a_user_who_may_only_read_gets_results_and_copies(url, tmp_path):
    filled(url, rows := traffic()).close()
    with se.Monitor(url.replace("monitor:", f"{new_user(url, PASSWORD)}:")) as monitor:
        assert (len(monitor.changes("1d", "3d")), monitor.status()["joined"]) == (0, len(rows))
        with pytest.raises(StoreError, match="permission denied"):
            predict(monitor, traffic(10, seed=1))
        assert_holds(monitor, rows)
        monitor.copy(tmp_path / "copy.db")
    with se.Monitor(tmp_path / "copy.db") as copy:
        assert_holds(copy, rows)


def test_a_lock_that_is_held_too_long_stops_writers_and_no_reader(url, monkeypatch):
    monkeypatch.setattr(database, "LOCK_TIMEOUT_SECONDS", 0.2)
    rows = traffic(400)
    with filled(url, rows[:200]) as monitor:
        with psycopg.connect(url) as holder:
            holder.execute("SELECT * FROM monitor FOR UPDATE")
            with pytest.raises(StoreError, match=r"stayed locked for 0\.2 s"):
                predict(monitor, rows)
            assert_holds(monitor, rows[:200])
        assert (predict(monitor, rows)["added"], label(monitor, rows)["added"]) == (200, 200)


def test_a_connection_that_is_lost_in_a_batch_adds_nothing(url, caplog):
    rows = traffic(400)
    with filled(url, rows[:200]) as monitor, ThreadPoolExecutor(1) as pool:
        for table in ("predictions", "panes"):  # The first is during the bulk load, and the second after it.
            with psycopg.connect(url) as holder:
                holder.execute(f"LOCK TABLE {table} IN SHARE MODE")
                call = pool.submit(predict, monitor, rows)
                is_blocked = f"{holder.info.backend_pid} = ANY(pg_blocking_pids(pid))"
                end_it = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {is_blocked}"
                wait_until(lambda end_it=end_it: execute(url, end_it))
                with pytest.raises(StoreError, match=r"(?s)connection.*send the rest again"):
                    call.result()
        assert (predict(monitor, rows)["added"], label(monitor, rows)["added"]) == (200, 200)
        assert_holds(monitor, rows)
    assert caplog.text == ""


def test_without_psycopg_the_message_names_the_extra(url):
    code = "import sys; sys.modules['psycopg'] = None; from streameval.cli import main; main()"
    result = run([executable, "-c", code, "monitor", "report", url], capture_output=True, text=True)
    assert (result.returncode, "streameval[postgres]" in result.stderr) == (2, True)


def add_rows(monitor, rows):
    for at in range(0, len(rows), 20):
        predict(monitor, rows[at : at + 20])
        label(monitor, rows[at : at + 20])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_and_pickled_monitors_write_beside_their_parent(url):
    rows = traffic(800)
    with filled(url, rows[:200]) as monitor:
        fork = multiprocessing.get_context("fork")
        children = [fork.Process(target=add_rows, args=(monitor, rows[start::4])) for start in range(2)]
        for child in children:
            child.start()
        add_rows(monitor, rows[2::4])
        with pickle.loads(pickle.dumps(monitor)) as unpickled:
            add_rows(unpickled, rows[3::4])
        for child in children:
            child.join(120)
        assert [child.exitcode for child in children] == [0, 0]
        assert_holds(monitor, rows)


@pytest.mark.parametrize("is_to_postgres", [True, False])
def test_a_copy_is_one_snapshot_though_a_writer_runs(postgres_server, tmp_path, is_to_postgres):
    places = [lambda: str(tmp_path / f"{len([*tmp_path.iterdir()])}.db"), postgres_server.new_url]
    source, new_target = places[not is_to_postgres](), places[is_to_postgres]
    created(source).close()
    rows, log = traffic(40_000), tmp_path / "log"
    calls = calls_of(rows, 0)
    writer = started(killing.write, source, log, calls)
    try:
        for least in (10, 20, 30):
            wait_until(lambda least=least: acknowledged(log) >= least)
            before = acknowledged(log)
            invoke("monitor", "copy", source, target := new_target())
            with se.Monitor(target) as copy:
                status = copy.status()
                assert status["pending"] in (0, 20)
                count = (2 * status["joined"] + status["pending"]) // 20
                assert count >= before
                labelled = [id_ for kind, batch in calls[:count] if kind == "labels" for id_ in batch["id"]]
                assert_holds(copy, rows[rows.id.isin(labelled)])
        assert writer.is_alive()
    finally:
        writer.kill()
        writer.join()


def test_a_copy_there_and_back_keeps_results_status_and_the_files_that_were_read(url, tmp_path):
    rows, whole, added = traffic(1500), traffic(500, seed=1), traffic(500, seed=2)
    rows.to_csv(tmp_path / "ids.csv", index=False)
    whole.to_csv(tmp_path / "whole.csv", index=False)

    def ingest(location):
        columns = "--label=y", "--score=p", "--time=ts"
        files = [f"--{kind}={tmp_path / 'ids.csv'}" for kind in ("predictions", "labels")]
        invoke("monitor", "ingest", location, *files, "--id=id", "--label-time=lts", *columns)
        invoke("monitor", "ingest", location, tmp_path / "whole.csv", *columns)
        with se.Monitor(location) as monitor:
            (panes := monitor.template).update(added.y, added.p, time=added.ts, by={"g": added.g})
            return monitor.add(panes, source="job")

    def contents(location):
        with se.Monitor(location) as monitor:
            statuses = [monitor.status(model_version=name) for name in monitor.model_versions]
            counts = query(monitor, "SELECT count(*) AS n FROM scored_rows").n[0]
            return statuses, counts, monitor.between(None, None).compute().to_json()

    with created(first := tmp_path / "first.db", ttl="2d") as monitor:
        ingest(first)
        monitor.add_predictions(rows.id, 1 - rows.p, time=rows.ts, by={"g": rows.g}, model_version="v2")
        monitor.add_predictions(
            rows.id[-5:], rows.p[-5:] / 2, time=rows.ts[-5:], by={"g": "a"}, on_conflict="keep"
        )
        monitor.add_labels("an orphan", 1)
        monitor.compact(START + DAY)
    expected = contents(first)
    invoke("monitor", "copy", first, url)
    invoke("monitor", "copy", url, last := tmp_path / "last.db")
    assert contents(url) == contents(last) == expected
    for location in (url, last):
        assert ingest(location)["added"] == 0
        assert contents(location)[1:] == expected[1:]
        with se.Monitor(location) as monitor:
            assert_holds(monitor, pd.concat([rows, whole, added]))
        assert "exists already" in invoke("monitor", "copy", first, location, status=2).stderr


def test_a_copy_that_fails_names_its_target_and_leaves_nothing(url, postgres_server):
    execute(url, "CREATE DATABASE western ENCODING LATIN1 TEMPLATE template0")
    target = postgres_server.url.removesuffix("postgres") + "western"
    with filled(url, traffic(200).assign(id=lambda rows: rows.id + "猫")) as monitor:
        with pytest.raises(StoreError, match=r"/western'.*LATIN1"):
            monitor.copy(target)
        assert monitor.status()["joined"] == 200
    assert execute(target, "SELECT * FROM pg_tables WHERE schemaname = 'public'") == []


def test_the_location_for_a_pasted_command_has_the_parameters_given_and_no_password():
    database = database_at("postgresql://me:one@127.0.0.1/db?sslmode=require&password=two&sslpassword=three")
    assert database.short_location == "postgresql://me@127.0.0.1/db?sslmode=require"
