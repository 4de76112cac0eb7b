"""Real signals, threads and forks against the engine."""

import os
import signal
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streameval as se
from streameval._layered_dict import LayeredDict
from tests.checks import model_scores, sigmoid
from tests.golden.users import WithPoints
from tests.interrupts import handle, lines_of
from tests.laws.subjects import SUBJECTS

LABELS, LOGITS = model_scores(50)
SCORES, GROUPS = sigmoid(LOGITS), np.arange(50) % 10
on_posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")


def rows_in(accumulator):
    """Return the set of row counts that different ways of counting give. It should have one member."""
    result = accumulator.compute()
    if isinstance(accumulator, se.Sliced):
        return {result.overall["count"], sum(report["count"] for report in result.values())}
    if isinstance(accumulator, se.ConfusionMatrix):
        return {result["count"], accumulator.confusion_matrix().sum()}
    return {result["count"], accumulator.copy().compute()["count"]}


@pytest.fixture
def ctrl_c():
    """Call it to have a KeyboardInterrupt after that many seconds of work."""
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    yield lambda seconds: signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, before)


@on_posix
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("template", "batch", "named"),
    [
        (se.RollingAUC(10**6), (LABELS, SCORES), {}),
        (se.Sliced(se.BinaryEvaluator()), (LABELS, SCORES), {"by": {"g": GROUPS}}),
        (se.ConfusionMatrix(), (LABELS, GROUPS), {}),
    ],
    ids=["rolling", "sliced", "matrix"],
)
def test_a_real_ctrl_c_splits_no_batch_and_leaves_no_lock_held(ctrl_c, template, batch, named):
    for trial in range(40):
        accumulator, done, deadline = template.fresh(), 0, time.process_time() + 0.3
        try:
            ctrl_c(0.001 + trial / 10_000)
            while time.process_time() < deadline:  # Python drops an interrupt while it frees something.
                accumulator.update(*batch, **named)
                done += 1
                if done % 7 == trial % 7:
                    accumulator.compute()
        except KeyboardInterrupt:
            pass
        other_thread = ThreadPoolExecutor(1)
        assert other_thread.submit(rows_in, accumulator).result(60) in ({50 * done}, {50 * (done + 1)})
        other_thread.shutdown()


@on_posix
@pytest.mark.filterwarnings("ignore:os.fork.. was called")  # JAX says so, if an earlier test has used it.
def test_a_child_that_is_forked_while_another_thread_updates_works():
    sliced, stop = se.Sliced(se.BinaryEvaluator()), threading.Event()

    def write():
        while not stop.is_set():
            sliced.update(LABELS, SCORES, by={"g": GROUPS})

    with ThreadPoolExecutor(1) as pool, warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, on forking with threads.
        pool.submit(write)
        try:
            for _ in range(10):
                time.sleep(0.003)
                if not (child := os.fork()):
                    try:
                        signal.alarm(30)
                        sliced.update(LABELS, SCORES, by={"g": GROUPS})
                        (rows,) = rows_in(sliced)
                        os._exit(rows % 50)
                    finally:
                        os._exit(1)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            stop.set()


def test_an_event_that_comes_at_any_line_of_a_read_is_counted():
    def with_events():
        evaluator = se.LogLoss()
        for _ in range(3):
            evaluator.update(1, 0.5)
        return evaluator

    for line in set(lines_of(with_events().compute, within="streameval.core.engine")):
        evaluator = with_events()
        assert handle(evaluator.compute, line, 1, partial(evaluator.update, 0, 0.5))
        assert evaluator.compute()["count"] == 4, line


def test_a_label_that_comes_while_a_read_flushes_the_buffer_stays_known():
    def with_positives():
        evaluator = se.BinaryEvaluator(pos_label="a")
        evaluator.update(["a", "a"], [0.5, 0.5])
        evaluator.update(["a", "a"], [0.5, 0.5])
        return evaluator

    evaluator = with_positives()
    lines = lines_of(with_positives().compute)
    flushing = next((module, number) for module, number in lines if module.endswith("two_class"))
    assert handle(evaluator.compute, flushing, 1, partial(evaluator.update, ["b", "b"], [0.5, 0.5]))
    with pytest.raises(se.InputError, match="'c'"):
        evaluator.update(["c", "c"], [0.5, 0.5])
    assert evaluator.compute()["count"] == 6


