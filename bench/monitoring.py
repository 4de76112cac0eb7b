"""Speed and memory of the monitoring classes."""

import tracemalloc
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from river.metrics import ROCAUC, RollingROCAUC
from sklearn.metrics import roc_auc_score

import streameval as se
from bench.data import predictions
from bench.measure import Row, batches, race

START = 1_700_000_000


def events(count: int, seed: int = 0) -> list[tuple[int, float]]:
    return list(zip(*(column.tolist() for column in predictions(count, seed)), strict=True))


def rolling() -> Iterator[Row]:
    stream, small, large, peer = events(20_000), se.RollingAUC(), se.RollingAUC(10**6), RollingROCAUC(10_000)
    for auc in (small, large):
        auc.update(*predictions(10**6, seed=1))
    for event in events(10_000, seed=1):
        peer.update(*event)

    def ours(auc: se.RollingAUC) -> list[float]:
        return [auc.update(*event) or auc.value for event in stream]

    def river() -> list[float]:
        return [peer.update(*event) or peer.get() for event in stream]

    np.testing.assert_allclose(ours(small)[-1], river()[-1])
    yield race("`RollingAUC(10_000)`, 20,000 events, read after each", lambda: ours(small), "river", river, 5)
    yield race("The same at a window of 1M", lambda: ours(large), "at 10,000", lambda: ours(small), 1 / 6)


def single_events() -> Iterator[Row]:
    countries = [f"country {code}" for code in np.random.default_rng(0).integers(0, 50, 10**6)]
    stream = [(*event, START + at / 100, countries[at]) for at, event in enumerate(events(10**6))]

    def ours() -> Any:
        monitor = se.Windowed(se.Sliced(se.BinaryEvaluator()), size="1h", keep="7d")
        for label, score, time, country in stream:
            monitor.update(label, score, time=time, by={"country": country})
        return monitor.compute(stream[-1][2])

    def river() -> float:
        metric = ROCAUC()
        for label, score, _, _ in stream:
            metric.update(label, score)
        return metric.get()

    yield race(
        "1M events, one per call, into hours and 50 slices", ours, "river ROCAUC, unsliced", river, 4, 3
    )


def slices() -> Iterator[Row]:
    labels, scores = predictions(10_000_000)
    groups = np.random.default_rng(1).integers(0, 1000, len(labels))
    frame = pd.DataFrame({"label": labels, "score": scores, "group": groups})

    def ours() -> Any:
        sliced = se.Sliced(se.BinaryEvaluator())
        for label, score, group in batches(65_536, labels, scores, groups):
            sliced.update(label, score, by={"group": group})
        return sliced.compute()

    def peer() -> list[float]:
        return [roc_auc_score(rows.label, rows.score) for _, rows in frame.groupby("group")]

    np.testing.assert_allclose([report["roc_auc"] for report in ours().values()], peer())
    yield race("10M rows over 1,000 slices", ours, "pandas and scikit-learn, AUC alone", peer, 3)


def memory() -> Iterator[Row]:
    tracemalloc.start()
    monitor, held = se.Windowed(se.Sliced(se.BinaryEvaluator()), size="1h", keep="7d"), []
    for hour in range(30 * 24):
        monitor.update(
            *predictions(2000, hour), time=START + 3600 * hour, by={"country": np.arange(2000) % 10}
        )
        monitor.compute(START + 3600 * hour)
        held.append(tracemalloc.get_traced_memory()[0] / 1e6)
    week, month = held[8 * 24], max(held)
    result = f"{week:.0f} MB on day 8, {month:.0f} MB at most"
    yield Row('30 days of hourly panes, `keep="7d"`', result, "flat", month < 1.05 * week)
    tracemalloc.stop()


def all_rows() -> Iterator[Row]:
    for part in (rolling, slices, memory):
        yield from part()
