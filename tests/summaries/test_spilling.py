"""Exact results from disk: the same as from memory, within the budget, and safe on a full disk."""

import os
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import streameval as se
from tests.checks import FLOAT_SUMS, assert_close, filled, in_batches, model_scores, sigmoid
from tests.interrupts import full_disk


def rows(count, kind="float32"):
    labels, logits = model_scores(count, positive_share=0.001 if kind == "rare" else 0.3)
    scores = sigmoid(logits).astype(np.float64 if kind == "float64" else np.float32)
    if kind == "tied":
        scores[::2] = 0.5
    return (labels, scores, np.arange(count) % 4) if kind == "weighted" else (labels, scores)


def exact_parts(evaluator):
    report = {key: value for key, value in evaluator.compute().items() if key not in FLOAT_SUMS}
    curves = [*evaluator.roc_curve(max_points=99), *evaluator.pr_curve(max_points=99)]
    decisions = evaluator.best_threshold(), evaluator.at_threshold(0.3)
    return report, [curve.tolist() for curve in curves], decisions


def open_spill_files(folder):
    if not Path("/proc/self/fd").is_dir():
        pytest.skip("needs /proc to see files that have no name")
    targets = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    return [target for target in targets if target.startswith(str(folder.resolve()))]


@pytest.mark.parametrize("kind", ["float32", "float64", "tied", "weighted", "rare"])
def test_spilled_results_equal_those_from_memory_to_the_bit(kind):
    batch = rows(300_000, kind)
    spilled = in_batches(se.BinaryEvaluator(exact=True, max_memory="20kB", at_fpr=[0.1]), *batch, size=5000)
    assert spilled.nbytes < 30_000
    assert exact_parts(spilled) == exact_parts(filled(se.BinaryEvaluator(exact=True, at_fpr=[0.1]), *batch))


def test_every_operation_stays_within_the_budget(tmp_path):
    labels, scores = rows(1_000_000, "float64")
    tracemalloc.start()
    buffer = se.ScoreBuffer(max_memory="16MB")
    for shift in range(6):
        for start in range(0, len(labels), 50_000):
            buffer.update(labels[start : start + 50_000], scores[start : start + 50_000] + shift * 1e-9)
    buffer.save(tmp_path / "state")
    buffer.merge(se.load(tmp_path / "state"))
    report, curve = buffer.copy().compute(), buffer.roc_curve(max_points=100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (report["count"], len(curve.fpr)) == (12_000_000, 100)
    assert report["roc_auc"] == pytest.approx(se.ScoreBuffer().step(labels, scores)["roc_auc"], abs=1e-7)
    assert peak < 24e6


def test_spill_files_are_few_and_go_with_their_last_owner(tmp_path):
    buffer = in_batches(
        se.ScoreBuffer(max_memory=1000, spill_dir=tmp_path / "new"), *rows(400_000), size=3000
    )
    assert 0 < len(open_spill_files(tmp_path)) <= 64
    duplicate, expected = buffer.copy(), buffer.compute()
    buffer.reset()
    assert duplicate.compute() == expected
    del duplicate
    assert open_spill_files(tmp_path) == list((tmp_path / "new").iterdir()) == []


def test_budgets_never_block_a_merge_and_the_left_one_is_kept():
    batch = rows(50_000)
    small, free = filled(se.ScoreBuffer(max_memory="10kB"), *batch), filled(se.ScoreBuffer(), *batch)
    assert (small + free).compute() == (free + small).compute() == (free + free).compute()
    assert (small + free).nbytes < 10_000 < (free + small).nbytes
    small.load_state_dict(free.state_dict())
    assert (small.compute(), small.nbytes < 10_000) == (free.compute(), True)


def test_state_opens_where_its_spill_folder_does_not_exist(tmp_path):
    buffer = filled(se.ScoreBuffer(max_memory="10kB", spill_dir=tmp_path / "gone"), *rows(50_000))
    data = buffer.to_bytes()
    (tmp_path / "gone").rmdir()
    assert se.from_bytes(data).compute() == buffer.compute()
    assert not (tmp_path / "gone").exists()


@pytest.mark.parametrize("size", [1, 700, 30_000])
def test_a_full_disk_raises_and_loses_nothing(size):
    labels, scores = rows(90_000)
    evaluator, start = filled(se.BinaryEvaluator(exact=True, max_memory="50kB"), labels[:0], scores[:0]), 0
    saved = filled(evaluator.fresh(), labels, scores).to_bytes()
    with full_disk():
        with pytest.raises(OSError, match="Cannot spill scores"):  # noqa: PT012
            for start in range(0, len(labels), size):
                batch = start if size == 1 else slice(start, start + size)
                evaluator.update(labels[batch], scores[batch])
        with pytest.raises(OSError, match="Cannot spill scores"):
            evaluator.merge(filled(se.BinaryEvaluator(exact=True), labels, scores))
        with pytest.raises(OSError, match="Cannot spill scores"):
            se.from_bytes(saved)
        assert evaluator.compute()["count"] == start
    evaluator.update(labels[start:], scores[start:])
    assert exact_parts(evaluator) == exact_parts(se.from_bytes(saved))


@pytest.mark.parametrize(
    ("given", "size"), [("512MB", 512e6), ("1.5 GiB", 1.5 * 2**30), ("64kb", 64e3), (1e6, 1e6), (7, 7)]
)
def test_a_budget_is_bytes_or_text(given, size):
    assert f"max_memory={int(size)}," in repr(se.ScoreBuffer(max_memory=given))


@pytest.mark.parametrize(
    "setting", [{"max_memory": "lots"}, {"max_memory": 0}, {"max_memory": "512"}, {"spill_dir": __file__}]
)
def test_a_bad_budget_is_named(setting):
    with pytest.raises(se.InputError, match=f"^{next(iter(setting))} is"):
        se.ScoreBuffer(**setting)


def test_spilling_and_saving_need_nothing_that_windows_lacks(monkeypatch, tmp_path):
    for name in ("preadv", "pread", "pwrite", "fchmod", "O_TMPFILE"):
        monkeypatch.delattr(os, name, raising=False)
    monkeypatch.setattr(tempfile, "_O_TMPFILE_WORKS", False, raising=False)
    batch = rows(50_000)
    filled(se.ScoreBuffer(max_memory="10kB"), *batch).save(tmp_path / "state")
    assert_close(se.load(tmp_path / "state").compute(), filled(se.ScoreBuffer(), *batch).compute())
