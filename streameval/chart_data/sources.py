"""Finds the evaluator that a chart is drawn from."""

from typing import Any

from streameval._text import show
from streameval.core.accumulator import Accumulator
from streameval.core.spec import Spec
from streameval.errors import InputError
from streameval.evaluators.binary import BinaryEvaluator
from streameval.evaluators.scores import ScoreBuffer, ScoreHistogram
from streameval.slicing.selection import all_rows
from streameval.statistics.comparison.resampled import models_of

TWO_CLASS_EVALUATORS = (BinaryEvaluator, ScoreHistogram, ScoreBuffer)
MAX_DRAWABLE = 1e300  # The arithmetic of an axis overflows on larger scores.
NO_ROWS = "No rows have been counted."


def evaluator_for_chart(accumulator: Accumulator, kinds: tuple[type, ...], wanted: str) -> Any:
    """Return the evaluator of all rows, without wrappers. If it is not of these kinds, ask for `wanted`."""
    rows = all_rows(accumulator)
    evaluator = models_of(rows).get(None, rows)
    if not isinstance(evaluator, kinds):
        raise cannot_draw(evaluator, wanted)
    return evaluator


def cannot_draw(given: object, wanted: str) -> InputError:
    """Return the error for a figure that was given the wrong kind of accumulator."""
    what = f"a {type(given).__name__}" if isinstance(given, Accumulator | dict) else show(given)
    if isinstance(given, Accumulator) and Spec.of(given).models:
        wanted += ", such as this one's model(name)"
    return InputError(f"This figure cannot be drawn from {what}.\nPass {wanted}.")
