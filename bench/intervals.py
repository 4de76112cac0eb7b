"""Speed and memory of intervals."""

import tracemalloc
from collections.abc import Iterator

import polars as pl
import rapidstats

import streameval as se
from bench.data import predictions
from bench.measure import Row, batches, evaluate, race


def cost() -> Iterator[Row]:
    stream = batches(65_536, *predictions(10_000_000))
    yield race(
        "10M rows, with intervals",
        lambda: evaluate(se.Resampled(se.BinaryEvaluator()), stream),
        "without",
        lambda: evaluate(se.BinaryEvaluator(), stream),
        1 / 3.9,
    )


def all_rows() -> Iterator[Row]:
    labels, scores = predictions(10_000_000)
    stream = batches(65_536, labels, scores)
    tracemalloc.start()
    evaluate(se.Resampled(se.BinaryEvaluator()), stream)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield Row("10M rows with intervals, memory", f"{peak / 1e6:.1f} MB peak", "under 20 MB", peak < 20e6)

    labels, scores = labels[:100_000], scores[:100_000]
    series = pl.Series(labels.astype(bool)), pl.Series(scores.astype(float))
    yield race(
        "100,000 rows, an interval for every key",
        lambda: evaluate(se.Resampled(se.BinaryEvaluator()), [(labels, scores)]),
        "rapidstats, 1,000 bootstraps of AUC alone",
        lambda: rapidstats.Bootstrap(1000, seed=0).roc_auc(*series),
        50,
        rounds=3,
    )
