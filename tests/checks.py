"""Comparisons and ways of feeding rows that many tests share."""

import re

import numpy as np
import pytest
from hypothesis import settings

import streameval as se

FLOAT_SUMS = ("log_loss", "brier_score", "normalized_entropy", "calibration_ratio", "ece", "mean")
FLOAT_SUMS += tuple(f"{key}_samples" for key in ("precision", "recall", "f1", "f2", "iou"))
FLOAT_SUMS += ("mae", "mse", "rmse", "r2", "explained_variance", "bias", "mape", "wape", "pearson", "std")
FLOAT_SUMS += ("pinball_at_0_25",)


def more_examples(times, **others):
    """For a property whose interesting cases are rare. It scales with the profile."""
    return settings(max_examples=times * settings().max_examples, **others)


def assert_close(report, expected, tolerance=1e-12):
    assert {key: report[key] for key in expected} == pytest.approx(
        dict(expected), rel=tolerance, abs=tolerance, nan_ok=True
    )


def in_batches(template, *columns, size=37):
    accumulator = template.fresh()
    for start in range(0, len(columns[0]), size):
        accumulator.update(*(column[start : start + size] for column in columns))
    return accumulator


def in_shards(template, *columns, shards=5):
    """Shuffled rows, in shards that travel as bytes."""
    order = np.random.default_rng(0).permutation(len(columns[0]))
    parts = (
        in_batches(template, *(np.asarray(column)[rows] for column in columns), size=1000)
        for rows in np.array_split(order, shards)
    )
    return se.merge(se.from_bytes(part.to_bytes()) for part in parts)


def filled(accumulator, *batch, **named):
    accumulator.update(*batch, **named)
    return accumulator


def report_of(*batch, **settings):
    return filled(se.BinaryEvaluator(**settings), *batch).compute()


def model_scores(rows, seed=0, positive_share=0.3):
    """Labels, and the logits of a fair model."""
    random = np.random.default_rng(seed)
    labels = (random.random(rows) < positive_share).astype(np.int64)
    return labels, 1.5 * random.normal(size=rows) + 2 * labels - 1


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
