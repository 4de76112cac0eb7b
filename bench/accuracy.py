"""How far the bounded AUC and AP are from scikit-learn's, on scores that are hard to bin."""

from collections.abc import Iterator

import numpy as np
import torch
from sklearn.metrics import average_precision_score, roc_auc_score
from torchmetrics.functional.classification import binary_auroc, binary_average_precision

import streameval as se
from bench.data import sigmoid
from bench.measure import Row, batches, evaluate

ROWS = 1_000_000
METRICS = {
    "roc_auc": (roc_auc_score, binary_auroc, 1e-6, 2e-4),
    "average_precision": (average_precision_score, binary_average_precision, 2e-5, 5e-4),
}


def shapes() -> Iterator[tuple[str, str, np.ndarray, np.ndarray]]:
    random = np.random.default_rng(0)
    y, rare, even = ((random.random(ROWS) < share).astype(np.int64) for share in (0.1, 0.001, 0.5))
    noise = random.normal(size=ROWS)
    z = 1.5 * noise + 2 * y - 3
    uniform = random.random(ROWS)
    yield "ordinary", "probability", y, sigmoid(z).astype(np.float32)
    yield "rare (0.1% positive)", "probability", rare, sigmoid(1.5 * noise + 3 * rare - 9).astype(np.float32)
    yield "saturated", "probability", even, sigmoid(8 * (noise + 2 * even - 1)).astype(np.float32)
    yield "near 0", "probability", y, sigmoid(z - 20)
    yield "near 1", "probability", y, sigmoid(z + 20)
    yield "near 0.5", "probability", y, 0.5 + 1e-4 * (z + 2)
    yield "uniform", "probability", (random.random(ROWS) < uniform).astype(np.int64), uniform
    yield "bfloat16", "probability", y, torch.from_numpy(sigmoid(z)).bfloat16().float().numpy()
    yield "logits", "logit", y, z.astype(np.float32)
    yield "logits about 0", "logit", even, noise + even - 0.5
    yield "integers", "raw", y, np.round(1e5 * (z + 12)).astype(np.int64)
    yield "heavy tails (Cauchy)", "raw", y, random.standard_cauchy(ROWS) + 2 * y
    yield "heavy tail (log-normal)", "raw", y, np.exp(3 * z)


def all_rows() -> Iterator[Row]:
    yield from accuracy()
    yield from crowded()


def accuracy() -> Iterator[Row]:
    found: dict[str, list[tuple[float, float, float]]] = {key: [] for key in METRICS}
    names = []
    for name, score_type, labels, scores in shapes():
        names.append(name)
        report = evaluate(se.BinaryEvaluator(score_type=score_type), batches(65_536, labels, scores))
        tensors = torch.from_numpy(scores.astype(np.float64)), torch.from_numpy(labels)
        for key, (oracle, peer, *_) in METRICS.items():
            truth, (low, high) = oracle(labels, scores), report.bounds[key]
            if not low - 1e-12 <= truth <= high + 1e-12:
                raise AssertionError(f"The bound on {key} is false for {name} scores.")
            binned = float(peer(*tensors, thresholds=200))
            found[key].append((abs(report[key] - truth), high - low, abs(binned - truth)))
    for key, (*_, most_error, most_width) in METRICS.items():
        errors, widths, peer_errors = np.transpose(found[key])
        peer = f"torchmetrics, 200 thresholds: {peer_errors.max():.2g}"
        for what, values, limit in [("error", errors, most_error), ("bound width", widths, most_width)]:
            yield Row(
                f"`{key}` {what}, worst of {len(names)} shapes",
                f"{values.max():.1e}, on {names[values.argmax()]}",
                f"under {limit:.0e}",
                values.max() < limit,
                peer if what == "error" else "",
            )


def crowded_shapes() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    random, rows = np.random.default_rng(0), np.arange(2 * ROWS)
    y, draw = random.integers(0, 2, len(rows)), random.random(len(rows))
    plain = sigmoid(z := random.normal(size=len(rows)) + y)
    yield "A 30% tie", y, np.where(draw < 0.3, 0.3, plain)
    yield "Five ties of 12%", y, np.where(draw < 0.6, random.random(5)[rows % 5], plain)
    yield "A tight cluster", y, np.where(draw < 0.3, 0.3 + 1e-6 * z, plain)
    yield "A drifting cluster", y, np.where(draw < 0.9, 0.7 + 1e-5 * z + 1e-4 * rows / len(rows), plain)


def crowded() -> Iterator[Row]:
    """The worst of five orders, each in batches and over 40 shards."""
    for name, labels, scores in crowded_shapes():
        truth = {key: oracle(labels, scores) for key, (oracle, *_) in METRICS.items()}
        _, crowds, sizes = np.unique(scores.round(3), return_inverse=True, return_counts=True)
        is_ordinary = sizes[crowds] < 0.05 * len(scores)
        orders = [
            np.arange(len(labels)),
            *(own.argsort(kind="stable") for own in (scores, labels, is_ordinary)),
        ]
        reports = []
        for order in (*orders, orders[-1][::-1]):
            stream = batches(len(order) // 40, labels[order], scores[order])
            shards = [se.BinaryEvaluator() for _ in stream]
            for shard, batch in zip(shards, stream, strict=True):
                shard.update(*batch)
            reports += evaluate(se.BinaryEvaluator(), stream), se.merge(shards).compute()
        if not all(
            own.bounds[key][0] <= truth[key] <= own.bounds[key][1] for own in reports for key in truth
        ):
            raise AssertionError(f"A bound is false for {name}.")
        ours = _worst(reports, truth)
        plain = _worst([se.BinaryEvaluator(adaptive=False).step(labels, scores)], truth)
        yield Row(
            f"{name}: AUC error, AUC width, AP width",
            ", ".join(f"{own:.0e}" for own in ours),
            "under 1e-04, 5e-04, 5e-03",
            bool((ours < [1e-4, 5e-4, 5e-3]).all()),
            "`adaptive=False`: " + ", ".join(f"{own:.0e}" for own in plain),
        )


def _worst(reports: list[se.Report], truth: dict[str, float]) -> np.ndarray:
    return np.max(
        [
            [abs(own["roc_auc"] - truth["roc_auc"]), *(np.ptp(own.bounds[key]) for key in truth)]
            for own in reports
        ],
        axis=0,
    )
