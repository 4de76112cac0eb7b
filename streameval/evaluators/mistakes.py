"""`Mistakes`: the rows on which a model was most confidently wrong."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streameval._cached import cached
from streameval._extras import needs_extra
from streameval._formatting import format_number, html_paragraphs, html_table, strict_json, text_table
from streameval._text import printable
from streameval._types import Array, Floats, Label, Missing, ScoreType
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, read_state
from streameval.errors import InputError
from streameval.evaluators.summary_task import SummaryTask
from streameval.formulas.class_scores import RowScorer
from streameval.formulas.losses import sigmoid
from streameval.inputs import settings
from streameval.inputs.arrays import to_array
from streameval.inputs.binary import BinaryReader
from streameval.inputs.class_scores import ClassScoreReader
from streameval.inputs.reader import Reader
from streameval.inputs.rows import PREDICTION, Rows
from streameval.inputs.schema import Argument, Role
from streameval.report import as_count
from streameval.summaries.base import Summaries, Summary
from streameval.summaries.confident_errors import PREDICTION_DTYPE, ConfidentErrors, ErrorRow, PredictionRows

if TYPE_CHECKING:
    import pandas as pd

_MAX_K = 10_000
_TWO_CLASS_KEYS = "false_positives", "false_negatives"  # The errors on true class 0, and on true class 1.


class Mistake(NamedTuple):
    """One row that the model got wrong.

    Attributes:
        id: The row's id, or None if it was missing.
        label: The true label.
        predicted: The predicted label.
        score: The row's score. With many classes it is the predicted class's, as a probability for logits.
    """

    id: Label | None
    label: Label | None
    predicted: Label | None
    score: float


class WorstRows(dict[Label, list[Mistake]]):
    """A dict of lists of `Mistake`, most confident first, which prints as a table.

    With two classes its keys are "false_positives" and "false_negatives". Otherwise they are the true labels.
    """

    def __init__(self, mistakes: dict[Label, list[Mistake]], counts: dict[str, float]) -> None:
        super().__init__(mistakes)
        self._tallies = counts  # Pickles name this attribute.

    def to_dict(self) -> dict[str, float]:
        """Return the `count` and `weight` of all the rows, and as `errors` the weight of the wrong ones."""
        return dict(self._tallies)

    def to_json(self) -> str:
        """Return JSON text: an array with an object for each mistake."""
        return strict_json(mistake_records(self))

    def to_frame(self) -> "pd.DataFrame":
        """Return a pandas DataFrame with a row for each mistake."""
        with needs_extra("pandas"):
            import pandas as pd

        frame = pd.DataFrame(mistake_records(self), columns=Mistake._fields, dtype=object)
        return frame.astype({"score": float})

    def copy(self) -> "WorstRows":
        """Return a copy whose lists can be changed without affecting these."""
        return WorstRows({key: list(mistakes) for key, mistakes in self.items()}, self._tallies)

    def __str__(self) -> str:
        return f"{mistake_caption(self)}\n{text_table(mistake_table(self), '<<<')}"

    def _repr_html_(self) -> str:
        return html_paragraphs([mistake_caption(self)]) + html_table(mistake_table(self))


def mistake_records(worst: WorstRows) -> list[dict[str, Label | float | None]]:
    return [mistake._asdict() for mistakes in worst.values() for mistake in mistakes]


def mistake_table(worst: WorstRows) -> list[list[str]]:
    """Return a header, and a row of text for each mistake."""
    table = [list(Mistake._fields)]
    for mistakes in worst.values():
        for *id_and_labels, score in mistakes:
            cells = [printable("" if value is None else str(value)) for value in id_and_labels]
            table.append([*cells, format_number(score)])
    return table


def mistake_caption(worst: WorstRows) -> str:
    """Return the sentences above the table of mistakes."""
    counts = worst.to_dict()
    errors, weight = format_number(counts["errors"]), format_number(counts["weight"])
    rows = "rows" if counts["weight"] == counts["count"] else "rows, by weight,"
    return f"{errors} of {weight} {rows} were wrong. These are the most confident errors on each true label."


class _PredictionReader(Reader):
    """A reader that turns each row's scores and id into one prediction of `PREDICTION_DTYPE`."""

    def __init__(self, task: "MistakesTask") -> None:
        self._task = task
        classes, score_type = task.classes, task.score_type
        if classes is None:
            self._inner: Reader = BinaryReader(score_type, task.pos_label, task.ignore_label, task.missing)
        else:
            self._inner = ClassScoreReader(classes, score_type, None, task.ignore_label, task.missing)
        self.known_labels = self._inner.known_labels
        self.schema = self._inner.schema.with_argument("ids", Argument(Role.ID), example=())

    def call(
        self, y_true: Any, y_score: Any, sample_weight: Any = None, *, ids: Any = None
    ) -> tuple[Any, ...]:
        return y_true, y_score, sample_weight, ids

    def read(self, call: tuple[Any, ...]) -> Rows:
        y_true, y_score, sample_weight, ids = call
        if ids is None:
            raise InputError("ids is None.\nPass ids= with one for each row, by which you can look it up.")
        rows = self._inner.read((y_true, y_score, sample_weight))
        ids = to_array(ids, "ids")
        if ids.ndim > 1 and ids.size != rows.size:
            raise InputError(f"ids has shape {ids.shape}.\nPass one for each row.")
        predictions, scores = np.zeros(rows.size, PREDICTION_DTYPE), rows.columns[PREDICTION]
        predictions["id"] = ids.ravel() if ids.ndim > 1 else rows.broadcast("ids", ids)
        if scores.ndim == 1:
            # The threshold is in an array, so that NumPy compares in float64.
            is_predicted = scores >= np.array([self._task.threshold])
            predictions["prediction"] = is_predicted
            predictions["confidence"] = np.where(is_predicted, scores, -scores)
        elif rows.size:
            scorer = RowScorer(self._task.score_type, 0, log_odds=True)
            with np.errstate(all="ignore"):
                sums = scorer.sums(np.zeros(rows.size, int), scores)  # Any true class gives the same top.
            predictions["prediction"] = sums.prediction
            predictions["confidence"] = sums.top_log_odds if self._task.score_type == "logit" else sums.top
        # The rows are not buffered, since so few of them are kept.
        return Rows(rows.columns | {PREDICTION: predictions}, rows.size, rows.shape, can_buffer=False)


