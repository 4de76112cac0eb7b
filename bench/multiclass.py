"""Speed, memory and accuracy of MulticlassEvaluator."""

import tracemalloc
from collections.abc import Iterator

import torch
from sklearn.metrics import average_precision_score, roc_auc_score
from torchmetrics import MetricCollection
from torchmetrics import classification as tm

import streameval as se
from bench.measure import Row, batches, evaluate, evaluate_torchmetrics, race

BATCH = 256


def predictions(rows: int, classes: int, seed: int = 0) -> tuple[torch.Tensor, torch.Tensor]:
    """Labels and float32 logits: 2 N(0,1), plus 5 for the true class."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(classes, (rows,), generator=generator)
    logits = 2 * torch.randn(rows, classes, generator=generator)
    logits[torch.arange(rows), labels] += 5
    return labels, logits


def many_classes() -> Iterator[Row]:
    labels, logits = predictions(20_000, 1000)
    scores = logits.softmax(1)
    stream = batches(BATCH, labels, scores)
    yield race(
        "20,000 rows of 1,000 softmax scores",
        lambda: evaluate(se.MulticlassEvaluator(1000), stream),
        "torchmetrics, AUROC alone",
        lambda: evaluate_torchmetrics(tm.MulticlassAUROC(1000), stream),
        8,
    )
    report, one_hot = (
        evaluate(se.MulticlassEvaluator(1000), stream),
        torch.eye(1000, dtype=torch.int8)[labels],
    )
    for key, oracle, limit in [
        ("roc_auc", roc_auc_score, 1e-5),
        ("average_precision", average_precision_score, 2e-4),
    ]:
        error = abs(report[f"{key}_macro"] - oracle(one_hot.numpy(), scores.numpy(), average="macro"))
        yield Row(f"The same, `{key}_macro` error", f"{error:.1e}", f"under {limit:.0e}", error < limit)
    for rows in (20_000, 200_000):
        fresh_rows = (predictions(BATCH, 1000, seed) for seed in range(-(-rows // BATCH)))
        stream_of_softmax = ((labels, logits.softmax(1)) for labels, logits in fresh_rows)
        yield _state(f"The same, state at {rows:,} rows", {"classes": 1000}, stream_of_softmax, 100)


def few_classes() -> Iterator[Row]:
    labels, logits = predictions(1_000_000, 10)
    stream = batches(BATCH, labels, logits.softmax(1))
    three = tm.MulticlassAccuracy, tm.MulticlassF1Score, tm.MulticlassAUROC
    yield race(
        "1M rows of 10 classes",
        lambda: evaluate(se.MulticlassEvaluator(10), stream),
        "torchmetrics, three metrics",
        lambda: evaluate_torchmetrics(MetricCollection([metric(10) for metric in three]), stream),
        5,
    )


def vocabulary() -> Iterator[Row]:
    # Eight batches in turn: all 20,000 rows at once would take 4 GB.
    distinct = [predictions(BATCH, 50_000, seed) for seed in range(8)]
    stream = [distinct[at % len(distinct)] for at in range(-(-20_000 // BATCH))]
    settings = {"classes": 50_000, "score_type": "logit"}

    def peer() -> None:
        for labels, logits in stream:
            torch.nn.functional.cross_entropy(logits, labels)
            logits.argmax(1)

    yield race(
        "20,000 rows of 50,000 logits, no curves",
        lambda: evaluate(se.MulticlassEvaluator(**settings), stream),
        "torch cross_entropy and argmax",
        peer,
        1 / 3,
    )
    yield _state("The same, state", settings, iter(stream), 20)


def _state(work: str, settings: dict, stream: Iterator[tuple], megabytes: int) -> Row:
    tracemalloc.start()
    evaluator, held = se.MulticlassEvaluator(**settings), 0
    for batch in stream:
        evaluator.update(*batch)
        held = max(held, tracemalloc.get_traced_memory()[0])
    evaluator.compute()
    now, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    held = max(held, now)
    ours = f"{held / 1e6:.0f} MB held, {peak / 1e6:.0f} MB peak"
    return Row(work, ours, f"under {megabytes} MB held", held < megabytes * 1e6)


def all_rows() -> Iterator[Row]:
    yield from many_classes()
    yield from few_classes()
    yield from vocabulary()
