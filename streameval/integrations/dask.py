"""Evaluation of a Dask DataFrame."""

from typing import Any

from streameval._extras import needs_extra
from streameval.core.accumulator import A, merge
from streameval.core.columns import Columns, Names
from streameval.errors import InputError

with needs_extra("dask"):
    from dask import dataframe, delayed

__all__ = ["evaluate"]

_FAN_IN = 8
_ROWS_PER_BATCH = 1 << 20


def evaluate(frame: Any, template: A, y_true: Names = "label", y_score: Names = "score", **columns: Any) -> A:
    """An accumulator like `template` that holds the frame's rows: one per partition, merged as a tree.

    Each keyword names the column for that argument of `update`. Only those columns are read.
    """
    if not isinstance(frame, dataframe.DataFrame):
        raise InputError(
            f"frame is a {type(frame).__module__}.{type(frame).__name__}.\nPass a Dask DataFrame."
        )
    plan = Columns(template, y_true=y_true, y_score=y_score, **columns)
    plan.require_in(frame.columns)
    empty = delayed(template.fresh(), traverse=False)
    parts = [delayed(_evaluate_partition)(rows, empty, plan) for rows in frame[plan.names].to_delayed()]
    while len(parts) > 1:
        # merge() changes none of its parts, so a task that runs again counts no row twice.
        parts = [delayed(merge)(parts[at : at + _FAN_IN]) for at in range(0, len(parts), _FAN_IN)]
    total: A = parts[0].compute() if parts else template.fresh()
    return total


def _evaluate_partition(rows: Any, template: A, plan: Columns) -> A:
    accumulator = template.fresh()
    for start in range(0, len(rows), _ROWS_PER_BATCH):
        plan.feed(accumulator, rows.iloc[start : start + _ROWS_PER_BATCH])
    return accumulator.copy()  # A copy holds no waiting rows, so it is small and quick to merge.
