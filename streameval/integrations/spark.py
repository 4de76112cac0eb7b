"""Evaluation of a Spark DataFrame.

Each partition fills an accumulator. Their saved states travel as the rows of further frames, and are merged
as a tree: twice on the executors, and last on the driver.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from streameval._extras import needs_extra
from streameval._text import show
from streameval.core.accumulator import A, Accumulator, from_bytes
from streameval.core.columns import ColumnMapping, ColumnNames
from streameval.errors import InputError, MergeError
from streameval.inputs.arrays import to_array

with needs_extra("spark"):
    import pyarrow as pa
    from pyspark import TaskContext
    from pyspark.sql import Column, DataFrame, functions

__all__ = ["evaluate"]

_FAN_IN = 32  # The number of neighbouring states that make one branch of the tree.
_MERGE_LEVELS = 2
_PIECE_BYTES = 4 << 20  # Spark Connect limits a message, and the driver's JVM holds several copies of a row.
_ERROR_TYPES = {error_type.__name__: error_type for error_type in (InputError, MergeError)}


class _StateRow(NamedTuple):
    """A row of a task's output, which holds either one piece of a saved state or an error.

    An error travels as a row, so that Spark neither retries the task nor buries the message in a Java trace.
    """

    branch: int  # The states of one branch go to the same task, which merges them.
    source: int  # The number of the partition or branch that the state came from.
    piece: int  # The position of this piece within the state.
    state: bytes | memoryview | None = None
    error: str | None = None  # The name of the error's type.
    message: str | None = None

    def to_arrow(self) -> pa.RecordBatch:
        return pa.RecordBatch.from_pylist([self._asdict()], _ARROW_SCHEMA)


# The columns of a `_StateRow`, for Spark and for Arrow.
_SPARK_SCHEMA = "branch long, source long, piece long, state binary, error string, message string"
_ARROW_SCHEMA = pa.schema(
    dict.fromkeys(("branch", "source", "piece"), pa.int64())
    | {"state": pa.binary(), "error": pa.string(), "message": pa.string()}
)


class _TaskResult(NamedTuple):
    """A task's accumulator, and its position among those of the same level of the tree."""

    position: int
    accumulator: Accumulator


def evaluate(
    frame: DataFrame,
    template: A,
    y_true: ColumnNames = "label",
    y_score: ColumnNames = "score",
    **columns: ColumnNames,
) -> A:
    """Return an accumulator like `template` that holds the frame's rows, which never reach the driver.

    Each keyword names the column for that argument of `update`. Only those columns are read.
    """
    if not isinstance(frame, DataFrame):
        kind = type(frame)
        raise InputError(f"frame is a {kind.__module__}.{kind.__name__}.\nPass a Spark DataFrame.")
    mapping = ColumnMapping(template, y_true=y_true, y_score=y_score, **columns)
    mapping.require_in(frame.columns)
    names, empty = mapping.names, template.fresh()
    rows = frame.select([_column(frame, name).alias(f"c{index}") for index, name in enumerate(names)])
    ml_columns = []  # The columns that Spark ML may have made, whose values need not be logits.
    if mapping.schema.score_type == "logit":
        ml_columns = [name for name in names if _is_vector(frame, name) or _is_raw_prediction(name)]
    evaluate_partition = partial(_evaluate_partition, empty, mapping, ml_columns)
    states = rows.mapInArrow(partial(_run_task, evaluate_partition), _SPARK_SCHEMA)
    for _ in range(_MERGE_LEVELS):
        states = states.repartition("branch").sortWithinPartitions("source", "piece")
        states = states.mapInArrow(partial(_run_task, partial(_merge_branches, empty)), _SPARK_SCHEMA)
    # Spread the pieces over partitions, since those come to the driver one at a time.
    state_rows = [_StateRow(*row) for row in states.repartition("piece").toLocalIterator()]
    return _merge_states(empty, sorted(state_rows, key=attrgetter("source", "piece")))


