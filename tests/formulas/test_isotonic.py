import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.isotonic import IsotonicRegression

from streameval.formulas.isotonic import fit_isotonic


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 9)), min_size=1, max_size=40))
def test_the_isotonic_curve_is_scikit_learns(counts):
    positive, negative = np.array(counts, float).T
    scores, grid = np.arange(len(counts)) ** 1.5, np.linspace(-5, 300, 200)
    peer = IsotonicRegression(out_of_bounds="clip")
    peer.fit(scores, positive / (positive + negative), positive + negative)
    assert fit_isotonic(scores, positive, negative)(grid) == pytest.approx(peer.predict(grid))


def test_rounding_leaves_no_extra_knots_in_a_flat_stretch():
    for size in range(2, 60):
        # Both halves have the same share of positives, which is reached by different sums.
        positive = np.array([1.0, *[0] * (size - 1), 1])
        negative = np.array([0.0, *[1] * (size - 1), size - 1])
        curve = fit_isotonic(np.arange(size + 1.0), positive, negative)
        assert (curve.scores.tolist(), curve.shares.tolist()) == ([0, size], [1 / size] * 2)


def test_a_score_whose_weight_underflowed_to_zero_is_ignored():
    curve = fit_isotonic(np.array([1.0, 2, 3]), np.array([0.0, 0, 1]), np.array([1.0, 0, 0]))
    assert curve(np.array([1.0, 2, 3])).tolist() == [0, 0.5, 1]
