"""Every container gives what a plain list gives."""

import enum
import math
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streameval as se
from tests.checks import report_of

LABELS, SCORES, WEIGHTS = [0, 1, 0, 1], [0.125, 0.25, 0.5, 0.875], [1, 2, 3, 4]


def torch(values, dtype=None, **options):
    module = pytest.importorskip("torch")
    return module.tensor(values, dtype=dtype and getattr(module, dtype), **options)


def jax(values, dtype=None):
    return pytest.importorskip("jax.numpy").array(values, dtype=dtype)


def read_only(values):
    return np.broadcast_to(np.array(values), len(values))


CONTAINERS = {
    "tuple": tuple,
    "decimals": lambda v: [Decimal(x) for x in v],
    "objects": lambda v: np.array(v, object),
    "float16": np.float16,
    "long double": np.longdouble,
    "big-endian": lambda v: np.array(v, ">f4" if type(v[0]) is float else ">i4"),
    "read-only": read_only,
    "column": lambda v: np.array(v)[:, None],
    "fortran mask": lambda v: np.asfortranarray(np.reshape(v, (2, 2))),
    "masked": np.ma.array,
    "pandas": lambda v: pd.Series(v, index=[9, 3, 5, 1]),
    "pandas nullable": lambda v: pd.Series(v).convert_dtypes(),
    "pandas arrow": lambda v: pd.Series(v).convert_dtypes(dtype_backend="pyarrow"),
    "pandas category": lambda v: pd.Series(v, dtype="category"),
    "pandas frame": lambda v: pd.DataFrame({"x": v}),
    "polars": pl.Series,
    "polars frame": lambda v: pl.DataFrame({"x": v}),
    "arrow": pa.array,
    "arrow chunks": lambda v: pa.chunked_array([v[:1], v[1:]]),
    "arrow slice": lambda v: pa.array([None, *v])[1:],
    "arrow table": lambda v: pa.table({"x": v}),
    "torch": torch,
    "torch gradient": lambda v: torch(v, "float32", requires_grad=True) * 1,
    "torch float16": lambda v: torch(v, "float16"),
    "torch bfloat16": lambda v: torch(v, "bfloat16", requires_grad=True),
    "torch sparse": lambda v: torch(v).to_sparse(),
    "torch scalars": lambda v: list(torch(v, "bfloat16", requires_grad=True)),
    "jax": jax,
    "jax bfloat16": lambda v: jax(v, "bfloat16"),
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_numbers_in_any_container(container):
    assert report_of(*map(container, (LABELS, SCORES, WEIGHTS))) == report_of(LABELS, SCORES, WEIGHTS)
    assert report_of(container(LABELS), container(SCORES), pos_label=1) == report_of(LABELS, SCORES)


@pytest.mark.parametrize("scalar", [lambda x: x, np.float32, np.float16, np.array, pa.scalar, torch, jax])
def test_one_event_in_any_container(scalar):
    evaluator = se.BinaryEvaluator()
    for event in zip(LABELS, SCORES, WEIGHTS, strict=True):
        evaluator.update(*map(scalar, event))
    assert evaluator.compute() == report_of(LABELS, SCORES, WEIGHTS)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8, np.int32, np.uint64, np.float32])
def test_labels_and_scores_of_any_dtype(dtype):
    labels = np.array(LABELS, dtype)
    assert report_of(labels, labels[::-1], ignore_label=-100) == report_of(LABELS, LABELS[::-1])


CONTAINERS_WITH_MISSING = {
    "list": list,
    "nan": lambda v: [math.nan if x is None else x for x in v],
    "masked": lambda v: np.ma.array([v[0] if x is None else x for x in v], mask=[x is None for x in v]),
    "pandas": pd.Series,
    "pandas NA": lambda v: pd.Series([pd.NA if x is None else x for x in v], dtype=object),
    "pandas nullable": pd.array,
    "pandas arrow": lambda v: pd.Series(v).convert_dtypes(dtype_backend="pyarrow"),
    "pandas category": pd.Categorical,
    "polars": pl.Series,
    "arrow": pa.array,
    "polars frame": lambda v: pl.DataFrame({"x": v}),
    "arrow dictionary table": lambda v: pa.table({"x": pa.array(v).dictionary_encode()}),
    "arrow dictionary": lambda v: pa.array(v).dictionary_encode(),
    "arrow dictionary chunks": lambda v: pa.chunked_array([pa.array(v).dictionary_encode()]),
}


@pytest.mark.parametrize("container", CONTAINERS_WITH_MISSING.values(), ids=CONTAINERS_WITH_MISSING)
@pytest.mark.parametrize(("no", "yes"), [(0, 1), (False, True), ("no", "yes"), (2**60, 2**60 + 1)])
def test_missing_values_in_any_container(container, no, yes):
    if no == 2**60 and container in (pd.Series, CONTAINERS_WITH_MISSING["pandas arrow"]):
        no, yes = 2**50, 2**50 + 1  # These round to floats before we see them.
    labels = container([no, yes, no, yes, None, yes, no])
    scores, weights = container([*SCORES, 0.5, None, 0.5]), container([*WEIGHTS, 1, 1, None])
    report = report_of(labels, scores, weights, pos_label=yes, missing="skip")
    assert report == {**report_of(LABELS, SCORES, WEIGHTS), "skipped": 3}
    with pytest.raises(se.InputError, match=r"y_true\[4(, 0)?\] is .*missing value"):
        report_of(labels, scores, pos_label=yes)


@pytest.mark.parametrize("container", [np.array, list, pd.array, pl.Series, pa.array])
@pytest.mark.parametrize("neighbour", [1, None])
def test_an_integer_that_float64_would_round_is_refused(container, neighbour):
    with pytest.raises(se.InputError, match=r"y_score\[1\] is 9007199254740993, .*float64"):
        report_of([0, 1], container([neighbour, 2**53 + 1]), score_type="raw", missing="skip")
    assert report_of([0, 1], container([2**53 - 1, 2**53]), score_type="raw")["roc_auc"] == 1


@pytest.mark.parametrize("container", [list, np.array, pa.array, pl.Series, pd.Series, pd.DataFrame, torch])
def test_two_columns_in_any_container(container):
    assert report_of(LABELS, container([[1 - p, p] for p in SCORES])) == report_of(LABELS, SCORES)


def test_enum_members_are_their_values():
    names = enum.Enum("Names", {"HAM": "ham", "SPAM": "spam"}, type=str)
    labels = [names.SPAM if label else names.HAM for label in LABELS]
    assert report_of(labels, SCORES, pos_label="spam") == report_of(LABELS, SCORES)
