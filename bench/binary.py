"""Speed and memory of BinaryEvaluator."""

import os
import tracemalloc
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import rapidstats
import scors
import torch
from river.metrics import ROCAUC
from torchmetrics import MetricCollection
from torchmetrics import classification as tm

import streameval as se
from bench.data import predictions
from bench.measure import Row, batches, evaluate, evaluate_torchmetrics, race

BATCH = 65_536


def bounded() -> Iterator[Row]:
    labels, scores = predictions(10_000_000)
    ours = partial(_evaluated, batches(BATCH, labels, scores))
    peer = partial(
        rapidstats.metrics.roc_auc, pl.Series(labels.astype(bool)), pl.Series(scores.astype(float))
    )
    np.testing.assert_allclose(ours()["roc_auc"], peer(), atol=1e-6)
    yield race("10M rows, bounded", ours, "rapidstats, AUC alone", peer, 8)


def torch_batches() -> Iterator[Row]:
    tensors = batches(256, *map(torch.from_numpy, predictions(1_000_000)))
    six = (
        tm.BinaryAUROC,
        tm.BinaryAveragePrecision,
        tm.BinaryAccuracy,
        tm.BinaryF1Score,
        tm.BinaryPrecision,
        tm.BinaryRecall,
    )
    yield race(
        "1M rows, torch tensors of 256",
        partial(_evaluated, tensors),
        "torchmetrics, six metrics",
        lambda: evaluate_torchmetrics(MetricCollection([metric() for metric in six]), tensors),
        25,
    )


def speed() -> Iterator[Row]:
    labels, scores = predictions(10_000_000)
    stream = batches(BATCH, labels, scores)
    binned, exact = partial(_evaluated, stream), partial(_evaluated, stream, exact=True)
    rust = partial(scors.roc_auc, labels.astype(np.uint8), scores)
    np.testing.assert_allclose([binned()["roc_auc"], exact()["roc_auc"]], rust(), atol=1e-6)
    yield race("10M rows, bounded", binned, "scors, AUC alone", rust, 8)
    yield race("The same", binned, "np.sort", lambda: np.sort(scores), 1 / 2, rounds=15)
    yield race("The same, exact", exact, "scors, AUC alone", rust, 3)

    labels, scores = labels[:1_000_000], scores[:1_000_000]
    events = list(zip(labels.tolist(), scores.tolist(), strict=True))

    def river() -> float:
        metric = ROCAUC()
        for label, score in events:
            metric.update(label, score)
        return metric.get()

    yield race(
        "1M Python scalars, one per call",
        lambda: evaluate(se.BinaryEvaluator(), events),
        "river ROCAUC",
        river,
        15,
    )


def adaptive() -> Iterator[Row]:
    """Time the default against plain bins, on scores that might start a tree."""
    labels, scores = predictions(10_000_000)
    is_fallback = np.random.default_rng(1).random(len(scores)) < 0.001
    streams = {
        "10M smooth scores": batches(BATCH, labels, scores),
        "10M scores, of which 0.1% are one fallback value": batches(
            BATCH, labels, np.where(is_fallback, np.float32(0.3), scores)
        ),
    }
    if folder := os.environ.get("STREAMEVAL_TEST_DATA"):
        real = pl.read_csv(Path(folder) / "nannyml_employment_ma.csv.gz")
        columns = real["employed"].to_numpy(), real["predicted_probability"].to_numpy()
        streams[f"{len(real):,} real scores, from NannyML's census example"] = batches(BATCH, *columns)
    for name, stream in streams.items():
        ours, plain = (partial(_evaluated, stream, adaptive=adaptive) for adaptive in (True, False))
        yield race(name, ours, "`adaptive=False`", plain, 1 / 1.5, rounds=9)


def _evaluated(stream: list[tuple[np.ndarray, ...]], **settings: bool) -> se.Report:
    return evaluate(se.BinaryEvaluator(**settings), stream)


def memory() -> Iterator[Row]:
    for rows in (10_000_000, 100_000_000):
        held, peak = _bounded_memory(rows)
        ours = f"{held / 1e6:.1f} MB held, {peak / 1e6:.1f} MB peak"
        yield Row(f"Memory, bounded, {rows // 10**6}M rows", ours, "a peak under 16 MB", peak < 16e6)

    tracemalloc.start()
    evaluators = [se.BinaryEvaluator() for _ in range(100)]
    each = tracemalloc.get_traced_memory()[0] / len(evaluators)
    tracemalloc.stop()
    yield Row("Memory, a new evaluator", f"{each / 1e3:.1f} kB", "under 10 kB", each < 10e3)

    labels, scores = predictions(10_000_000)
    evaluator, peer = se.BinaryEvaluator(exact=True), tm.BinaryAUROC()
    for batch in batches(BATCH, labels, scores):
        peer.update(*map(torch.from_numpy, batch[::-1]))
    theirs = sum(tensor.nbytes for tensor in (*peer.preds, *peer.target)) / len(labels)
    tracemalloc.start()
    evaluate(evaluator, batches(BATCH, labels, scores))
    held, peak = (size / len(labels) for size in tracemalloc.get_traced_memory())
    tracemalloc.stop()
    ours = f"{held:.1f} bytes a row; {peak:.1f} at the peak of compute"
    yield Row(
        "Memory, exact",
        ours,
        "about 4",
        held < 4.5,
        f"torchmetrics: {theirs:.0f}",
        f"{theirs / held:.1f}x smaller",
    )


def _bounded_memory(rows: int) -> tuple[int, int]:
    """The most held between calls, and the peak within one, over rows that never repeat."""
    labels, scores = predictions(BATCH)
    tracemalloc.start()
    evaluator, held = se.BinaryEvaluator(), 0
    for seed in range(-(-rows // BATCH)):
        labels[:], scores[:] = predictions(BATCH, seed)
        evaluator.update(labels, scores)
        held = max(held, tracemalloc.get_traced_memory()[0])
    evaluator.compute()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return held, peak
