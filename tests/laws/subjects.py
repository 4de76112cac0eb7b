"""Every accumulator and nesting, with rows in each place where they can be, and the calls to try on it."""

import random
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from hypothesis import Phase, find, settings
from hypothesis import strategies as st

import streameval as se
from tests.checks import filled
from tests.laws.cases import CASES


class Subject(NamedTuple):
    make: Callable
    writes: dict  # By name, each a function of the accumulator.


class Total(se.Accumulator):
    """A user's own."""

    def __init__(self):
        super().__init__()
        self.count, self.sum = 0, 0.0

    def update(self, y_true, y_score):
        self.count += int(np.size(y_score))
        self.sum += float(np.sum(y_score))

    def _merge(self, other):
        self.count, self.sum = self.count + other.count, self.sum + other.sum

    def compute(self):
        return se.Report({"count": self.count, "sum": self.sum})


@cache
def _rows(name):
    template, task = CASES[name]

    def will_do(rows):
        return len(set(map(repr, rows))) > 3 and filled(template.fresh(), *rows[0]).to_bytes() != empty

    pairs, empty = st.lists(task.pairs, min_size=24, max_size=24), template.to_bytes()
    return find(
        pairs, will_do, random=random.Random(0), settings=settings(max_examples=500, phases=[Phase.generate])
    )


def _of_case(name):
    """The batches are too large to wait in the `tiny` buffers, small enough, and one event."""

    def update(accumulator, rows, weight=None):
        accumulator.update(*map(list, zip(*_rows(name)[rows], strict=True)), weight)

    def event(accumulator):
        accumulator.update(*_rows(name)[0])

    def make():
        accumulator = CASES[name][0].fresh()
        update(accumulator, slice(10))
        update(accumulator, slice(2))
        event(accumulator)
        return accumulator

    large, small = partial(update, rows=slice(10, 24)), partial(update, rows=slice(1), weight=2)
    return Subject(make, {"update": large, "small update": small, "event": event})


ROW = np.arange(40)
LABELS, SCORES = ROW * ROW % 7 < 3, ROW * 37 % 41 / 41
NAMES = np.where(LABELS, "yes", "no")


def _keywords(rows, wanted):
    given = {"time": ROW[rows], "by": {"g": ROW[rows] // 3 % 7}}
    return {name: given[name] for name in wanted}


def _of_stream(template, *wanted, labels=LABELS):
    """Its time moves on, so that panes are evicted."""

    def update(accumulator, rows):
        accumulator.update(labels[rows], SCORES[rows], **_keywords(rows, wanted))

    def make():
        accumulator = template.fresh()
        update(accumulator, slice(12))
        accumulator.compute()
        update(accumulator, slice(12, 14))
        update(accumulator, 13)
        return accumulator

    return Subject(make, {"update": partial(update, rows=slice(14, 40)), "event": partial(update, rows=13)})


def _of_joiner(template, *wanted, labels=LABELS):
    def predict(joiner, rows):
        joiner.add_predictions(ROW[rows], SCORES[rows], **_keywords(rows, ["time", *wanted]))

    def label(joiner, rows):
        joiner.add_labels(ROW[rows], labels[rows], time=14)

    def make():
        joiner = template.fresh()
        predict(joiner, slice(14))
        label(joiner, slice(7, 20, 3))
        return joiner

    writes = {
        "add_predictions": partial(predict, rows=slice(12, 22)),
        "add_labels": partial(label, rows=slice(30)),
        "one label": partial(label, rows=12),
        "advance": lambda joiner: joiner.advance(23),
    }
    return Subject(make, writes)


_NAMED = se.BinaryEvaluator(pos_label="yes", max_bins=4)
_SCORES = se.Sliced(se.ScoreDistribution(max_bins=4))

SUBJECTS = {name: _of_case(name) for name in CASES} | {
    "rolling": _of_stream(se.RollingAUC(20)),
    "sliced-rolling": _of_stream(se.Sliced(se.RollingAUC(3)), "by"),
    "evicting": _of_stream(se.Windowed(se.Sliced(_NAMED), 10, 15, step=5), "time", "by", labels=NAMES),
    "evicting-by-slice": _of_stream(se.Sliced(se.Windowed(se.LogLoss(), 10, 15)), "time", "by"),
    "adaptive": _of_stream(se.Sliced(se.BinaryEvaluator(max_bins=3, adaptive=True)), "by"),
    "wrapped-user": _of_stream(se.Windowed(se.Sliced(Total()), 10, 15), "time", "by"),
    "joiner": _of_joiner(se.LabelJoiner(se.ScoreBuffer(max_memory=40), 10)),
    "joiner-user": _of_joiner(se.LabelJoiner(Total(), 10, default_label=0)),
    "joiner-nested": _of_joiner(
        se.LabelJoiner(se.Windowed(se.Sliced(_NAMED), 10, 15), 10, default_label="no", scores=_SCORES),
        "by",
        labels=NAMES,
    ),
}