@dataclass(frozen=True)
class MistakesTask(SummaryTask):
    """The task of a `Mistakes`, whose docstring describes the settings."""

    k: int
    classes: int | list[Label] | None
    score_type: ScoreType
    threshold: float | None
    pos_label: Label | None
    ignore_label: Label | None
    missing: Missing

    @cached
    def reader(self) -> Reader:
        return _PredictionReader(self)

    def summaries(self) -> list[Summary]:
        return [ConfidentErrors(self.k, max(len(self.reader.known_labels), 2))]

    def prepare(self, truth: Array, prediction: Array, weights: Floats | None) -> PredictionRows:
        if self.schema.learns_negative:  # Then pos_label has class number 0, and it must become 1.
            truth = truth == 0
        return PredictionRows(truth.astype(np.int32), prediction, weights)

    def report(self, state: Summaries) -> WorstRows:
        labels: Sequence[Label | None] = self.reader.known_labels
        if self.pos_label is not None:
            labels = [next(iter(state.labels), None), self.pos_label]
        errors = state[ConfidentErrors].by_class()
        keys = _TWO_CLASS_KEYS if self.classes is None else self.reader.known_labels
        mistakes = {
            key: [self._to_mistake(error, labels) for error in errors.get(true_class, ())]
            for true_class, key in enumerate(keys)
            if self.classes is None or key != self.ignore_label
        }
        counts = {
            "count": state.count,
            "weight": as_count(state.weight),
            "errors": as_count(state[ConfidentErrors].error_weight),
        }
        if self.missing == "skip":
            counts["skipped"] = state.skipped
        return WorstRows(mistakes, counts)

    def _to_mistake(self, error: ErrorRow, labels: Sequence[Label | None]) -> Mistake:
        if self.classes is None and error.truth:
            score = error.negated_confidence  # The confidence in a false negative is minus its score.
        else:
            score = -error.negated_confidence + 0.0  # Adding 0.0 removes any -0.0.
        if self.classes is not None and self.score_type == "logit":
            score = float(sigmoid(np.array(score)))
        return Mistake(error.optional_id, labels[error.truth], labels[error.prediction], score)


