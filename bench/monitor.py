"""The monitor on both databases: ingest, size on disk, the dashboard, a scrape, and what history costs."""

import base64
import contextlib
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import psycopg

import streameval as se
from bench.measure import Row, best_times, race, speed_ratio
from tests import postgres
from tests.monitoring.service.serving import TOKEN, ask, serving, wait_for_steps
from tests.statistics.findings.fraud import DAY, fraud

START, BATCH = 1_735_689_600, 1 << 17
LAST_RELEASE = "0c0377b"  # The commit of 0.2.0.
BY = ["--by", "country", "--by", "device", "--by", "app", "--cross"]
COLUMNS = ["--label", "y", "--score", "p", "--time", "ts"]


def traffic(per_day: int, days: int, seed: int = 0) -> pd.DataFrame:
    labels, scores, named = fraud(seed, per_day, days)
    random = np.random.default_rng(seed)
    times = START + np.sort(named["time"] + random.integers(0, DAY, len(labels)))
    ids = [f"{own:016x}" for own in random.integers(0, 2**63, len(labels)).tolist()]
    # With all the digits of a float64, which is the harder case to store.
    return pd.DataFrame(
        {
            "id": ids,
            "y": labels * 1,
            "p": scores + random.random(len(ids)) * 1e-9 * (scores < 0.9),
            "ts": times,
            **named["by"],
        }
    )


class Database(NamedTuple):
    name: str
    new_location: Callable[[], str]
    bare: Callable[[str, pd.DataFrame], None]
    size: Callable[[str], int]


# The command, which then prints its peak memory.
MEASURED = """
import atexit, bench.measure, streameval.cli
atexit.register(lambda: print(bench.measure.peak_bytes()))
streameval.cli.main()
"""


def command(*words: object) -> int:
    """Run the command in a process of its own, and return its peak memory."""
    done = subprocess.run([sys.executable, "-c", MEASURED, *map(str, words)], check=True, capture_output=True)
    return int(done.stdout.split()[-1])


def create(location: str) -> se.Monitor:
    return se.Monitor.create(location, se.BinaryEvaluator(), by=["country", "device", "app"], cross=True)


def ingest(location: str, rows: Path) -> int:
    create(location).close()
    return command(
        "monitor", "ingest", location, rows, "--id", "id", "--label-time", "ts", "--no-settle", *COLUMNS
    )


def batches_of(rows: pd.DataFrame, *names: str) -> Iterator[list[list[object]]]:
    for start in range(0, len(rows), BATCH):
        yield [rows[name][start : start + BATCH].tolist() for name in names]


def bare_sqlite(path: str, rows: pd.DataFrame) -> None:
    """As durable as ours, with the same batches and cache, and with its rows already in memory."""
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -65536;"
            "CREATE TABLE rows (id TEXT PRIMARY KEY, p REAL, ts INTEGER, y INTEGER)"
        )
        for statement, names in (
            ("INSERT INTO rows VALUES (?, ?, ?, NULL)", ["id", "p", "ts"]),
            ("UPDATE rows SET y = ? WHERE id = ?", ["y", "id"]),
        ):
            for columns in batches_of(rows, *names):
                with database:
                    database.executemany(statement, zip(*columns, strict=True))


def bare_postgres(url: str, rows: pd.DataFrame) -> None:
    """The same, with one statement for each batch, which is many times faster than one for each row."""
    insert = "INSERT INTO rows SELECT * FROM unnest(%b::text[], %b::float8[], %b::int8[])"
    update = "UPDATE rows SET y = new.y FROM unnest(%b::int[], %b::text[]) new (y, id) WHERE rows.id = new.id"
    with psycopg.connect(url, autocommit=True) as database:
        database.execute("CREATE TABLE rows (id text PRIMARY KEY, p float8, ts int8, y int)")
        for statement, names in ((insert, ["id", "p", "ts"]), (update, ["y", "id"])):
            for columns in batches_of(rows, *names):
                database.execute(statement, columns)


