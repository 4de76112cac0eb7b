"""Simulated releases of a classifier, for the tests and the benchmark of the gate."""

import numpy as np
import pandas as pd

import streameval as se
from tests.checks import sigmoid

NOISY = "c0"


def release(seed, rows=100_000, slices=50, prevalence=0.05, gap=1.5, gap_in_noisy=None):
    """Return new rows in equally likely slices. A gap of 1.5 between the classes is an AUC of 0.856."""
    random = np.random.default_rng(seed)
    labels, country = random.random(rows) < prevalence, random.integers(slices, size=rows)
    gaps = np.where(country == 0, gap if gap_in_noisy is None else gap_in_noisy, gap)
    scores = sigmoid(random.normal(size=rows) + gaps * labels - 0.75)
    names = pd.Categorical.from_codes(country, [f"c{index}" for index in range(slices)])
    return pd.DataFrame({"y": labels, "p": scores, "country": names})


def state_of(frame, template=None):
    sliced = se.Sliced(template or se.BinaryEvaluator())
    sliced.update(frame.y, frame.p, by={"country": frame.country})
    return sliced


def passes_gate(seed, requirement="delta_roc_auc>=-0.01", change=None, **size):
    """Return whether a release with this change passes against a baseline of other rows."""
    baseline = state_of(release([seed, 0], **size))
    rows = release([seed, 1], **size | (change or {}))
    return se.evaluate(
        rows, label="y", score="p", by="country", baseline=baseline, require=requirement
    ).passed
