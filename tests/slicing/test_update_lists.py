"""`update_lists` passes through every wrapper."""

import numpy as np
import pandas as pd
import pytest

import streameval as se
from tests.checks import assert_close

RANDOM = np.random.default_rng(0)
RELEVANT = [set(RANDOM.integers(8, size=3).tolist()) for _ in range(40)]
RANKED = [RANDOM.permutation(8)[: RANDOM.integers(6)].tolist() for _ in range(40)]
QUERY, WEIGHTS = np.arange(40), RANDOM.random(40)
RANKING = se.RankingEvaluator(k=3)


def expected_of(is_chosen):
    evaluator, rows = RANKING.fresh(), np.flatnonzero(is_chosen)
    evaluator.update_lists([RELEVANT[row] for row in rows], [RANKED[row] for row in rows], WEIGHTS[rows])
    return evaluator.compute()


@pytest.mark.parametrize("template", [RANKING, se.Resampled(RANKING, 4)], ids=["plain", "resampled"])
@pytest.mark.parametrize("is_sliced_outside", [False, True])
def test_each_slice_of_each_window_has_its_own_queries(template, is_sliced_outside):
    if is_sliced_outside:
        wrapper = se.Sliced(se.Windowed(template, size=20, keep=None))
    else:
        wrapper = se.Windowed(se.Sliced(template), size=20, keep=None)
    wrapper.update_lists(RELEVANT, RANKED, WEIGHTS, by={"third": QUERY % 3}, time=QUERY)
    for end in (20, 40):
        result, in_window = wrapper.compute(at=end), (end - 20 <= QUERY) & (end > QUERY)
        assert_close(result.overall, expected_of(in_window))
        for third in range(3):
            assert_close(result["third", third], expected_of(in_window & (third == QUERY % 3)))


def test_compared_models_are_sliced_too():
    sliced = se.Sliced(se.Compared(RANKING, ["old", "new"], 4))
    ranked = {"old": RANKED[::-1], "new": RANKED}
    sliced.update_lists(RELEVANT, ranked, WEIGHTS, by={"odd": QUERY % 2}, unit=QUERY // 4)
    assert_close(sliced.compute()["odd", 1]["new"], expected_of(QUERY % 2))


@pytest.mark.parametrize(
    ("template", "named", "error", "message"),
    [
        (se.BinaryEvaluator(), {"by": {"a": 1}}, se.InputError, "plain RankingEvaluator"),
        (RANKING, {"by": {"a": [1, 2, 3]}}, se.InputError, "has 3 values, but the batch has 2 rows"),
        (RANKING, {"by": {"a": pd.Series([1, 2], [8, 7])}}, se.InputError, "in different orders"),
        (RANKING, {"by": {"a": 1}, "time": 0}, TypeError, "unexpected keyword argument 'time'"),
    ],
)
def test_a_bad_call_is_refused_and_adds_no_slice(template, named, error, message):
    sliced = se.Sliced(template)
    with pytest.raises(error, match=message):
        sliced.update_lists(pd.Series([{1}, {2}], [7, 8]), [[1], [1]], **named)
    assert not sliced.compute()