def size_in_postgres(url: str) -> int:
    tables = "pg_class WHERE relkind = 'r' AND relnamespace = current_schema()::regnamespace"
    with psycopg.connect(url) as database:
        return int(database.execute(f"SELECT sum(pg_total_relation_size(oid)) FROM {tables}").fetchone()[0])


def by_id(folder: Path, database: Database) -> Iterator[Row]:
    (rows := traffic(71_429, 14)).to_parquet(file := folder / "million.parquet", row_group_size=BATCH)
    locations, peaks = [], []

    def ours() -> None:
        locations.append(database.new_location())
        peaks.append(ingest(locations[-1], file))

    work = f"{database.name}: ingest of 1M predictions and 1M labels by id, whole process"
    yield race(
        work,
        ours,
        "bare inserts and updates",
        lambda: database.bare(database.new_location(), rows),
        1 / 1.5,
        2,
    )
    traffic(71_429, 42).to_parquet(longer := folder / "three million.parquet", row_group_size=BATCH)
    small, large = max(peaks), ingest(database.new_location(), longer)
    figures = f"{large / 1e6:.0f} MB", f"of 1M: {small / 1e6:.0f} MB", f"{large / small:.2f}x"
    yield Row(
        f"{database.name}: peak memory of 3M", figures[0], "the same", large < 1.15 * small, *figures[1:]
    )
    with se.Monitor(locations[0]) as monitor:
        (took,) = best_times(lambda: monitor.settle(until=START + 14 * DAY), rounds=1)
    size = database.size(locations[0])
    figure = f"{size / 1e6:.0f} MB on disk, after {took:.0f} s"
    yield Row(
        f"{database.name}: the 1M settled, in 131 slices by the hour", figure, "under 500 MB", size < 500e6
    )

    def whole() -> None:
        create(location := database.new_location()).close()
        command("monitor", "ingest", location, file, "--no-settle", *COLUMNS)

    work = f"{database.name}: ingest of those rows with their labels, and no ids"
    yield race(
        work,
        whole,
        "`evaluate`",
        lambda: command("evaluate", file, *BY, *COLUMNS, "--window", "1h"),
        1 / 3,
        1,
    )


def sparse_year(folder: Path, database: Database) -> Iterator[Row]:
    rows = traffic(24, 365).assign(ts=START + 3600 * np.arange(24 * 365))
    rows.to_csv(file := folder / "year.csv", index=False)
    for way, options in (("by id", ["--id", "id"]), ("without ids", [])):

        def ours(options: list[str] = options) -> None:
            command("monitor", "init", location := database.new_location())
            command("monitor", "ingest", location, file, *options, *COLUMNS)
            command("monitor", "report", location)

        work = f"{database.name}: `init`, `ingest` {way} and `report` on a year of one row an hour"
        yield race(
            work, ours, "`evaluate`", lambda: command("evaluate", file, *COLUMNS, "--window", "1d"), 1 / 8, 2
        )


class Cost(NamedTuple):
    """Seconds by the clock, and of CPU time, which a busy machine disturbs less."""

    wall: float
    cpu: float

    def __str__(self) -> str:
        return f"{self.wall * 1e3:,.0f} ms ({self.cpu * 1e3:,.0f} of CPU)"


