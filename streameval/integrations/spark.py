"""Evaluation of a Spark DataFrame."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

from streameval._extras import needs_extra
from streameval._text import show
from streameval.core.accumulator import A, Accumulator, from_bytes
from streameval.core.columns import Columns, Names
from streameval.errors import InputError, MergeError
from streameval.inputs.arrays import to_array

with needs_extra("spark"):
    import pyarrow as pa
    from pyspark import TaskContext
    from pyspark.sql import DataFrame, functions

__all__ = ["evaluate"]

_FAN_IN, _LEVELS = 32, 2
_PIECE_BYTES = 4 << 20  # Spark Connect limits a message, and the driver's JVM holds several copies of a row.
# A refusal travels as a result, so that Spark neither retries it nor buries it in a Java trace.
_RESULT = "branch long, source long, piece long, state binary, error string, message string"
_ARROW_RESULT = pa.schema(
    dict.fromkeys(("branch", "source", "piece"), pa.int64())
    | {"state": pa.binary(), "error": pa.string(), "message": pa.string()}
)
_ERRORS = {kind.__name__: kind for kind in (InputError, MergeError)}


def evaluate(frame: Any, template: A, y_true: Names = "label", y_score: Names = "score", **columns: Any) -> A:
    """An accumulator like `template` that holds the frame's rows, which never reach the driver.

    Each keyword names the column for that argument of `update`. Only those columns are read.
    """
    if not isinstance(frame, DataFrame):
        raise InputError(
            f"frame is a {type(frame).__module__}.{type(frame).__name__}.\nPass a Spark DataFrame."
        )
    plan = Columns(template, y_true=y_true, y_score=y_score, **columns)
    plan.require_in(frame.columns)
    empty = template.fresh()
    rows = frame.select([_column(frame, name).alias(f"c{at}") for at, name in enumerate(plan.names)])
    takes_logits = plan.schema.score_type == "logit"
    ml_logits = [name for name in plan.names if takes_logits and _is_from_spark_ml(frame, name)]
    results = rows.mapInArrow(partial(_evaluate_partition, empty, plan, ml_logits), _RESULT)
    for _ in range(_LEVELS):
        results = results.repartition("branch").sortWithinPartitions("source", "piece")
        results = results.mapInArrow(partial(_merge_branch, empty), _RESULT)
    # Spread over partitions, which come to the driver one at a time.
    pieces = [row.asDict() for row in results.repartition("piece").toLocalIterator()]
    return _merged(empty, sorted(pieces, key=itemgetter("source", "piece")))


def _column(frame: Any, name: str) -> Any:
    column = functions.col(f"`{name.replace('`', '``')}`")
    if not _is_vector(frame, name):
        return column
    from pyspark.ml.functions import vector_to_array

    return functions.when(column.isNotNull(), vector_to_array(column))


def _is_vector(frame: Any, name: str) -> bool:
    return type(frame.schema[name].dataType).__name__ == "VectorUDT"


def _is_raw_prediction(name: str) -> bool:
    return "rawprediction" in name.lower().replace("_", "")


def _is_from_spark_ml(frame: Any, name: str) -> bool:
    return _is_vector(frame, name) or _is_raw_prediction(name)


def _require_logits(name: str, values: Any) -> None:
    """Refuse the raw predictions of those Spark ML models whose probabilities are not their softmax."""
    scores = to_array(values, "y_score")
    if scores.ndim != 2 or scores.dtype.kind != "f":
        return
    negated, margins = scores[:, 0], scores[:, -1]
    are_opposite = (
        scores.shape[1] == 2 and (abs(margins) > 0).any() and not (abs(negated + margins) > 0).any()
    )
    are_votes = _is_raw_prediction(name) and (scores > 0).any() and not (scores < 0).any()
    if are_opposite or are_votes:
        content = "(-z, z), whose logit could be z or 2z" if are_opposite else "votes of trees, not logits"
        raise InputError(
            f"Column {show(name)} holds {content}.\nUse the model's column 'probability' with the default "
            'score_type. If it has none, pass the second value alone with score_type="raw".'
        )


def _evaluate_partition(
    template: Accumulator, plan: Columns, ml_logits: list[str], batches: Iterable[Any]
) -> Iterator[Any]:
    def work() -> tuple[int, Accumulator | None]:
        accumulator = None
        for batch in batches:
            accumulator = template.fresh() if accumulator is None else accumulator
            table = dict(zip(plan.names, batch.columns, strict=True))
            for name in ml_logits:
                _require_logits(name, table[name])
            plan.feed(accumulator, table)
        context = TaskContext.get()
        return context.partitionId() if context else 0, accumulator

    return _result_of(work)


def _merge_branch(template: Accumulator, batches: Iterable[Any]) -> Iterator[Any]:
    branches = []

    def results() -> Iterator[dict[str, Any]]:
        for batch in batches:
            for at in range(len(batch)):
                result = batch.slice(at, 1).to_pylist()[0]
                branches.append(result["branch"])
                yield result

    def work() -> tuple[int, Accumulator | None]:
        total = _merged(template, results())
        return (min(branches), total) if branches else (0, None)

    return _result_of(work)


def _merged(template: A, results: Iterable[dict[str, Any]]) -> A:
    total = template.fresh()
    for _, group in groupby(results, itemgetter("source")):
        pieces = [*group]
        for result in (own for own in pieces if own["error"]):
            raise _ERRORS[result["error"]](result["message"])
        total.merge(from_bytes(b"".join(own["state"] for own in pieces)))
    return total


def _result_of(work: Callable[[], tuple[int, Accumulator | None]]) -> Iterator[Any]:
    """Rows at the very end of a task, so that a failed attempt leaves nothing behind."""
    try:
        place, accumulator = work()
        if accumulator is None:
            return
        state = memoryview(accumulator.to_bytes())
    except (InputError, MergeError) as error:
        result = {"branch": 0, "source": -1, "piece": 0, "error": type(error).__name__, "message": str(error)}
        yield pa.RecordBatch.from_pylist([result], _ARROW_RESULT)
        return
    for piece, start in enumerate(range(0, len(state), _PIECE_BYTES)):
        names = {"branch": place // _FAN_IN, "source": place, "piece": piece}
        yield pa.RecordBatch.from_pylist(
            [names | {"state": state[start : start + _PIECE_BYTES]}], _ARROW_RESULT
        )
