"""A small monitor that is fed and checked day by day."""

import numpy as np
from scipy import special

import streameval as se

DAY, START = 86_400, 1_735_516_800  # This is Monday, 30 December 2024.


def new_monitor(location, **settings):
    return se.Monitor.create(location, se.BinaryEvaluator(), **{"by": ["g"], "step": "1d", **settings})


def rows_of(day, count=600, auc=0.9, dead=(), hours=(0, 24)):
    """Return a day's ids, times in days, slices, scores and labels. `dead` slices have shuffled scores."""
    random = np.random.default_rng([day, hours[0]])
    labels, groups = random.integers(0, 2, count), random.choice(["a", "b", "c"], count)
    scores = special.expit(random.normal(size=count) + 2**0.5 * special.ndtri(auc) * (labels - 0.5))
    is_dead = np.isin(groups, dead)
    scores[is_dead] = np.random.default_rng(day).permutation(scores[is_dead])
    ids = day * 10**6 + hours[0] * 10**4 + np.arange(count)
    return ids, day + np.sort(random.uniform(*hours, count)) / 24, groups, scores, labels


def add_day(monitor, day, *, delay=0.0, labelled=1.0, scores=None, versions=(None,), **details):
    """Add a day's predictions, and a share of their labels, each dated `delay` days later."""
    ids, when, groups, honest, labels = rows_of(day, **details)
    for version in versions:
        given = honest if scores is None else scores(honest, groups)
        monitor.add_predictions(ids, given, time=START + when * DAY, by={"g": groups}, model_version=version)
    kept = np.random.default_rng(day).random(len(ids)) < labelled
    if kept.any():
        monitor.add_labels(ids[kept], labels[kept], time=(START + (when + delay) * DAY)[kept])


def add_days(monitor, days, **details):
    for day in days:
        add_day(monitor, day, **details)
    return monitor


def open_kinds(monitor, day, size=None):
    """Check the monitor as of a time in days, and return each open incident's kind and slice value."""
    return [(one.kind, one.value) for one in monitor.check(size, at=START + day * DAY, history=False)]
