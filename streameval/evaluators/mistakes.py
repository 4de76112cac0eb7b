"""The rows on which a model was most confidently wrong."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from streameval._cached import cached
from streameval._extras import needs_extra
from streameval._text import printable
from streameval._types import Array, Floats, Label, Missing, ScoreType
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, read
from streameval.errors import InputError
from streameval.evaluators.summarized import Summarized
from streameval.formulas.class_scores import Judge
from streameval.formulas.losses import sigmoid
from streameval.inputs import settings
from streameval.inputs.arrays import to_array
from streameval.inputs.binary import BinaryReader
from streameval.inputs.class_scores import ClassScoreReader
from streameval.inputs.reader import Reader
from streameval.inputs.rows import PREDICTION, Rows
from streameval.inputs.schema import Argument, Role
from streameval.report import aligned, as_count, html_paragraphs, html_table, number, strict_json
from streameval.summaries.base import Summaries, Summary
from streameval.summaries.worst import GUESS, Entry, Guesses, Worst

_MOST = 10_000
KINDS = "false_positives", "false_negatives"


class Mistake(NamedTuple):
    """One wrong row. Of many classes, `score` is that of the predicted one: from logits, its probability."""

    id: Label | None
    label: Label | None
    predicted: Label | None
    score: float


class WorstRows(dict[Label, list[Mistake]]):
    """The lists of `Mistake`, surest first: "false_positives" and "false_negatives", or by true class."""

    def __init__(self, lists: dict[Label, list[Mistake]], tallies: dict[str, float]) -> None:
        super().__init__(lists)
        self._tallies = tallies

    def to_dict(self) -> dict[str, float]:
        """`count` and `weight` of all the rows, and the weight of all the `errors`."""
        return dict(self._tallies)

    def to_json(self) -> str:
        """An array with an object for each mistake."""
        return strict_json(records_of(self))

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each mistake."""
        with needs_extra("pandas"):
            import pandas as pd

        frame = pd.DataFrame(records_of(self), columns=Mistake._fields, dtype=object)
        return frame.astype({"score": float})

    def copy(self) -> "WorstRows":
        return WorstRows({kind: [*own] for kind, own in self.items()}, self._tallies)

    def __str__(self) -> str:
        return f"{summary_of(self)}\n{aligned(cells_of(self), '<<<')}"

    def _repr_html_(self) -> str:
        return html_paragraphs([summary_of(self)]) + html_table(cells_of(self))


def records_of(worst: WorstRows) -> list[dict[str, Any]]:
    return [own._asdict() for rows in worst.values() for own in rows]


def cells_of(worst: WorstRows) -> list[list[str]]:
    rows = (own for rows in worst.values() for own in rows)
    texts = (
        [*(printable(str("" if cell is None else cell)) for cell in own[:3]), number(own[3])] for own in rows
    )
    return [[*Mistake._fields], *texts]


def summary_of(worst: WorstRows) -> str:
    errors, weight = (number(worst.to_dict()[key]) for key in ("errors", "weight"))
    rows = "rows" if worst.to_dict()["weight"] == worst.to_dict()["count"] else "rows, by weight,"
    return f"{errors} of {weight} {rows} were wrong. These are the most confident errors on each true label."


class _GuessReader(Reader):
    """Rows do not wait, since each batch leaves so few."""

    def __init__(self, task: "MistakesTask") -> None:
        self._task = task
        self._inner = inner = (
            BinaryReader(task.score_type, task.pos_label, task.ignore_label, task.missing)
            if task.classes is None
            else ClassScoreReader(task.classes, task.score_type, None, task.ignore_label, task.missing)
        )
        self.known, self.schema = inner.known, inner.schema.also("ids", Argument(Role.ID), example=())

    def call(self, y_true: Any, y_score: Any, sample_weight: Any = None, *, ids: Any = None) -> Any:
        return y_true, y_score, sample_weight, ids

    def read(self, call: Any) -> Rows:
        if call[3] is None:
            raise InputError("ids is None.\nPass ids= with one for each row, by which you can look it up.")
        rows, ids = self._inner.read(call[:3]), to_array(call[3], "ids")
        guesses, scores = np.zeros(rows.size, GUESS), rows.columns[PREDICTION]
        if ids.ndim > 1 and ids.size != rows.size:
            raise InputError(f"ids has shape {ids.shape}.\nPass one for each row.")
        guesses["id"] = ids.ravel() if ids.ndim > 1 else rows.spread("ids", ids)
        if scores.ndim == 1:
            flagged = scores >= np.array([self._task.threshold])  # An array, so that it compares in float64.
            guesses["prediction"], guesses["sureness"] = flagged, np.where(flagged, scores, -scores)
        elif rows.size:
            with np.errstate(all="ignore"):
                sums = Judge(self._task.score_type, 0, log_odds=True).sums(np.zeros(rows.size, int), scores)
            guesses["prediction"] = sums.prediction
            guesses["sureness"] = sums.top_log_odds if self._task.score_type == "logit" else sums.top
        return Rows(rows.columns | {PREDICTION: guesses}, rows.size, rows.shape, can_wait=False)


