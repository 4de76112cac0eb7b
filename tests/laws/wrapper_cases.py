"""Dresses the monitoring classes as accumulators of (label, score, weight) rows."""

import zlib

import numpy as np

import streameval as se
from streameval.core.evaluator import read_state
from streameval.core.user_adapter import schema_of

END = 3


def places(labels, count):
    """A slice or a second for each row, that follows from the row alone."""

    def place(label):
        try:
            return zlib.crc32(repr((np.asarray(label, float) + 0).tolist()).encode()) % count
        except ValueError:
            return zlib.crc32(str(label).encode()) % count

    return place(labels[0]) if isinstance(labels, tuple) else [place(label) for label in labels]


def keywords(accumulator, y_true, y_score):
    rows = y_score if np.ndim(np.array(y_true, object)) else (y_score,)
    taken = schema_of(accumulator).arguments
    named = {"by": {"third": places(rows, 3), "half": places(rows, 2)}, "time": places(rows, END)}
    return {name: value for name, value in named.items() if name in taken}


def leaves(accumulator):
    if isinstance(accumulator, se.Sliced):
        keys = read_state(accumulator).slices.positions
        parts = {(): accumulator.overall} | {key: accumulator.slice(*key) for key in sorted(keys)}
    elif isinstance(accumulator, se.Windowed):
        parts = {at: accumulator.window(at) for at in (1, 2, END, END + 2)}
    else:
        return {(): accumulator}
    return {(key, *inner): leaf for key, part in parts.items() for inner, leaf in leaves(part).items()}


class Dressed:
    """Its result is that of all the rows. `parts` has every slice and window."""

    def update(self, y_true, y_score, sample_weight=None):
        super().update(y_true, y_score, sample_weight, **keywords(self, y_true, y_score))

    def parts(self):
        return leaves(self)

    def compute(self):
        whole = self
        while isinstance(whole, se.Sliced | se.Windowed):
            whole = whole.overall if isinstance(whole, se.Sliced) else whole.window(END)
        return whole.compute()

    step = se.Accumulator.step


class ByScore(Dressed, se.Sliced):
    pass


class OverTime(Dressed, se.Windowed):
    pass


class Unlabelled(se.ScoreDistribution):
    def update(self, y_true, y_score, sample_weight=None):
        super().update(y_score, sample_weight=sample_weight)


class Twice(se.Compared):
    """Its result is its challenger's."""

    def update(self, y_true, y_score, sample_weight=None):
        super().update(y_true, {"a": y_score, "b": y_score}, sample_weight)

    def compute(self):
        return super().compute()["b"]