def _column(frame: DataFrame, name: str) -> Column:
    """Return the column with exactly this name, even if it has dots. Spark ML's vectors become arrays."""
    column = functions.col(f"`{name.replace('`', '``')}`")
    if not _is_vector(frame, name):
        return column
    from pyspark.ml.functions import vector_to_array

    return functions.when(column.isNotNull(), vector_to_array(column))


def _is_vector(frame: DataFrame, name: str) -> bool:
    return type(frame.schema[name].dataType).__name__ == "VectorUDT"


def _is_raw_prediction(name: str) -> bool:
    return "rawprediction" in name.lower().replace("_", "")


def _require_logits(name: str, values: pa.Array) -> None:
    """Refuse the raw predictions of those Spark ML models whose probabilities are not their softmax."""
    scores = to_array(values, "y_score")
    if scores.ndim != 2 or scores.dtype.kind != "f":
        return
    first, last = scores[:, 0], scores[:, -1]
    # These comparisons are false for the nan of a null row, which therefore does not count.
    are_opposite = scores.shape[1] == 2 and (abs(last) > 0).any() and not (abs(first + last) > 0).any()
    are_votes = _is_raw_prediction(name) and (scores > 0).any() and not (scores < 0).any()
    if are_opposite or are_votes:
        content = "(-z, z), whose logit could be z or 2z" if are_opposite else "votes of trees, not logits"
        raise InputError(
            f"Column {show(name)} holds {content}.\nUse the model's column 'probability' with the default "
            'score_type. If it has none, pass the second value alone with score_type="raw".'
        )


def _run_task(
    task: Callable[[Iterable[pa.RecordBatch]], _TaskResult | None], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Run a task on one partition's batches, and yield its state or its error as `_StateRow`s.

    Nothing is yielded until the task has finished, so a failed attempt leaves nothing behind.
    """
    try:
        result = task(batches)
        if result is None:
            return
        state = memoryview(result.accumulator.to_bytes())
    except (InputError, MergeError) as error:
        # A source of -1 sorts the error before every state.
        row = _StateRow(branch=0, source=-1, piece=0, error=type(error).__name__, message=str(error))
        yield row.to_arrow()
        return
    branch, source = result.position // _FAN_IN, result.position
    for piece, start in enumerate(range(0, len(state), _PIECE_BYTES)):
        yield _StateRow(branch, source, piece, state[start : start + _PIECE_BYTES]).to_arrow()


def _evaluate_partition(
    template: Accumulator, mapping: ColumnMapping, ml_columns: list[str], batches: Iterable[pa.RecordBatch]
) -> _TaskResult | None:
    """Fill an accumulator with one partition of the user's rows. An empty partition gives None."""
    accumulator = None
    for batch in batches:
        if accumulator is None:
            accumulator = template.fresh()
        table = dict(zip(mapping.names, batch.columns, strict=True))
        for name in ml_columns:
            _require_logits(name, table[name])
        mapping.feed(accumulator, table)
    if accumulator is None:
        return None
    context = TaskContext.get()
    return _TaskResult(context.partitionId() if context else 0, accumulator)


def _merge_branches(template: Accumulator, batches: Iterable[pa.RecordBatch]) -> _TaskResult | None:
    """Merge the states of the branches in one partition. An empty partition gives None."""
    branches = []

    def state_rows() -> Iterator[_StateRow]:
        for batch in batches:
            for index in range(len(batch)):  # Convert one row at a time, since each holds megabytes.
                row = _StateRow(**batch.slice(index, 1).to_pylist()[0])
                branches.append(row.branch)
                yield row

    total = _merge_states(template, state_rows())
    return _TaskResult(min(branches), total) if branches else None


def _merge_states(template: A, state_rows: Iterable[_StateRow]) -> A:
    """Merge the states in rows that are sorted by source and piece, or raise the first error among them."""
    total = template.fresh()
    for _, rows_of_source in groupby(state_rows, attrgetter("source")):
        pieces = []
        for row in rows_of_source:
            if row.error:
                raise _ERROR_TYPES[row.error](row.message)
            pieces.append(row.state or b"")
        total.merge(from_bytes(b"".join(pieces)))
    return total
