"""Speed and memory with thousands of slices and windows."""

import io
import subprocess
import sys
import tarfile
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from prometheus_client import CollectorRegistry, generate_latest

import streameval as se
from bench.data import predictions
from bench.measure import Row, batches, best_times, race, speed_ratio
from streameval.integrations.prometheus import Collector

BATCH, START, HOUR = 65_536, 1_700_006_400, 3600
ROOT, FIRST_RELEASE = Path(__file__).parents[1], "dd546e0"


def _many_slices() -> tuple[pl.DataFrame, Callable[[], se.Sliced]]:
    """Return 10M rows in 10,000 slices, and a function that adds them to a new `Sliced`."""
    labels, scores = predictions(10_000_000)
    groups = np.random.default_rng(1).integers(0, 10_000, len(labels))
    stream = batches(BATCH, labels, scores, groups)

    def fill() -> se.Sliced:
        sliced = se.Sliced(se.BinaryEvaluator())
        for label, score, group in stream:
            sliced.update(label, score, by={"group": group})
        return sliced

    return pl.DataFrame({"y": labels, "p": scores, "g": groups}), fill


def many_slices() -> Iterator[Row]:
    frame, fill = _many_slices()

    def peer() -> Any:
        positives, ranks = pl.col("y").sum(), (pl.col("p").rank() * pl.col("y")).sum()
        auc = (ranks - positives * (positives + 1) / 2) / (positives * (pl.len() - positives))
        return frame.group_by("g").agg(auc=auc).sort("g")["auc"].to_numpy()

    np.testing.assert_allclose([report["roc_auc"] for report in fill().compute().values()], peer())
    name = f"Polars, AUC alone, {pl.thread_pool_size()} threads"
    yield race("10M rows in 10,000 slices", lambda: fill().compute(), name, peer, 1)


def rereading() -> Iterator[Row]:
    _, fill = _many_slices()
    sliced, registry = fill(), CollectorRegistry()
    sliced.compute()
    work = "Reading 10,000 slices of 10M rows again, unchanged"
    yield race(work, sliced.compute, "from the rows", lambda: fill().compute(), 10, 1)
    registry.register(Collector(sliced))
    (seconds,) = best_times(lambda: generate_latest(registry), rounds=2)
    yield Row("A Prometheus scrape of them", f"{seconds:.1f} s", "under 5 s", seconds < 5)


def memory() -> Iterator[Row]:
    for max_bins, most in ((4096, 70), (65_536, 1059)):
        sliced, held = se.Sliced(se.BinaryEvaluator(max_bins=max_bins)), 0
        for seed in range(10**8 // BATCH + 1):
            groups = np.random.default_rng(10**6 + seed).integers(0, 1000, BATCH)
            sliced.update(*predictions(BATCH, seed), by={"group": groups})
            held = max(held, sliced.nbytes)
        sliced.compute()
        held = max(held, sliced.nbytes) / 1e6
        yield Row(
            f"100M rows in 1,000 slices of {max_bins:,} bins",
            f"{held:,.0f} MB held",
            f"under {most:,} MB",
            held < most,
        )

    batch, groups = predictions(100_000), np.arange(100_000) % 10_000
    tracemalloc.start()
    sliced = se.Sliced(se.BinaryEvaluator())
    sliced.update(*batch, by={"group": groups})
    sliced.compute()
    each = tracemalloc.get_traced_memory()[0] / 10_000
    tracemalloc.stop()
    yield Row("A slice of ten rows", f"{each:.0f} B", "under 400 B", each < 400)


_SAVE_AND_LOAD = """
import sys, timeit, numpy as np, streameval as se
random, week = np.random.default_rng(0), se.Windowed(se.Sliced(se.BinaryEvaluator()), "1h", None)
for hour in range(168):
    scores = random.random(5000, np.float32)
    week.update(random.random(5000) < scores, scores, time=3600 * hour, by={"g": np.arange(5000) % 50})
week.save("week.state")
for action in (lambda: week.save("week.state"), lambda: se.load("week.state")):
    print(min(timeit.repeat(action, "gc.enable()", number=1, repeat=3, globals={"gc": __import__("gc")})))
"""


def storage() -> Iterator[Row]:
    def seconds(package: Path) -> list[float]:
        command = [sys.executable, "-c", f"import sys; sys.path[0] = {str(package)!r}{_SAVE_AND_LOAD}"]
        return [*map(float, subprocess.check_output(command, cwd=folder).split())]

    with tempfile.TemporaryDirectory() as folder:
        release = subprocess.check_output(["git", "archive", FIRST_RELEASE, "streameval"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(release)) as archive:
            archive.extractall(folder, filter="data")
        for verb, ours, theirs in zip(
            ("Saving", "Loading"), seconds(ROOT), seconds(Path(folder)), strict=True
        ):
            figures = (
                f"{ours * 1e3:,.0f} ms",
                "10x faster",
                theirs / ours >= 10,
                f"format 1: {theirs * 1e3:,.0f} ms",
            )
            yield Row(
                f"{verb} a week of hours by 50 slices, 100 rows in each", *figures, speed_ratio(ours, theirs)
            )


def sliding() -> Iterator[Row]:
    for rows, max_bins in ((10, 65_536), (100, 65_536), (2000, 1024)):
        template = se.Sliced(se.BinaryEvaluator(max_bins=max_bins))
        hours, weeks = (se.Windowed(template, size, None, step="1h") for size in ("1h", "7d"))
        for hour in range(14 * 24):
            batch, by = predictions(22 * rows, hour), {"g": np.arange(22 * rows) % 22}
            for own in (hours, weeks):
                own.update(*batch, time=START + HOUR * hour, by=by)
        # Loaded afresh, so that neither side remembers its reports.
        saved = [own.to_bytes() for own in (weeks, hours)]
        ready = [[se.from_bytes(own) for _ in range(2)] for own in saved]
        yield race(
            f"`history()` of 7-day windows by the hour, {rows:,} rows a cell, {max_bins:,} bins",
            lambda: ready[0].pop().history(),  # noqa: B023
            "hourly windows",
            lambda: ready[1].pop().history(),  # noqa: B023
            1 / 5,
            rounds=2,
        )


def all_rows() -> Iterator[Row]:
    for part in (rereading, memory, storage, sliding):
        yield from part()
