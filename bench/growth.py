"""Each job at its benchmark's size, and with ten times the rows, slices, classes or windows."""

import time
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import streameval as se
from bench import multiclass
from bench.data import predictions
from bench.measure import Row, best_times
from bench.ranking import judged
from bench.slices import class_predictions

BATCH, START = 65_536, 1_700_000_000
# Sorting costs n log n, and timings are noisy.
MOST_TIME, MOST_MEMORY = 13, 11


class Job(NamedTuple):
    name: str
    make: Callable[[], se.Accumulator]
    steps: int
    calls: Callable[[int], list[tuple[tuple, dict]]]


def binary(seed: int, size: int = BATCH, **named: Any) -> list:
    labels, scores = predictions(BATCH, seed)
    return [((labels[at : at + size], scores[at : at + size]), named) for at in range(0, BATCH, size)]


def events(seed: int, named: Callable[[int], dict] = lambda at: {}) -> list:
    rows = zip(*(column.tolist() for column in predictions(10_000, seed)), strict=True)
    return [(row, named(at)) for at, row in enumerate(rows, 10_000 * seed)]


def classes(seed: int, width: int, batches: int = 1) -> list:
    labels, logits = multiclass.predictions(256 * batches, width, seed)
    scores = logits if width > 1000 else logits.softmax(1)
    return [(batch, {}) for batch in zip(labels.split(256), scores.split(256), strict=True)]