class Mistakes(Evaluator):
    """The `k` most confident errors on each true class, with their ids, so that you can look at those rows.

    >>> mistakes = Mistakes(k=1)
    >>> mistakes.update([0, 0, 1, 1], [0.6, 0.9, 0.2, 0.8], ids=["a", "b", "c", "d"])
    >>> mistakes.compute()["false_positives"]
    [Mistake(id='b', label=0, predicted=1, score=0.9)]

    Among equal scores the lowest id comes first. A row that comes twice is listed once, and one of weight 0
    is not listed.

    Args:
        k: How many errors to keep for each true class, up to 10,000.
        classes: For a score per class, the number of classes or their labels in column order. The top score
            is then the prediction, so `threshold` and `pos_label` do not apply.
        score_type: "probability", "logit", or "raw" if only the order matters. It is never guessed.
        threshold: A row is predicted positive when `score >= threshold`. The default is 0.5 for
            probabilities and 0 for logits. Raw scores need one.
        pos_label: The positive label, when labels are not 0 and 1.
        ignore_label: Rows with this label are dropped before their scores are checked.
        missing: "raise" on a NaN or null, or "skip" its row and count it in `skipped`.
    """

    _engine: Engine[MistakesTask]

    def __init__(
        self,
        k: int = 20,
        *,
        classes: int | Sequence[Label] | Array | None = None,
        score_type: ScoreType = "probability",
        threshold: float | None = None,
        pos_label: Label | None = None,
        ignore_label: Label | None = None,
        missing: Missing = "raise",
    ) -> None:
        if (checked_k := settings.whole_number("k", k, least=1)) > _MAX_K:
            raise settings.setting_error("k", k, f"at most {_MAX_K:,}")
        score_type = settings.score_type(score_type)
        pos_label, ignore_label = settings.positive_and_ignored(pos_label, ignore_label)
        task = MistakesTask(
            k=checked_k,
            classes=None,
            score_type=score_type,
            threshold=settings.threshold(threshold, score_type),
            pos_label=pos_label,
            ignore_label=ignore_label,
            missing=settings.missing(missing),
        )
        if classes is not None:
            if threshold is not None or pos_label is not None:
                raise InputError(
                    "With classes, the top score is the prediction.\nLeave threshold and pos_label out."
                )
            task = replace(task, classes=settings.classes(classes), threshold=None)
        elif task.threshold is None:
            raise settings.no_threshold_error()
        super().__init__(task)

    def update(self, y_true: Any, y_score: Any, sample_weight: Any = None, *, ids: Any = None) -> None:
        """Add a batch of rows, or one row. Bad input raises `InputError` and changes nothing.

        Args:
            y_true: The true label of each row.
            y_score: The positive class's score for each row, or with `classes`, a score for each class.
            sample_weight: A weight of 0 or more for each row, or one weight that applies to every row.
            ids: Text or a whole number for each row, by which you can look the row up. It is required.
        """
        self._engine.update((y_true, y_score, sample_weight, ids))

    def compute(self) -> WorstRows:
        """Return the most confident errors so far, as a dict of lists that prints as a table."""
        return self._engine.task.report(read_state(self))
