"""What a search for changes costs, how often it cries wolf, and how soon it finds a dead segment."""

import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import streameval as se
from bench.measure import Row, speed_ratio
from tests.statistics.findings.fraud import DAY, DEAD, fraud

HEALTHY_WORLDS, BROKEN_WORLDS = 60, 25


def filled(rows: tuple, max_bins: int = 65_536) -> se.Windowed:
    labels, scores, named = rows
    live = se.Windowed(se.Sliced(se.BinaryEvaluator(max_bins=max_bins), cross=True), "1d", None)
    for start in range(0, len(labels), 65_536):
        at = slice(start, start + 65_536)
        by = {name: own[at] for name, own in named["by"].items()}
        live.update(labels[at], scores[at], time=named["time"][at], by=by)
    assert live.dropped == 0  # A read, which folds the rows that wait.
    return live


def speed() -> Row:
    rows, adding, searching = fraud(0, days=14), [], []
    for _ in range(5):
        start, live, middle = time.perf_counter(), filled(rows), time.perf_counter()
        se.changes(live, "7d")
        adding.append(middle - start)
        searching.append(time.perf_counter() - middle)
    ours, theirs = min(searching), min(adding)
    work, peer = "`changes` on 14 days by 131 slices", f"adding those 1.4M rows: {theirs * 1e3:,.0f} ms"
    return Row(work, f"{ours * 1e3:,.0f} ms", "faster", ours < theirs, peer, speed_ratio(ours, theirs))


def false_alarms(uneven: bool, seed: int) -> int:
    live = filled(fraud(seed, days=14, dead_from=14, uneven=uneven), 1024)
    return sum(bool(se.changes(live, "7d", at=day * DAY)) for day in range(8, 15))


def first_findings(seed: int) -> list[bool]:
    """Whether the dead segment leads after one day and after two, and then has its country under it."""
    live = filled(fraud(seed), 1024)
    days = [se.changes(live, "7d", at=day * DAY)[:1] for day in (11, 12)]
    related = [(own.column, own.value) for leader in days[1] for own in leader.related]
    return [
        *([(own.column, own.value) for own in day] == [DEAD] for day in days),
        ("country", "BR") in related,
    ]


def all_rows() -> Iterator[Row]:
    yield speed()
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for uneven, name in enumerate(["healthy days", "healthy days of unequal size and base rates"]):
            alarms, calls = (
                sum(pool.map(partial(false_alarms, uneven), range(HEALTHY_WORLDS))),
                7 * HEALTHY_WORLDS,
            )
            yield Row(f"False alarms on {name}", f"{alarms} in {calls} calls", "1%", alarms <= calls / 100)
        one, two, parent = map(sum, zip(*pool.map(first_findings, range(BROKEN_WORLDS)), strict=True))
    figure = f"{one} after a day, {two} after two, with its country under it in {parent}"
    yield Row(
        f"A dead segment leads, in {BROKEN_WORLDS} runs", figure, "all in two days", two == BROKEN_WORLDS
    )
