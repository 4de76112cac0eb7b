"""Months of simulated traffic through a real monitor: its false alarms, and how soon it finds failures.

It takes most of an hour on two cores. tests/monitoring/alerts/traffic.py describes the traffic.
"""

import multiprocessing
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import streameval as se
from bench.measure import Row
from streameval.monitoring.alerts import checking
from streameval.monitoring.alerts.options import AlertOptions
from tests.monitoring.alerts.traffic import BY, DAY, DEAD, PATTERNS, SLIDE, SLIDE_DAYS, START, Traffic

REFERENCE_DAYS, HEALTHY_DAYS, RUNS = 28, 42, 8
OPTIONS = AlertOptions("1d", f"{REFERENCE_DAYS}d")
# Each failure's kind of incident, and for how many days it is followed to see that no second one opens.
FAILURES = {
    "dead slice": ("performance", 20),
    "stalled predictions": ("predictions_stalled", 8),
    "stalled labels": ("labels_stalled", 8),
    "constant scores": ("scores", 12),
    "slide": ("performance", SLIDE_DAYS),
}


class Outcome(NamedTuple):
    """What became of one failure. Both times are in days since it began."""

    found_after: float
    deadline: float
    incidents: int


def run_days(monitor: se.Monitor, traffic: Traffic, days: range, daily_until: float = np.inf) -> None:
    """Deliver each day's rows, and check at its end. After `daily_until`, only every third day is checked."""
    for day in days:
        traffic.deliver(monitor, day)
        if day % 14 == 0:  # `Monitor.check` would settle every time, which only takes longer.
            monitor.settle()
        if day + 1 <= daily_until or (days[-1] - day) % 3 == 0:
            checking.check(monitor._store, OPTIONS, (START + (day + 1) * DAY) * 10**6)


def healthy_monitor(folder: str, traffic: Traffic, days: int) -> se.Monitor:
    monitor = se.Monitor.create(
        Path(folder, "healthy.db"), se.BinaryEvaluator(), by=BY, cross=True, step="1d"
    )
    for day in range(REFERENCE_DAYS):
        traffic.deliver(monitor, day)
    run_days(monitor, traffic, range(REFERENCE_DAYS, days))
    return monitor


def false_alarms(seed: int, patterns: tuple[str, ...]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        monitor = healthy_monitor(folder, Traffic(seed, patterns), REFERENCE_DAYS + HEALTHY_DAYS)
        return logged([*map(str, monitor.incidents())], seed, patterns)


def follow_failure(healthy: se.Monitor, path: Path, traffic: Traffic, first_day: int) -> Outcome:
    """Go on from a copy of a healthy monitor, with traffic that fails."""
    healthy.copy(path)
    kind, days = FAILURES[traffic.failure]
    deadline = {"slide": SLIDE_DAYS - 1}.get(traffic.failure, 2)
    if traffic.failure == "dead slice":
        *_, label_times = traffic.day(first_day)
        deadline += np.median(label_times) - traffic.fails_at
    with se.Monitor(path) as monitor:
        # The copy has the same revisions, so it need not read its history again.
        for name in ("states", "results"):
            ours, theirs = getattr(monitor._store, name), getattr(healthy._store, name)
            ours._entries, ours._bytes = theirs._entries.copy(), theirs._bytes
        daily_until = 0 if traffic.failure == "slide" else traffic.fails_at + deadline
        run_days(monitor, traffic, range(first_day, first_day + min(days, SLIDE_DAYS - 1)), daily_until)
        incidents = monitor.incidents()[len(healthy.incidents()) :]
    path.unlink()
    place = DEAD if traffic.failure == "dead slice" else (None, None)
    found = [one.opened for one in incidents if (one.kind, one.column, one.value) == (kind, *place)]
    logged([*map(str, incidents)], traffic.seed, traffic.failure)
    found_after = (found[0].timestamp() - START) / DAY - traffic.fails_at if found else np.inf
    return Outcome(found_after, deadline, len(incidents))


def run_with_failures(seed: int) -> tuple[list[str], int, dict[str, Outcome]]:
    """Return the false alarms and the healthy days of one run, and then the outcome of each failure."""
    first_day, outcomes = REFERENCE_DAYS + 28 + seed % 7, {}
    with tempfile.TemporaryDirectory() as folder:
        healthy = healthy_monitor(folder, Traffic(seed, PATTERNS), first_day)
        for failure in FAILURES:
            hour = 0 if failure in ("dead slice", "slide") else 6 * (seed % 3)
            traffic = Traffic(seed, PATTERNS, failure=failure, fails_at=first_day + hour / 24)
            outcomes[failure] = follow_failure(healthy, Path(folder, "failing.db"), traffic, first_day)
        return logged([*map(str, healthy.incidents())], seed, outcomes), first_day - REFERENCE_DAYS, outcomes


def logged(incidents: list[str], *of: object) -> list[str]:
    print(*of, *incidents, sep="\n  ", file=sys.stderr, flush=True)
    return incidents


def false_alarm_row(name: str, alarms: int, days: int) -> Row:
    return Row(
        f"Incidents in healthy traffic: {name}", f"{alarms} in {days} days", "0.5%", alarms <= days / 200
    )


def all_rows() -> Iterator[Row]:
    alone = {"independent days": (), **{pattern: (pattern,) for pattern in PATTERNS}}
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        together = pool.map(run_with_failures, range(RUNS))
        by_pattern = pool.map(false_alarms, range(RUNS, RUNS + len(alone)), alone.values())
        alarms, days, outcomes = zip(*together, strict=True)
        for name, incidents in zip(alone, by_pattern, strict=True):
            yield false_alarm_row(name, len(incidents), HEALTHY_DAYS)
    yield false_alarm_row("all those together", sum(map(len, alarms)), sum(days))
    for failure in FAILURES:
        runs = [outcome[failure] for outcome in outcomes]
        count = sum(run.found_after <= run.deadline and run.incidents == 1 for run in runs)
        taken, allowed, _ = np.median(runs, axis=0)
        name = f"slide of {SLIDE} over {SLIDE_DAYS} days" if failure == "slide" else failure
        figure = f"{count} of {RUNS} runs, typically after {taken:.1f} of the {allowed:.1f} days allowed"
        yield Row(f"Found in time, as one incident: {name}", figure, "90%", count >= 0.9 * RUNS)
