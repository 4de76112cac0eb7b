import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streameval.formulas.ragged import argsort_descending_by_group, stable_argsort


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(st.lists(st.tuples(st.sampled_from([0, 1, 70_000, 2**30]), st.floats(allow_nan=False, width=32))))
def test_the_order_is_by_group_and_then_by_falling_value(dtype, pairs):
    groups = np.array([group for group, _ in pairs], np.int32)
    values = np.array([value for _, value in pairs], dtype)
    ordered = [pairs[position] for position in argsort_descending_by_group(groups, values)]
    assert ordered == sorted(pairs, key=lambda pair: (pair[0], -pair[1]))


@pytest.mark.parametrize("highest", [0, 255, 256, 65_535, 65_536])
@pytest.mark.parametrize("count", [1000, 2**19])
def test_equal_integers_keep_their_order(highest, count):
    integers = np.append(np.random.default_rng(0).integers(0, highest + 1, count), highest)
    assert np.array_equal(stable_argsort(integers), integers.argsort(kind="stable"))
