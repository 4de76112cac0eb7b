"""Pairs of columns as slices, and the values that become text."""

from datetime import date
from itertools import combinations
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streameval as se
from tests.checks import assert_close, report_of

ROWS = st.lists(
    st.tuples(
        st.integers(0, 1),
        st.floats(0, 1),
        st.sampled_from(["a", "b", None]),
        st.integers(0, 2),
        st.booleans(),
    ),
    min_size=1,
    max_size=40,
)
NAMES = "os", "age", "new"


def counts(sliced):
    return {key: report["count"] for key, report in sliced.compute().items()}


@pytest.mark.usefixtures("ordinary_bins")
@pytest.mark.parametrize("size", [1, 7])
@given(rows=ROWS)
def test_each_pair_of_columns_has_the_result_of_its_own_rows(rows, size):
    sliced = se.Sliced(se.BinaryEvaluator(), cross=True)
    for at in range(0, len(rows), size):
        labels, scores, *columns = (
            rows[at] if size == 1 else map(list, zip(*rows[at : at + size], strict=True))
        )
        sliced.update(labels, scores, by=dict(zip(NAMES, columns, strict=True)))
    expected = {}
    for label, score, *values in rows:
        plain = sorted(zip(NAMES, values, strict=True))
        for key in plain + [tuple(zip(*pair, strict=True)) for pair in combinations(plain, 2)]:
            expected.setdefault(key, []).append((label, score))
    result = se.from_bytes(sliced.to_bytes()).compute()
    assert (set(result), result.overall["count"]) == (set(expected), len(rows))
    for key, slice_rows in expected.items():
        assert_close(result[key], report_of(*zip(*slice_rows, strict=True)), 1e-9)


def test_a_pair_is_found_either_way_round_and_has_a_name_everywhere():
    sliced = se.Sliced(se.LogLoss(), cross=True)
    sliced.update([1, 1], [0.5, 0.5], by={"os": ["ios", "web"], "country": "BR"})
    assert sliced.slice(("os", "country"), ("ios", "BR")).compute()["count"] == 1
    assert "country = BR, os = ios" in str(result := sliced.compute())
    assert len(result.to_dict()) == 6 * len(result.overall)
    assert len(result.to_frame()) == 5


def test_pairs_count_toward_the_limit_and_a_refusal_loses_nothing():
    sliced = se.Sliced(se.LogLoss(), max_slices=8, cross=True)
    sliced.update([1] * 4, [0.5] * 4, by={"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]})
    before = counts(sliced)
    with pytest.raises(se.InputError, match="max_slices"):
        sliced.update(1, 0.5, by={"a": 2, "b": 0})
    assert (counts(sliced), len(before)) == (before, 8)
    with pytest.raises(se.MergeError, match="cross"):
        sliced.merge(se.Sliced(se.LogLoss(), max_slices=8))


def test_a_joiner_reserves_the_pairs_of_the_predictions_that_wait():
    joiner = se.LabelJoiner(se.Sliced(se.LogLoss(), max_slices=7, cross=True), "1d")
    joiner.add_predictions([1, 2, 3], [0.5] * 3, time=0, by={"a": [0, 0, 1], "b": [0, 1, 0]})
    with pytest.raises(se.InputError, match="max_slices"):
        joiner.add_predictions(4, 0.5, time=0, by={"a": 1, "b": 1})
    (joiner := se.from_bytes(joiner.to_bytes())).add_labels([1, 2, 3], [1, 1, 1], time=1)
    assert counts(joiner.target)[("a", "b"), (1, 0)] == 1


DAYS = [date(2026, 3, 1), None]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (DAYS, "2026-03-01"),
        (np.array(DAYS, "M8[D]"), "2026-03-01"),
        (pd.Series(pd.to_datetime(DAYS)), "2026-03-01"),
        (pl.Series(DAYS), "2026-03-01"),
        (pa.array(DAYS), "2026-03-01"),
        (pd.Series(pd.to_datetime(DAYS)).dt.tz_localize("Europe/Berlin"), "2026-02-28 23:00:00+00:00"),
        (pd.Series(pd.to_datetime(DAYS)).dt.to_period("M"), "2026-03"),
        (pd.cut([5, 500], [0, 10, 100]), "(0, 10]"),
        ([UUID(int=7), None], "00000000-0000-0000-0000-000000000007"),
    ],
)
def test_dates_periods_ranges_and_uuids_are_text_whatever_holds_them(column, expected):
    sliced = se.Sliced(se.LogLoss())
    sliced.update([1, 1], [0.5, 0.5], by={"c": column})
    assert counts(sliced) == {("c", expected): 1, ("c", None): 1}


def test_ranges_come_in_the_order_of_their_numbers():
    sliced = se.Sliced(se.LogLoss())
    sliced.update([1] * 3, [0.5] * 3, by={"c": pd.cut([500, 50, 5], [2, 10, 100, 1000])})
    assert [value for _, value in sliced.compute()] == ["(2, 10]", "(10, 100]", "(100, 1000]"]