def query_rows(seed: int) -> list:
    grades, scores = judged(500, 200, 0.1)
    order = np.random.default_rng(seed).permutation(grades.size)
    return [((grades.flat[order], scores.flat[order]), {"query_id": 500 * seed + order // 200})]


def named_minutes(seed: int) -> list:
    labels, scores = predictions(1000, seed)
    rows = zip(np.array(["b", "a"])[labels].reshape(100, 10), scores.reshape(100, 10), strict=True)
    return [(batch, {"time": START + 60 * at}) for at, batch in enumerate(rows, 100 * seed)]


def queries_in_two_hours(seed: int) -> list:
    grades, scores = judged(100, 10, 0.1)
    ids = 100 * seed + np.arange(1000) // 10
    return [((grades.ravel(), scores.ravel()), {"query_id": ids, "time": START + 3600 * (ids % 2)})]


def full_window() -> se.RollingAUC:
    auc = se.RollingAUC()
    auc.update(*predictions(10_000, seed=10**6))
    return auc


JOBS = [
    Job("10M rows, bounded", se.BinaryEvaluator, 153, binary),
    Job("10M rows, exact", lambda: se.BinaryEvaluator(exact=True), 153, binary),
    Job("1M rows in batches of 256", se.BinaryEvaluator, 15, lambda seed: binary(seed, 256)),
    Job("1M scalars", se.BinaryEvaluator, 100, events),
    Job(
        "20,000 rows of 1,000 classes",
        lambda: se.MulticlassEvaluator(1000),
        79,
        lambda seed: classes(seed, 1000),
    ),
    Job("1M rows of 10 classes", lambda: se.MulticlassEvaluator(10), 39, lambda seed: classes(seed, 10, 100)),
    Job("5,000 queries", se.RankingEvaluator, 10, lambda seed: [(judged(500, 200, 0.1), {})]),
    Job("5,000 queries with `query_id`", se.RankingEvaluator, 10, query_rows),
    Job("`RollingAUC`, 20,000 events", full_window, 2, events),
    Job(
        "10M rows over 1,000 slices",
        lambda: se.Sliced(se.BinaryEvaluator()),
        153,
        lambda seed: binary(seed, by={"group": np.random.default_rng(seed + 10**6).integers(0, 1000, BATCH)}),
    ),
    Job(
        "1M events into hours and 50 slices",
        lambda: se.Windowed(se.Sliced(se.BinaryEvaluator()), "1h", "7d"),
        100,
        lambda seed: events(seed, lambda at: {"time": START + at / 100, "by": {"country": at % 50}}),
    ),
    Job(
        "500 minutes, with `pos_label`",
        lambda: se.Windowed(se.BinaryEvaluator(pos_label="a"), "1m", None),
        5,
        named_minutes,
    ),
    Job(
        "10,000 queries in two hours",
        lambda: se.Windowed(se.RankingEvaluator(), "1h", None),
        100,
        queries_in_two_hours,
    ),
]


def cost(job: Job, steps: int) -> tuple[float, int]:
    """The seconds, and the most bytes that the state held."""
    accumulator, seconds, held = job.make(), 0.0, 0
    for seed in range(steps):
        calls, start = job.calls(seed), time.perf_counter()
        for batch, named in calls:
            accumulator.update(*batch, **named)
        seconds += time.perf_counter() - start
        held = max(held, accumulator.nbytes)
    start = time.perf_counter()
    accumulator.compute()
    return seconds + time.perf_counter() - start, max(held, accumulator.nbytes)


def longer_streams() -> Iterator[Row]:
    for job in JOBS:
        (seconds, held), (more_seconds, more_held) = cost(job, job.steps), cost(job, 10 * job.steps)
        slower, larger = more_seconds / seconds, more_held / held
        yield Row(
            f"Ten times {job.name}",
            f"{more_seconds:.1f} s, {more_held / 1e6:,.0f} MB",
            "about 10x or less",
            slower < MOST_TIME and larger < MOST_MEMORY,
            f"a tenth of it: {seconds:.1f} s, {held / 1e6:,.0f} MB",
            f"{slower:.1f}x the time, {larger:.1f}x the state",
        )


class Shape(NamedTuple):
    """The size of a job of many groups. Its rows come in 20 batches, in the order of their time."""

    rows: int
    slices: int = 0
    classes: int = 0
    windows: int = 0

    def __str__(self) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in self._asdict().items() if count)


# Each has a kind of model, a shape, and what grows tenfold. More groups come with more rows.
SHAPES = [
    ("two classes", Shape(20_000, slices=500), ("slices", "rows")),
    ("two classes", Shape(20_000, slices=10, windows=50), ("windows", "rows")),
    ("many classes", Shape(40_000, slices=200, classes=5), ("rows",)),
    ("many classes", Shape(20_000, slices=500, classes=5), ("slices", "rows")),
    ("many classes", Shape(10_000, slices=100, classes=10), ("classes",)),
    ("many classes", Shape(20_000, classes=5, windows=200), ("windows", "rows")),
    ("many classes", Shape(10_000, slices=10, classes=5, windows=10), ("windows", "rows")),
    ("multilabel", Shape(10_000, slices=100, classes=5), ("classes",)),
    ("predicted labels", Shape(100_000, slices=500, classes=30), ("classes",)),
    ("regression", Shape(200_000, slices=200), ("rows",)),
    ("regression", Shape(50_000, slices=1000), ("slices", "rows")),
    ("regression", Shape(50_000, windows=500), ("windows", "rows")),
]


def model_and_columns(kind: str, shape: Shape) -> tuple[se.Accumulator, tuple[np.ndarray, ...]]:
    random = np.random.default_rng(0)
    if kind == "two classes":
        return se.BinaryEvaluator(), predictions(shape.rows)
    if kind == "regression":
        return se.RegressionEvaluator(), tuple(random.normal(size=(2, shape.rows)))
    if kind == "predicted labels":
        return se.ConfusionMatrix(shape.classes), tuple(random.integers(0, shape.classes, (2, shape.rows)))
    labels, scores = class_predictions(shape.rows, shape.classes)
    if kind == "multilabel":
        return se.MultilabelEvaluator(shape.classes), (labels[:, None] == np.arange(shape.classes), scores)
    return se.MulticlassEvaluator(shape.classes), (labels, scores)


def cost_of_shape(kind: str, shape: Shape) -> tuple[float, int]:
    """Return the seconds and the peak bytes that it takes to add the rows and to report on every group."""
    template, columns = model_and_columns(kind, shape)
    groups = np.random.default_rng(1).integers(0, shape.slices or 1, shape.rows)
    hours = START + 3600 * (np.arange(shape.rows) * shape.windows // shape.rows)
    if shape.slices:
        template = se.Sliced(template, max_slices=shape.slices)
    if shape.windows:
        template = se.Windowed(template, "1h", None)

    def run() -> None:
        accumulator, step = template.fresh(), shape.rows // 20
        for rows in (slice(start, start + step) for start in range(0, shape.rows, step)):
            named = {"by": {"group": groups[rows]}} if shape.slices else {}
            named |= {"time": hours[rows]} if shape.windows else {}
            accumulator.update(*(column[rows] for column in columns), **named)
        read = accumulator.history if shape.windows else accumulator.compute
        read()

    (seconds,) = best_times(run, rounds=3)
    tracemalloc.start()
    run()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return seconds, peak


def more_groups() -> Iterator[Row]:
    for kind, shape, grown in SHAPES:
        larger = shape._replace(**{name: 10 * getattr(shape, name) for name in grown})
        (seconds, peak), (more_seconds, more_peak) = cost_of_shape(kind, shape), cost_of_shape(kind, larger)
        yield Row(
            f"Ten times the {' and '.join(grown)}: {kind}, {larger}",
            f"{more_seconds * 1e3:,.0f} ms, {more_peak / 1e6:,.0f} MB at the peak",
            "about 10x or less",
            more_seconds < MOST_TIME * seconds and more_peak < MOST_MEMORY * peak,
            f"a tenth of it: {seconds * 1e3:,.0f} ms, {peak / 1e6:,.1f} MB",
            f"{more_seconds / seconds:.1f}x the time, {more_peak / peak:.1f}x the memory",
        )


def all_rows() -> Iterator[Row]:
    yield from longer_streams()
    yield from more_groups()
