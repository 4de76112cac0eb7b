"""Seeded traffic, healthy or with a planted failure."""

import numpy as np
from hypothesis import settings
from scipy import stats

import streameval as se
from tests.checks import sigmoid


def trials(times=5):
    return times * settings().max_examples


def assert_rare(alarms, alpha):
    """A test that keeps its promise fails this once in a thousand."""
    assert sum(alarms) <= stats.binom.ppf(0.999, len(alarms), alpha)


def daily(template=None, **named):
    sliced = se.Sliced(se.BinaryEvaluator() if template is None else template, **named)
    return se.Windowed(sliced, size="1d", keep=None)


def rows_of(random, count, positive=0.3, skill=1.5):
    """The AUC follows from `skill` alone, whatever the base rate."""
    labels = random.random(count) < positive
    return labels, sigmoid(random.normal(size=count) + skill * labels + np.log(positive))