@dataclass(frozen=True)
class MistakesTask(Summarized):
    k: int
    classes: int | list[Label] | None
    score_type: ScoreType
    threshold: float | None
    pos_label: Label | None
    ignore_label: Label | None
    missing: Missing

    @cached
    def reader(self) -> Reader:
        return _GuessReader(self)

    def summaries(self) -> list[Summary]:
        return [Worst(self.k, max(len(self.reader.known), 2))]

    def prepare(self, truth: Array, prediction: Array, weights: Floats | None) -> Guesses:
        return Guesses(
            (truth == 0 if self.schema.learns_negative else truth).astype(np.int32), prediction, weights
        )

    def report(self, state: Summaries) -> WorstRows:
        labels: list[Any] = [*self.reader.known]
        if self.pos_label is not None:
            labels = [next(iter(state.labels), None), self.pos_label]
        found, kinds = state[Worst].by_class(), KINDS if self.classes is None else labels
        lists = {
            kind: [self._mistake(own, labels) for own in found.get(at, ())]
            for at, kind in enumerate(kinds)
            if self.classes is None or kind != self.ignore_label
        }
        tallies = {
            "count": state.count,
            "weight": as_count(state.weight),
            "errors": as_count(state[Worst].wrong),
        }
        return WorstRows(lists, tallies | ({"skipped": state.skipped} if self.missing == "skip" else {}))

    def _mistake(self, entry: Entry, labels: list[Any]) -> Mistake:
        score = entry.doubt if self.classes is None and entry.truth else -entry.doubt + 0.0
        if self.classes is not None and self.score_type == "logit":
            score = float(sigmoid(np.array(score)))
        return Mistake(
            entry.id if entry.id_kind else None, labels[entry.truth], labels[entry.prediction], score
        )


class Mistakes(Evaluator):
    """The `k` most confident errors on each true class, with their ids, so that you can look at those rows.

    >>> mistakes = Mistakes(k=1)
    >>> mistakes.update([0, 0, 1, 1], [0.6, 0.9, 0.2, 0.8], ids=["a", "b", "c", "d"])
    >>> mistakes.compute()["false_positives"]
    [Mistake(id='b', label=0, predicted=1, score=0.9)]

    Among equal scores the lowest id comes first. A row that comes twice is listed once, and one of weight 0
    is not listed.

    Args:
        k: How many to keep for each class, up to 10,000.
        classes: For a score per class, their number or their labels in column order.

    The other settings are `BinaryEvaluator`'s.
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
        if (most := settings.whole("k", k, least=1)) > _MOST:
            raise settings.refusal("k", k, f"at most {_MOST:,}")
        kind, labels = settings.score_type(score_type), settings.positive_and_ignored(pos_label, ignore_label)
        task = MistakesTask(
            most, None, kind, settings.threshold(threshold, kind), *labels, settings.missing(missing)
        )
        if classes is not None:
            if threshold is not None or pos_label is not None:
                raise InputError(
                    "With classes, the top score is the prediction.\nLeave threshold and pos_label out."
                )
            task = replace(task, classes=settings.classes(classes), threshold=None)
        elif task.threshold is None:
            raise settings.no_threshold()
        super().__init__(task)

    def update(self, y_true: Any, y_score: Any, sample_weight: Any = None, *, ids: Any = None) -> None:
        """Add a batch or one row. `ids` are text or whole numbers, one for each row."""
        self._engine.update((y_true, y_score, sample_weight, ids))

    def compute(self) -> WorstRows:
        """A dict of lists, which prints as a table."""
        return self._engine.task.report(read(self))
