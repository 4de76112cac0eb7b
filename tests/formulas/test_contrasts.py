import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from streameval.formulas.contrasts import Newcombe, SampleMetrics, Welch


def sample(mean, count, variance):
    columns = mean, count, 0, [count], [variance], [count - 1], []
    return SampleMetrics(*(np.array([column], float) for column in columns))


def proportion(hits, count):
    return sample(hits / count, count, hits / count * (1 - hits / count))


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ((56, 70), (48, 80), (0.0524, 0.3339)),
        ((9, 10), (3, 10), (0.1705, 0.8090)),
        ((5, 56), (0, 29), (-0.0381, 0.1926)),
        ((0, 10), (0, 20), (-0.1611, 0.2775)),
    ],
)
def test_newcombes_interval_matches_the_published_table(one, other, expected):
    """Statistics in Medicine 17 (1998), 873-890, table II, method 10."""
    contrast = Newcombe(proportion(*one), proportion(*other))
    below, above = contrast.margins(stats.norm.ppf(0.975))
    assert (*(contrast.difference - below), *(contrast.difference + above)) == pytest.approx(
        expected, abs=1e-4
    )


@given(st.integers(30, 5000), st.integers(30, 5000), st.floats(0.01, 1))
def test_with_equal_variances_the_test_is_welchs_and_never_bolder(count, other, gap):
    contrast = Welch(sample(gap, count, 2), sample(0, other, 2))
    test = stats.ttest_ind_from_stats(gap, 2**0.5, count, 0, 2**0.5, other, False, "greater")
    (z,) = contrast.z_for_margin(contrast.difference)
    if test.pvalue > 1e-100:
        assert 0.98 * stats.norm.isf(test.pvalue) < z <= stats.norm.isf(test.pvalue) + 1e-9
    assert contrast.margins(z)[0] == pytest.approx([gap])
