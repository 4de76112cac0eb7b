"""The monitor's store: ingest, size on disk, the dashboard, and what history costs."""

import contextlib
import sqlite3
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

import streameval as se
from bench.measure import Row, best_times, race, speed_ratio
from tests.monitoring.service.serving import ask, serving
from tests.statistics.findings.fraud import DAY, fraud

START, BATCH = 1_735_689_600, 1 << 17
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


def command(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "streameval", *map(str, words)], check=True, capture_output=True)


def ingest(path: Path, rows: Path) -> None:
    command("monitor", "init", path, *BY)
    command("monitor", "ingest", path, rows, "--id", "id", "--label-time", "ts", "--no-settle", *COLUMNS)


def bare(path: Path, rows: pd.DataFrame) -> None:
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
            for start in range(0, len(rows), BATCH):
                with database:
                    columns = (rows[name][start : start + BATCH].tolist() for name in names)
                    database.executemany(statement, zip(*columns, strict=True))


def by_id(folder: Path) -> Iterator[Row]:
    (rows := traffic(71_429, 14)).to_parquet(file := folder / "million.parquet")
    names = (folder / f"{number}.db" for number in count())
    yield race(
        "Ingest of 1M predictions and 1M labels by id, whole process",
        lambda: ingest(next(names), file),
        "bare SQLite inserts and updates",
        lambda: bare(next(names), rows),
        1 / 2,
        rounds=2,
    )
    with se.Monitor(folder / "0.db") as monitor:
        (took,) = best_times(lambda: monitor.settle(until=START + 14 * DAY), rounds=1)
        size = sum(own.stat().st_size for own in folder.glob("0.db*"))
    figure = f"{size / 1e6:.0f} MB on disk, after {took:.0f} s"
    yield Row("Those rows settled, in 131 slices by the hour", figure, "under 80 MB", size < 80e6)

    def whole() -> None:
        command("monitor", "init", path := next(names), *BY)
        command("monitor", "ingest", path, file, *COLUMNS)

    work = "Ingest of those rows with their labels, and no ids"
    yield race(
        work, whole, "`evaluate`", lambda: command("evaluate", file, *BY, *COLUMNS, "--window", "1h"), 1, 2
    )


def dashboard(folder: Path) -> Iterator[Row]:
    (rows := traffic(100_000, 14)).to_parquet(file := folder / "fortnight.parquet")
    ingest(path := folder / "fortnight.db", file)
    (monitor := se.Monitor(path)).settle()
    options = *BY, *COLUMNS, "--window", "1d", "--reference", "7d", "--html", folder / "page.html"
    (theirs,) = best_times(lambda: command("evaluate", file, *options), rounds=2)
    numbers, last = count(), rows[-100:]

    def new_rows() -> None:
        ids = [f"new {next(numbers)}" for _ in range(100)]
        monitor.add_predictions(ids, last.p, time=last.ts, by=last[["country", "device", "app"]])
        monitor.add_labels(ids, last.y, time=last.ts)

    with serving(path) as (address, _):

        def load() -> float:
            start = time.perf_counter()
            assert ask(address)[0] == 200
            return time.perf_counter() - start

        timings = {
            "The dashboard of 14 days by 131 slices, the server's first page": load(),
            "The same, after 100 new rows": min(new_rows() or load() for _ in range(3)),
            "The same, with no new rows": min(load() for _ in range(3)),
        }
    for work, ours in timings.items():
        peer, holds = f"`evaluate --html`: {theirs * 1e3:,.0f} ms", 5 * ours <= theirs or ours < 1.2
        yield Row(
            work, f"{ours * 1e3:,.0f} ms", "5x faster, or about 1 s", holds, peer, speed_ratio(ours, theirs)
        )


def history(folder: Path) -> Iterator[Row]:
    def cost(days: int) -> tuple[float, float]:
        by, rows = ["country", "device", "app"], traffic(10_000, days + 1)
        monitor = se.Monitor.create(
            path := folder / f"{days} days.db", se.BinaryEvaluator(), by=by, cross=True
        )
        old, new = rows[: 10_000 * days], rows[10_000 * days :]
        (panes := monitor.template).update(old.y, old.p, time=old.ts, by=old[by])
        monitor.add(panes)
        batches = (new[at : at + 1000] for at in range(0, 10_000, 1000))

        def add() -> None:
            batch = next(batches)
            monitor.add_predictions(batch.id, batch.p, time=batch.ts, by=batch[by])
            monitor.add_labels(batch.id, batch.y, time=batch.ts)

        (took,) = best_times(add, rounds=9)
        tracemalloc.start()
        monitor = se.Monitor(path)
        add()
        monitor.settle(until=START + (days + 1) * DAY)
        monitor.between(START + days * DAY, None).compute()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return took, peak

    (short, little), (long, much) = cost(14), cost(140)
    figures = (f"{took * 1e3:.0f} ms, {peak / 1e6:.1f} MB" for took, peak in ((long, much), (short, little)))
    yield Row(
        "A batch of 1,000 rows on 140 days of history; the peak of adding, settling and reading a day",
        next(figures),
        "the same",
        long < 1.3 * short and much < 1.3 * little,
        f"on 14 days: {next(figures)}",
        f"{long / short:.1f}x the time, {much / little:.1f}x the memory",
    )


def all_rows() -> Iterator[Row]:
    for part in (by_id, dashboard, history):
        with tempfile.TemporaryDirectory() as folder:
            yield from part(Path(folder))
