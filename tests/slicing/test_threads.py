"""Real threads, switched as often as the interpreter allows."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import streameval as se


@pytest.fixture(autouse=True)
def restless():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def rows_in(windowed):
    """Each window's slices must add up to its whole."""
    results = [result for _, _, result in windowed.history()]
    assert all(
        sum(report["count"] for report in result.values()) == result.overall["count"] for result in results
    )
    return sum(result.overall["count"] for result in results)


@pytest.mark.usefixtures("ordinary_bins")
def test_no_event_is_lost_or_doubled_while_others_read_and_save():
    windowed, auc = se.Windowed(se.Sliced(se.ScoreBuffer()), 100, None), se.RollingAUC(10_000)
    joiner = se.LabelJoiner(windowed.fresh(), 1000)

    def write(worker):
        for at in range(300):
            windowed.update(at % 2, at / 300, time=at, by={"g": at % 3})
            auc.update(at % 2, at / 300)
            joiner.add_predictions(f"{worker} {at}", at / 300, time=at, by={"g": at % 3})
            joiner.add_labels(f"{worker} {at}", at % 2, time=at)

    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(write, worker) for worker in range(3)]
        while not all(writer.done() for writer in writers):
            saved = se.from_bytes(joiner.to_bytes())
            assert rows_in(saved.target) == saved.compute()["joined"]
            assert max(rows_in(windowed), auc.copy().compute()["count"]) <= 900
    assert [writer.result() for writer in writers] == [None] * 3
    assert rows_in(windowed) == rows_in(joiner.target) == auc.compute()["count"] == 900


def test_a_writer_goes_on_in_the_middle_of_a_read():
    reading, written = threading.Event(), threading.Event()

    class Slow(se.LogLoss):
        def compute(self):
            reading.set()
            assert written.wait(60)
            return super().compute()

    windowed = se.Windowed(se.Sliced(Slow()), 1, None)
    windowed.update(1, 0.5, time=0, by={"g": "a"})
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(windowed.compute, 1)
        assert reading.wait(60)
        windowed.update(1, 0.5, time=0, by={"g": "a"})
        written.set()
    assert (result.result()["g", "a"]["count"], windowed.compute(1)["g", "a"]["count"]) == (1, 2)


@pytest.mark.usefixtures("ordinary_bins")
@pytest.mark.parametrize("template", [se.BinaryEvaluator(exact=True), se.ConfusionMatrix()])
def test_threads_may_share_a_plain_evaluator(template):
    shared, single = template.fresh(), template.fresh()

    def work(worker):
        for at in range(200):
            shared.update(*([at % 2] * (1 + worker), [1] * (1 + worker)) if worker else (at % 2, 1))
            if at % 20 == worker:
                shared.compute()
                shared.merge(single)

    single.update(1, 1)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert shared.confusion_matrix().tolist() == [[0, 600], [0, 630]]