@pytest.mark.parametrize("rows", [0, slice(None)], ids=["event", "batch"])
def test_a_subclass_that_only_reads_updates_by_its_parents_code(rows):
    def lines(template):
        sliced = se.Sliced(template)
        call = lambda: sliced.update(LABELS[rows], SCORES[rows], by={"g": GROUPS[rows]})  # noqa: E731
        call()
        return lines_of(call)

    assert lines(WithPoints()) == lines(se.BinaryEvaluator())


@given(st.lists(st.dictionaries(st.integers(0, 400), st.integers(), max_size=90), max_size=12))
def test_layers_are_a_dict_whose_earlier_versions_stay(steps):
    versions = [(LayeredDict(), {})]
    for entries in [dict.fromkeys(range(300), 0), *steps]:
        versions.append((versions[-1][0].updated(dict(entries)), versions[-1][1] | entries))
    for layers, plain in versions:
        assert list(layers.to_dict().items()) == list(plain.items())
        assert [layers.get(key) for key in range(401)] == [plain.get(key) for key in range(401)]
        assert layers.missing_keys(range(401)) == [key for key in range(401) if key not in plain]


class Positives(se.ScoreHistogram):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.positives, self.cost = 0, 5

    def update(self, y_true, y_score):
        super().update(y_true, y_score)
        self.positives += int(np.sum(y_true))


def test_a_merge_that_would_leave_out_a_subclasses_state_is_refused():
    one, windowed = Positives(), se.Windowed(Positives(), size=20, step=10, keep=None)
    one.merge(Positives())
    one.update([1], [0.5])
    windowed.update([1, 1], [0.2, 0.3], time=[1, 11])
    for merge in (lambda: one.merge(one.copy()), windowed.history):
        with pytest.raises(se.MergeError, match=r"the other Positives's positives\.\nOverride _merge"):
            merge()
    assert (one.positives, one.compute()["count"]) == (1, 1)


def test_a_joiners_added_attributes_are_reset_and_loaded():
    class Counting(se.LabelJoiner):
        def __init__(self, target, ttl, **settings):
            super().__init__(target, ttl, **settings)
            self.calls = 0

    joiner = Counting(se.LogLoss(), 10)
    joiner.calls, target = 4, joiner.target
    state = joiner.state_dict()
    joiner.reset()
    assert joiner.calls == 0
    joiner.load_state_dict(state)
    assert (joiner.calls, joiner.target) == (4, target)


@pytest.mark.parametrize("template", [se.BinaryEvaluator(), se.RankingEvaluator(), se.RollingAUC()])
def test_a_wrong_argument_through_a_wrapper_names_update(template):
    with pytest.raises(TypeError, match=r"^update\(\) got an unexpected keyword argument 'weights'"):
        se.Sliced(template).update([1], [0.5], by={"g": 1}, weights=[1])


@pytest.mark.parametrize("name", ["evaluator", "joiner"])
def test_a_signal_handler_that_writes_is_counted_or_refused(name):
    subject = SUBJECTS[name]
    write, refusals = next(iter(subject.writes.values())), []

    def reset():
        try:
            accumulator.reset()
        except se.Error as error:
            refusals.append(str(error))

    write(emptied := subject.make().fresh())
    write(done := subject.make())
    for line in set(lines_of(partial(write, subject.make()))):
        before = len(refusals)
        handle(partial(write, accumulator := subject.make()), line, 1, reset)
        allowed = [done] if len(refusals) > before else [emptied, done.fresh()]
        assert accumulator.to_bytes() in [outcome.to_bytes() for outcome in allowed], line
    assert "set a flag" in refusals[0]
