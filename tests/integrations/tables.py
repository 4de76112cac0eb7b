"""One table and several templates, which Dask, Spark and PyTorch must evaluate as one process does."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import streameval as se
from streameval.statistics.comparison.differences import Comparison, with_deltas
from tests.checks import FLOAT_SUMS, assert_close, model_scores, sigmoid
from tests.examples import blocks_of

GUIDES = Path(__file__).parents[2] / "docs" / "guides"
ROWS = 20_000


def table():
    labels, logits = model_scores(ROWS)
    row, probability = np.arange(ROWS), sigmoid(logits)
    three = {
        "a": probability / 2,
        "b": probability / 2 * (row % 3 / 2),
        "c": 1 - probability / 2 * (1 + row % 3 / 2),
    }
    return pd.DataFrame(
        {
            "label": labels,
            "score": probability.astype(np.float32),
            "my.weight": row % 4,
            "query": [f"q{number}" for number in row % 97],
            "animal": np.array(["a", "b", "c"])[(row + labels) % 3],
            "guess": np.array(["a", "b", "c"])[row % 3],
            "when": pd.to_datetime(row * 60, unit="s", utc=True),
            "vector": np.transpose(list(three.values())).tolist(),
        }
        | three
    )


# Each template comes with the columns for its arguments, where those are not the defaults.
TEMPLATES = {
    "binned": (se.BinaryEvaluator(max_bins=500), {"sample_weight": "my.weight"}),
    "exact": (se.BinaryEvaluator(exact=True, max_memory="10kB"), {}),
    "array-column": (se.MulticlassEvaluator(["a", "b", "c"]), {"y_true": "animal", "y_score": "vector"}),
    "columns": (se.MulticlassEvaluator(["a", "b", "c"]), {"y_true": "animal", "y_score": ["a", "b", "c"]}),
    "hard-labels": (se.ConfusionMatrix(), {"y_true": "animal", "y_pred": "guess"}),
    "ranking": (se.RankingEvaluator(), {"query_id": "query"}),
    "resampled": (se.Resampled(se.BinaryEvaluator()), {"unit": "query"}),
    "compared": (se.Compared(se.BinaryEvaluator(), ["score", "a"]), {"y_score": ["score", "a"]}),
    "regression": (se.RegressionEvaluator(), {"y_true": "c", "y_pred": "score"}),
    "mean": (se.Mean(), {"values": "score", "sample_weight": "my.weight"}),
}


def arguments_of(rows, columns):
    """Return the arguments of `update` for some rows of the table."""
    defaults = {"y_true": "label"} | ({} if "y_pred" in columns else {"y_score": "score"})
    named = columns if "values" in columns else defaults | columns
    return {argument: rows[names] for argument, names in named.items()}


def in_one_process(template, columns):
    """Return the template's result for the whole table, computed in this process."""
    accumulator = template.fresh()
    accumulator.update(**arguments_of(table(), columns))
    return accumulator.compute()


def assert_equal_to_the_bit(report, expected):
    """Assert that two results are identical, except for the rounding of sums of floats."""
    if isinstance(expected, Comparison):
        report, expected = (with_deltas(result, "a") for result in (report, expected))
    assert_close(report, expected, 1e-9)
    np.testing.assert_allclose(*([*result.intervals.values()] for result in (report, expected)), atol=1e-9)
    if "queries" in expected:
        exact_keys = ["queries"]
    else:
        exact_keys = [key for key in expected if key.removeprefix("delta_") not in FLOAT_SUMS]
    assert repr([[report[key] for key in exact_keys], report.bounds]) == repr(
        [[expected[key] for key in exact_keys], expected.bounds]
    )


MONITOR = se.Windowed(se.Sliced(se.BinaryEvaluator()), size="1d", keep="5d")


def assert_monitored_as_in_one_process(accumulator):
    """Assert that an accumulator like `MONITOR` has the windows and slices that one process gives."""
    expected, rows = MONITOR.fresh(), table()
    expected.update(rows.label, rows.score, time=rows.when, by={"guess": rows.guess})
    assert accumulator.dropped == expected.dropped > 0
    for ours, theirs in zip(accumulator.history(), expected.history(), strict=True):
        assert ours[:2] == theirs[:2]
        assert_equal_to_the_bit(ours[2]["guess", "b"], theirs[2]["guess", "b"])


def example_in(page, marker, guides=GUIDES):
    """Return the one example of a guide that needs a framework and has this text in it."""
    examples = blocks_of(guides / page)
    (example,) = (block for block in examples if block.language == "py" and marker in block.code)
    return example


def run_recipe(marker, folder, guides=GUIDES, **names):
    """Run a block of docs/guides/monitor.md twice, as after a crash, and check that each row counts once."""
    recipe = example_in("monitor.md", marker, guides).code
    rows = table()[["label", "score", "guess", "when"]].set_axis(["y", "p", "country", "ts"], axis=1)
    (folder / "scored" / "2026-12-01").mkdir(parents=True)
    for part in range(2):
        rows[part::2].to_parquet(folder / "scored" / "2026-12-01" / f"{part}.parquet", coerce_timestamps="us")
    with se.Monitor.create(
        folder / "m.db", se.BinaryEvaluator(exact=True), by=["country"], step="1d"
    ) as monitor:
        for _ in range(2):
            exec(
                recipe.replace('"scored/', f'"{folder}/scored/').replace(
                    '"checkpoint"', f'"{folder}/checkpoint"'
                ),
                {"monitor": monitor, **names},
            )
            for commit in folder.glob("checkpoint/commits/*1*"):  # Spark then runs its last batch again.
                commit.unlink()
        result, of_b = monitor.between(None, None).compute(), rows[rows.country == "b"]
    assert result.overall["count"] == ROWS
    assert result["country", "b"]["roc_auc"] == pytest.approx(roc_auc_score(of_b.y, of_b.p), abs=1e-12)
