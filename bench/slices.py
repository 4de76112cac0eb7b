"""Speed of many small slices of models other than two-class ones, and of a user's subclass."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import polars as pl

import streameval as se
from bench.data import predictions
from bench.measure import Row, race

ROWS, SLICES = 200_000, 2000
GROUPS = np.random.default_rng(1).integers(0, SLICES, ROWS)


class WithCost(se.BinaryEvaluator):
    def compute(self, **options: float | None) -> se.Report:
        report = super().compute(**options)
        report["cost"] = report["fp"] + 10 * report["fn"]
        return report


def class_predictions(rows: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return labels and probabilities that are right more often than chance."""
    random = np.random.default_rng(0)
    labels, logits = random.integers(0, classes, rows), random.standard_normal((rows, classes), np.float32)
    logits[np.arange(rows), labels] += 2
    odds = np.exp(logits)
    return labels, odds / odds.sum(axis=1, keepdims=True)


def evaluate(make: Callable[[], se.Accumulator], *columns: np.ndarray, groups: np.ndarray = GROUPS) -> dict:
    """Validate and add the rows, and compute the whole report of every slice and of all rows."""
    sliced = se.Sliced(make())
    sliced.update(*columns, by={"group": groups})
    return sliced.compute()


def quantiles(values: pl.Expr, *keys: str) -> dict[str, pl.Expr]:
    """Return the median and two percentiles. Polars' default rounds a rank where we round it up."""
    return dict(zip(keys, (values.median(), values.quantile(0.9), values.quantile(0.99)), strict=True))


def regression_metrics() -> dict[str, pl.Expr]:
    target, error = pl.col("target"), pl.col("prediction") - pl.col("target")
    return {
        "count": pl.len(),
        "mae": error.abs().mean(),
        "mse": error.pow(2).mean(),
        "rmse": error.pow(2).mean().sqrt(),
        "r2": 1 - error.pow(2).mean() / target.var(ddof=0),
        "explained_variance": 1 - error.var(ddof=0) / target.var(ddof=0),
        "bias": error.mean(),
        "max_error": error.abs().max(),
        "mape": (error / target).abs().mean(),
        "wape": error.abs().sum() / target.abs().sum(),
        "pearson": pl.corr("target", "prediction"),
        **quantiles(error.abs(), "median_absolute_error", "absolute_error_p90", "absolute_error_p99"),
    }


def mean_metrics() -> dict[str, pl.Expr]:
    value = pl.col("value")
    spread = {"std": value.std(ddof=0), "min": value.min(), "max": value.max()}
    return {"count": pl.len(), "mean": value.mean(), **spread, **quantiles(value, "median", "p90", "p99")}


def against_polars(
    work: str, make: Callable[[], se.Accumulator], metrics: dict[str, pl.Expr], **columns: np.ndarray
) -> Row:
    frame, ours = pl.DataFrame({"group": GROUPS, **columns}), partial(evaluate, make, *columns.values())

    def theirs() -> pl.DataFrame:
        return frame.group_by("group").agg(**metrics)

    reports, expected = ours().values(), theirs().sort("group")
    for key in metrics:
        if not key.endswith(("p90", "p99")):
            np.testing.assert_allclose([report[key] for report in reports], expected[key], atol=1e-12)
    return race(work, ours, f"Polars, `group_by` by hand, {pl.thread_pool_size()} threads", theirs, 1 / 3, 15)


def all_rows() -> Iterator[Row]:
    two_classes = partial(evaluate, se.BinaryEvaluator, *predictions(ROWS))
    five_classes = partial(evaluate, partial(se.MulticlassEvaluator, 5), *class_predictions(ROWS, 5))
    yield race(
        "200,000 rows of five classes in 2,000 slices", five_classes, "two classes", two_classes, 1 / 10
    )

    random = np.random.default_rng(0)
    targets = random.gamma(9, 4, ROWS)
    columns = {"target": targets, "prediction": targets + random.standard_normal(ROWS)}
    yield against_polars("The same for regression", se.RegressionEvaluator, regression_metrics(), **columns)
    yield against_polars("The same for `Mean`", se.Mean, mean_metrics(), value=targets)

    subclass, parent = (
        partial(evaluate, make, *predictions(ROWS), groups=GROUPS % 40)
        for make in (WithCost, se.BinaryEvaluator)
    )
    work = "A subclass that overrides `compute`: 200,000 rows in 40 slices"
    yield race(work, subclass, "its parent", parent, 0.8, rounds=15)
