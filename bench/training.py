"""Logits and pixels in a training loop. `python -m bench.training cuda` runs it on a GPU."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torchmetrics import classification as tm

import streameval as se
from bench.measure import Row, evaluate, evaluate_torchmetrics, markdown, peak_bytes, race
from streameval.integrations.torch import OnDevice

WORDS = 50_257


def finished(work: Callable[[], object], device: str) -> Callable[[], object]:
    return work if device == "cpu" else lambda: (work(), torch.cuda.synchronize())


def vocabulary(device: str) -> Iterator[Row]:
    distinct = [(torch.randint(50_000, (256,)), 2 * torch.randn(256, 50_000)) for _ in range(4)]
    stream = [(labels.to(device), logits.to(device)) for labels, logits in distinct]
    stream *= 5 if device == "cpu" else 100
    template = se.MulticlassEvaluator(50_000, score_type="logit")
    on_device = OnDevice(template)

    def peer() -> None:
        for labels, logits in stream:
            torch.nn.functional.cross_entropy(logits, labels)
            logits.argmax(1)

    work, ours = f"{len(stream)} batches of 256 rows of 50,000 logits", lambda: evaluate(on_device, stream)
    yield race(f"{work}, `OnDevice`", ours, "torch cross_entropy and argmax", finished(peer, device), 1)
    yield race("The same", ours, "without `OnDevice`", lambda: evaluate(template, stream), 1, rounds=2)


def pixels(device: str) -> Iterator[Row]:
    labels = torch.randint(21, (8, 256, 256)).masked_fill(torch.rand(8, 256, 256) < 0.05, 255)
    stream = [(labels.to(device), torch.randn(8, 21, 256, 256, device=device))] * 10
    template = se.MulticlassEvaluator(21, score_type="raw", class_axis=1, ignore_label=255, curves=False)
    yield race(
        "IoU of 10 batches of `(8, 21, 256, 256)` logits",
        lambda: evaluate(template.fresh() if device == "cpu" else OnDevice(template), stream),
        "torchmetrics",
        finished(
            lambda: evaluate_torchmetrics(tm.MulticlassJaccardIndex(21, ignore_index=255).to(device), stream),
            device,
        ),
        1,
    )


def extra_bytes(device: str, kind: str, wrapped: bool) -> int:
    """At the peak of one language-model batch, above what the process held with its logits."""
    logits = torch.empty(8, 128, WORDS, dtype=getattr(torch, kind), device=device).normal_()
    labels = torch.randint(WORDS, (8, 128), device=device)
    labels[::2, 100:] = -100
    evaluator = se.MulticlassEvaluator(WORDS, score_type="logit", ignore_label=-100)
    evaluator = OnDevice(evaluator) if wrapped else evaluator
    evaluator.step(labels[:1, :2], logits[:1, :2])  # Which loads the code that it runs.
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    peak = peak_bytes if device == "cpu" else torch.cuda.max_memory_allocated
    before = peak()
    evaluator.update(labels[:, 1:], logits[:, :-1])
    return peak() - before


def language_model(device: str) -> Iterator[Row]:
    for kind, wrapped in [("float32", False), ("bfloat16", False), ("float32", True), ("bfloat16", True)]:
        code = f"from bench.training import extra_bytes; print(extra_bytes({device!r}, {kind!r}, {wrapped}))"
        extra = int(subprocess.check_output([sys.executable, "-c", code]))
        work = f"`(8, 128, {WORDS})` {kind} logits, shifted, with -100{', `OnDevice`' * wrapped}"
        yield Row(work, f"{extra / 1e6:.0f} MB above the logits", "under 30 MB", extra < 30e6)


def small_batches(device: str) -> Iterator[Row]:
    stream = [(torch.randint(2, (256,), device=device), torch.rand(256, device=device)) for _ in range(2000)]
    yield race(
        "2,000 batches of 256 binary rows, `OnDevice`",
        lambda: evaluate(OnDevice(se.BinaryEvaluator()), stream),
        "torchmetrics, AUROC alone",
        finished(lambda: evaluate_torchmetrics(tm.BinaryAUROC().to(device), stream), device),
        1,
    )


def all_rows(device: str = "cpu") -> Iterator[Row]:
    torch.manual_seed(0)
    for rows in (vocabulary, language_model, pixels, small_batches):
        yield from rows(device)


if __name__ == "__main__":
    for line in markdown(all_rows(*sys.argv[1:])):
        print(line, flush=True)
