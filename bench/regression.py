"""Speed of RegressionEvaluator."""

from collections.abc import Iterator

import numpy as np
import torch
import torchmetrics

import streameval as se
from bench.measure import Row, batches, evaluate, evaluate_torchmetrics, race

PEERS = {
    "mae": torchmetrics.MeanAbsoluteError,
    "mse": torchmetrics.MeanSquaredError,
    "r2": torchmetrics.R2Score,
    "pearson": torchmetrics.PearsonCorrCoef,
}


def all_rows() -> Iterator[Row]:
    random = np.random.default_rng(0)
    targets = random.gamma(9, 4, 1_000_000).astype(np.float32)
    predictions = targets + random.standard_normal(len(targets), np.float32)
    stream = batches(256, torch.from_numpy(targets), torch.from_numpy(predictions))

    def ours() -> se.Report:
        return evaluate(se.RegressionEvaluator(), stream)

    def theirs() -> dict:
        collection = torchmetrics.MetricCollection({key: metric() for key, metric in PEERS.items()})
        return evaluate_torchmetrics(collection, stream)

    report, expected = ours(), theirs()
    np.testing.assert_allclose([report[key] for key in PEERS], [expected[key] for key in PEERS], rtol=1e-3)
    work = "Regression, all 13 metrics: 1M rows as tensors in batches of 256"
    yield race(work, ours, "torchmetrics, MAE, MSE, R² and Pearson", theirs, 5, rounds=3)

    def mae_alone() -> torch.Tensor:
        return evaluate_torchmetrics(torchmetrics.MeanAbsoluteError(), stream)

    yield race("The same, against one metric", ours, "torchmetrics, MAE alone", mae_alone, 1 / 2)
