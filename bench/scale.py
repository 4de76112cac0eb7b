"""Many rows, many shards, and Spark."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.sql import SparkSession

import streameval as se
from bench.data import predictions
from bench.measure import Row, batches, best_times, evaluate, speed_ratio
from streameval.integrations import spark as se_spark

MILLION = 1_000_000


def spilling() -> Iterator[Row]:
    rows = min(1000 * MILLION, shutil.disk_usage(tempfile.gettempdir()).free // 8)
    seconds, peak = json.loads(subprocess.check_output([sys.executable, "-m", "bench.spill", str(rows)]))
    stream = batches(65_536, *predictions(10 * MILLION))
    (in_memory,) = best_times(lambda: evaluate(se.BinaryEvaluator(exact=True), stream), rounds=5)
    ours, theirs = seconds / rows * 1e9, in_memory / 10 / MILLION * 1e9
    yield Row(
        f'{rows // MILLION:,}M rows, exact, `max_memory="512MB"`',
        f"{ours:.0f} ns a row",
        "within 2x",
        ours <= 2 * theirs,
        f"in memory, 10M rows: {theirs:.0f} ns",
        speed_ratio(ours, theirs),
    )
    yield Row("The same, the process's peak", f"{peak / 1e6:.0f} MB", "under 700 MB", peak < 700e6)


def shards() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        paths, evaluating = [Path(folder, f"{seed}.state") for seed in range(500)], 0.0
        for seed, path in enumerate(paths):
            stream, shard = batches(65_536, *predictions(MILLION, seed)), se.BinaryEvaluator()
            start = time.perf_counter()
            for batch in stream:
                shard.update(*batch)
            evaluating += time.perf_counter() - start
            shard.save(path)
        (merging,) = best_times(lambda: se.merge(map(se.load, paths)).compute(), rounds=3)
        yield Row(
            "500 shards of 1M rows, loaded and merged",
            f"{merging:.1f} s",
            "faster",
            merging < evaluating,
            f"evaluating again: {evaluating:.1f} s",
            speed_ratio(merging, evaluating),
        )
        peaks = []
        for count in (50, 500):
            tracemalloc.start()
            total = se.merge(map(se.load, paths[:count]))
            peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
            tracemalloc.stop()
        result = "{:.1f} and {:.1f} MB"
        yield Row("The same, peak at 50 and 500", result.format(*peaks), "flat", peaks[1] < 1.1 * peaks[0])
        sizes = [len(part.to_bytes()) / 1e6 for part in (shard, total)]
        yield Row("Bytes sent, at 1M and 500M rows", result.format(*sizes), "under 3 MB", max(sizes) < 3)


def spark() -> Iterator[Row]:
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.memory": "8g",
        "spark.ui.showConsoleProgress": "false",
    }
    exact = se.ScoreBuffer()
    with (
        tempfile.TemporaryDirectory() as folder,
        SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as session,
    ):
        for seed in range(10):
            labels, scores = predictions(5 * MILLION, seed)
            exact.update(labels, scores)
            pq.write_table(
                pa.table({"label": labels, "score": scores.astype(float)}), f"{folder}/{seed}.parquet"
            )
        frame, found = session.read.parquet(folder), {}
        mllib = BinaryClassificationEvaluator(rawPredictionCol="score")
        mllib.evaluate(frame.limit(MILLION))  # Warms the JVM up. One full round takes minutes.
        ours, theirs = best_times(
            lambda: found.update(ours=se_spark.evaluate(frame, se.BinaryEvaluator()).compute()["roc_auc"]),
            lambda: found.update(theirs=mllib.evaluate(frame)),
            rounds=1,
        )
    errors = {side: abs(auc - exact.compute()["roc_auc"]) for side, auc in found.items()}
    yield Row(
        "50M rows of Parquet on Spark `local[2]`",
        f"{ours:.1f} s, AUC off by {errors['ours']:.0e}",
        "3x faster",
        theirs >= 3 * ours,
        f"MLlib, AUC alone: {theirs:.0f} s, off by {errors['theirs']:.0e}",
        speed_ratio(ours, theirs),
    )


def all_rows() -> Iterator[Row]:
    yield from spilling()
    yield from shards()
