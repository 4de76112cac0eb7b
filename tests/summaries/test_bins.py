"""The bins against their definition, and the limits that docs/methods/error-bounds.md states."""

import struct
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import streameval as se
from streameval.core.evaluator import read_state
from streameval.summaries.bins import Bins
from tests.checks import filled, model_scores, more_examples, report_of, sigmoid
from tests.laws.cases import probabilities, reals


def bits(value):
    return struct.unpack("q", struct.pack("d", value))[0]


def key_of(score, probability):
    if probability and score > 1:
        return 2 * bits(0.5) + bits(score) - bits(1.0)
    if probability and score > 0.5:
        return 2 * bits(0.5) - bits(1 - score)
    return bits(abs(score)) * (-1 if score < 0 else 1)


def bins_by_rounding_to_odd(scores, probability, max_bins):
    for shift in range(64):
        members = defaultdict(list)
        for score in sorted(scores):
            key = key_of(score, probability)
            members[(key >> shift) | (key % 2**shift != 0)].append(score)
        if len(members) <= max_bins:
            return shift, [(scores[0], scores[-1], len(scores)) for scores in members.values()]
    raise AssertionError


@pytest.mark.usefixtures("tiny")
@pytest.mark.parametrize(("score_type", "scores"), [("probability", probabilities), ("raw", reals)])
@more_examples(5)
@given(data=st.data(), max_bins=st.integers(3, 20))
def test_bins_are_those_of_the_smallest_shift_that_fits(score_type, scores, data, max_bins):
    values = data.draw(st.lists(scores, min_size=max_bins // 2, max_size=40))
    histogram = se.ScoreHistogram(score_type=score_type, max_bins=max_bins)
    bins = read_state(filled(histogram, np.arange(len(values)) % 2, values))[Bins]
    found = bins.shift, list(zip(bins.lowest, bins.highest, bins.positive + bins.negative, strict=True))
    assert found == bins_by_rounding_to_odd(values, score_type == "probability", max_bins)


def test_the_bounds_are_reached_by_the_best_and_the_worst_order():
    scores = np.concatenate([[-1, 0], np.linspace(3, 3.1, 400)])  # The positive scores share a bin.
    best = np.concatenate([[0, 0], np.repeat([0, 1], 200)])
    worst = np.concatenate([[0, 0], np.repeat([1, 0], 200)])
    bounds = report_of(best, scores, score_type="raw", max_bins=3).bounds
    for key, metric in [
        ("roc_auc", metrics.roc_auc_score),
        ("average_precision", metrics.average_precision_score),
    ]:
        assert bounds[key] == pytest.approx((metric(worst, scores), metric(best, scores)), abs=1e-6)
    assert bounds["ks"][1] == 1


@pytest.mark.parametrize(
    "shape", [sigmoid, lambda z: sigmoid(z - 12), lambda z: sigmoid(z + 12), lambda z: 0.5 + z / 1e6]
)
def test_binned_estimates_are_close_wherever_the_scores_lie(shape):
    labels, logits = model_scores(300_000)
    report = report_of(labels, shape(logits))
    assert report["roc_auc"] == pytest.approx(metrics.roc_auc_score(labels, shape(logits)), abs=1e-6)
    assert report["average_precision"] == pytest.approx(
        metrics.average_precision_score(labels, shape(logits)), abs=5e-6
    )
    assert 0 < np.diff(report.bounds["roc_auc"])[0] < 2e-4
    assert not any("exact=True" in note for note in report.notes)


def test_in_plain_bins_a_heavy_tie_keeps_the_estimate_good_and_widens_the_bound():
    labels, logits = model_scores(300_000)
    scores = sigmoid(logits)
    scores[:90_000] = 0.3
    report = report_of(labels, scores, max_bins=4096, adaptive=False)
    assert report["roc_auc"] == pytest.approx(metrics.roc_auc_score(labels, scores), abs=1e-4)
    assert report["average_precision"] == pytest.approx(
        metrics.average_precision_score(labels, scores), abs=1e-4
    )
    assert "exact=True" in report.notes[0]


def test_in_plain_bins_a_tight_cluster_loses_accuracy_but_not_its_bound():
    labels, logits = model_scores(300_000)
    scores = sigmoid(logits)
    scores[:150_000] = 0.3 + 1e-6 * logits[:150_000]
    report, truth = report_of(labels, scores, adaptive=False), metrics.roc_auc_score(labels, scores)
    assert abs(report["roc_auc"] - truth) > 1e-3
    assert report.bounds["roc_auc"][0] <= truth <= report.bounds["roc_auc"][1]
    assert "roc_auc" in report.notes[0]


@pytest.mark.parametrize("max_bins", [3, 4, 20, 700, 9000])
@pytest.mark.parametrize("lowest", [-0.7, -8, -104])
def test_float32_scores_get_the_bins_of_their_float64_values(max_bins, lowest):
    random = np.random.default_rng(0)
    labels, scores = (
        random.integers(0, 2, 150_000),
        np.exp(random.uniform(lowest, -0.69, 150_000), dtype=np.float32),
    )
    scores[::50] = 2.0 ** random.integers(int(lowest) - 1, 0, 3000)
    narrow, wide = (
        filled(se.ScoreHistogram(max_bins=max_bins), labels, values)
        for values in (scores, scores.astype(float))
    )
    assert narrow.to_bytes() == wide.to_bytes()


@pytest.mark.parametrize("weights", [None, [2, 70_000], [0.5, 1]])
@pytest.mark.parametrize("scores", [[0.25, 0.5], [0.1, 0.5]])
def test_loaded_bins_take_the_same_bytes_and_so_update_at_the_same_rows(scores, weights):
    histogram = filled(se.ScoreHistogram(), [0, 1], scores, weights)
    assert se.from_bytes(histogram.to_bytes()).nbytes == histogram.nbytes