def clocks(server: int | None = None) -> np.ndarray:
    """Return the time, and the CPU time so far of a running process or else of the finished children."""
    if server is None:
        return np.array([time.perf_counter(), sum(os.times()[2:4])])
    ticks = Path(f"/proc/{server}/stat").read_text().rpartition(")")[2].split()[11:13]
    return np.array([time.perf_counter(), sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")])


def cost_of(work: Callable[[], object], server: int | None = None) -> Cost:
    before = clocks(server)
    work()
    return Cost(*clocks(server) - before)


def best_of(costs: Iterator[Cost]) -> Cost:
    return Cost(*np.min(list(costs), axis=0))


def dashboard(folder: Path, database: Database) -> Iterator[Row]:
    """Time a server on a monitor that `ingest` has filled, and that no check or page has read."""
    (rows := traffic(100_000, 14)).to_parquet(file := folder / "fortnight.parquet")
    create(path := database.new_location()).close()
    command("monitor", "ingest", path, file, "--id", "id", "--label-time", "ts", *COLUMNS)
    options = *BY, *COLUMNS, "--window", "1d", "--reference", "7d", "--json"
    theirs = best_of(cost_of(lambda: command("evaluate", file, *options)) for _ in range(3))
    last, sent = rows[-100:], count(len(rows) + 100, 100)

    def get(view: str) -> Any:
        status, answer = ask(f"{address}/{view}")
        assert status == 200
        return answer

    def after_new_rows() -> Cost:
        """The rows go into the last closed day, so the findings must be sought again too."""
        total = next(sent)
        ids = [f"new {total} {number}" for number in range(100)]
        monitor.add_predictions(ids, last.p, time=last.ts, by=last[["country", "device", "app"]])
        monitor.add_labels(ids, last.y, time=last.ts)
        answers = []
        # Without a parameter, the server would send the page that its worker had prepared.
        cost = cost_of(lambda: answers.extend(map(get, ["?window=1d", "report", "metrics"])), server.pid)
        assert f"{total:,}" in answers[0]
        assert (answers[1]["metrics"]["count"], len(answers[1]["slices"])) == (total, 131)
        return cost

    start = time.perf_counter()
    with serving(path) as (address, server), se.Monitor(path) as monitor:
        assert f"{len(rows):,}" in get("")
        first_page = Cost(*clocks(server.pid) - [start, 0])
        wait_for_steps(address, patience=600)
        first_check = Cost(*clocks(server.pid) - [start, 0])
        get("report")
        while cost_of(lambda: time.sleep(0.5), server.pid).cpu > 0.05:  # It is filling `metric_history`.
            pass
        again = best_of(after_new_rows() for _ in range(3))
    for work, ours, share in (
        (
            "The dashboard of 1.4M rows in 14 days by 131 slices: from the server's launch to its first "
            "page, with only the panes' arrays cached, as `ingest` stores them",
            first_page,
            0.5,
        ),
        ("The same, to the end of its first check", first_check, None),
        (
            "After 100 new rows in the last day, with the other days in memory: a page and `/report` "
            "computed anew, and a scrape of what the worker has prepared",
            again,
            0.25,
        ),
    ):
        wall, cpu = np.divide(ours, theirs)
        target, holds = (f"under {share} of both", max(wall, cpu) < share) if share else ("none", True)
        ratio = f"{wall:.2f}x its time ({cpu:.2f}x of CPU)"
        yield Row(work, str(ours), target, holds, f"`evaluate --json`: {theirs}", ratio)


def scrape(folder: Path, database: Database) -> Iterator[Row]:
    """Scrape this release and the last, each with its own monitor of the same rows."""
    archive = subprocess.check_output(
        ["git", "archive", LAST_RELEASE, "streameval"], cwd=Path(__file__).parents[1]
    )
    (old := folder / "last release").mkdir()
    subprocess.run(["tar", "-x", "-C", old], input=archive, check=True)
    program = f"import sys; sys.path.insert(0, {str(old)!r}); import streameval.cli; streameval.cli.main()"
    rows = traffic(30_000, 10)
    rows["shop"] = np.random.default_rng(0).integers(0, 1000, len(rows)).astype(str)
    rows.to_parquet(file := folder / "shops.parquet")
    ours, theirs = database.new_location(), database.new_location()
    for location, start in ((ours, ["-m", "streameval"]), (theirs, ["-c", program])):
        for words in (
            ["init", location, "--by", "shop", "--step", "1d", "--ttl", "2d"],
            ["ingest", location, file, "--id", "id", "--label-time", "ts", *COLUMNS],
        ):
            subprocess.run([sys.executable, *start, "monitor", *words], check=True, capture_output=True)
    series, password = {}, base64.b64encode(f":{TOKEN}".encode()).decode()
    token = {"Authorization": f"Basic {password}"}  # 0.2.0 misreads a bearer token with an "=" inside.

    def scraped(address: str) -> float:
        start = time.perf_counter()
        status, text = ask(f"{address}/metrics", **token)
        took = time.perf_counter() - start
        assert (status, text.count("\nstreameval_roc_auc{")) == (200, 1000)
        series[address] = sum(not line.startswith("#") for line in text.splitlines())
        return took

    with serving(ours) as (new_address, _), serving(theirs, program=program) as (old_address, _):
        wait_for_steps(new_address, patience=1200)
        ask(
            old_address, **token
        )  # This waits until it has drawn its first page, which would slow its scrapes.
        rounds = [(scraped(new_address), scraped(old_address)) for _ in range(3)]
    new_time, old_time = map(min, zip(*rounds, strict=True))
    yield Row(
        "A scrape of `/metrics` with 1,000 slices",
        f"{new_time * 1e3:,.0f} ms, {series[new_address]:,} series",
        "10x faster",
        10 * new_time < old_time,
        f"0.2.0: {old_time * 1e3:,.0f} ms, {series[old_address]:,} series",
        speed_ratio(new_time, old_time),
    )


def history(folder: Path, database: Database) -> Iterator[Row]:
    def cost(days: int, ids: str) -> list[float]:
        by, rows = ["country", "device", "app"], traffic(10_000, days + 1)
        if ids == "ascending":
            rows["id"] = np.sort(rows.id)
        monitor = create(location := database.new_location())

        def add(batch: pd.DataFrame) -> None:
            monitor.add_predictions(batch.id, batch.p, time=batch.ts, by=batch[by])
            monitor.add_labels(batch.id, batch.y, time=batch.ts)

        def read() -> None:
            with se.Monitor(location) as reopened:  # So that nothing comes from memory.
                reopened.between(START + days * DAY, None).compute()

        add(rows[: 10_000 * days])
        batches = (rows[at : at + 1000] for at in range(10_000 * days, len(rows), 1000))
        times = [*best_times(lambda: add(next(batches)), rounds=9), *best_times(read, rounds=5)]
        tracemalloc.start()
        add(next(batches))
        read()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return [1e3 * took for took in times] + [peak / 1e6]

    works = "adding 1,000 predictions and labels", "reading a day of 10,000 rows", "the peak memory of both"
    for ids in ("ascending", "random"):
        for work, unit, short, long in zip(
            works, ("ms", "ms", "MB"), cost(7, ids), cost(70, ids), strict=True
        ):
            work, peer = f"{database.name}, {ids} ids: {work}, on 70 days", f"on 7 days: {short:.0f} {unit}"
            yield Row(
                work, f"{long:.0f} {unit}", "the same", long < 1.3 * short, peer, f"{long / short:.1f}x"
            )


def rows_of(part: Callable[[Path, Database], Iterator[Row]], *, on_postgres: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder, numbers = Path(name), count()
        if on_postgres:
            with postgres.running_server() as server:
                yield from part(
                    folder, Database("PostgreSQL", server.new_url, bare_postgres, size_in_postgres)
                )
        else:
            files = Database(
                "SQLite",
                lambda: f"{folder}/{next(numbers)}.db",
                bare_sqlite,
                lambda path: Path(path).stat().st_size,
            )
            yield from part(folder, files)


def dashboard_rows() -> Iterator[Row]:
    return rows_of(dashboard, on_postgres=False)


def all_rows() -> Iterator[Row]:
    for on_postgres in (False, True):
        for part in (by_id, sparse_year, history):
            yield from rows_of(part, on_postgres=on_postgres)
    yield from dashboard_rows()
    yield from rows_of(scrape, on_postgres=False)
