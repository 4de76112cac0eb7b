"""Evaluation of a Dask DataFrame."""

from __future__ import annotations

from typing import TYPE_CHECKING

from streameval._extras import needs_extra
from streameval.core.accumulator import A, merge
from streameval.core.columns import ColumnMapping, ColumnNames
from streameval.errors import InputError

with needs_extra("dask"):
    from dask import dataframe, delayed

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["evaluate"]

_FAN_IN = 8  # The number of accumulators that one task merges.
_ROWS_PER_BATCH = 1 << 20


def evaluate(
    frame: dataframe.DataFrame,
    template: A,
    y_true: ColumnNames = "label",
    y_score: ColumnNames = "score",
    **columns: ColumnNames,
) -> A:
    """Return an accumulator like `template` that holds the frame's rows.

    Each partition fills an accumulator, and these are merged as a tree. Each keyword names the column for
    that argument of `update`. Only those columns are read.
    """
    if not isinstance(frame, dataframe.DataFrame):
        kind = type(frame)
        raise InputError(f"frame is a {kind.__module__}.{kind.__name__}.\nPass a Dask DataFrame.")
    mapping = ColumnMapping(template, y_true=y_true, y_score=y_score, **columns)
    mapping.require_in(frame.columns)
    empty = delayed(template.fresh(), traverse=False)
    partitions = frame[mapping.names].to_delayed()
    parts = [delayed(_evaluate_partition)(partition, empty, mapping) for partition in partitions]
    while len(parts) > 1:
        # merge() changes none of its parts, so a task that runs again counts no row twice.
        parts = [delayed(merge)(parts[start : start + _FAN_IN]) for start in range(0, len(parts), _FAN_IN)]
    total: A = parts[0].compute() if parts else template.fresh()
    return total


def _evaluate_partition(partition: pd.DataFrame, template: A, mapping: ColumnMapping) -> A:
    accumulator = template.fresh()
    for start in range(0, len(partition), _ROWS_PER_BATCH):
        mapping.feed(accumulator, partition.iloc[start : start + _ROWS_PER_BATCH])
    return accumulator.copy()  # A copy holds no buffered rows, so it is small and quick to merge.
