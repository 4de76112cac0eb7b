"""Counts of true against predicted labels."""

import math
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from functools import reduce
from itertools import compress
from typing import Any

import numpy as np

from streameval._cached import cached
from streameval._text import show_all
from streameval._tuning import TUNING
from streameval._types import Array, Floats, Label, Missing, State
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, read, report_of
from streameval.core.task import Judged
from streameval.errors import expect
from streameval.evaluators.classes import among, class_reports, class_settings, require_averaged, subset_notes
from streameval.evaluators.summarized import Constraints, Summarized
from streameval.formulas.arithmetic import ratio
from streameval.formulas.class_rates import ClassCounts
from streameval.inputs import settings
from streameval.inputs.hard_labels import LIST_IN_ORDER, HardLabelReader
from streameval.inputs.labels import sort_labels
from streameval.inputs.numbers_as_text import as_number, places_as_numbers
from streameval.inputs.rows import DROPPED, PREDICTION, TRUTH, WEIGHTS, Rows
from streameval.report import Report, joined, nan_because
from streameval.summaries.base import Summaries, Summary
from streameval.summaries.class_report import WHY_UNDEFINED, class_report
from streameval.summaries.confusion import Cells, LabelRows
from streameval.summaries.grouped_state import GroupedState
from streameval.summaries.outcomes import outcome_columns, what_each_lacks
from streameval.summaries.report_columns import ReportColumns


@dataclass(frozen=True)
class MatrixTask(Summarized):
    classes: int | list[Label] | None
    pos_label: Label | None
    ignore_label: Label | None
    missing: Missing
    beta: list[float]
    average_over: list[Label] | None
    class_names: list[str] | None
    ordinal: bool
    micro: bool

    @cached
    def reader(self) -> HardLabelReader:
        return HardLabelReader(self.classes, self.pos_label, self.ignore_label, self.missing, self.ordinal)

    def summaries(self) -> list[Summary]:
        return [Cells()]

    def prepare(self, truth: Array, prediction: Array, weights: Floats | None) -> LabelRows:
        return LabelRows(truth, prediction, weights)

    def judged(self, rows: Rows) -> Judged:
        state, truth = self._numbered(self.empty, rows.columns[TRUTH])
        state, prediction = self._numbered(state, rows.columns[PREDICTION])
        is_positive = None if self.pos_label is None else truth == self.numbers(state)[self.pos_label]
        return Judged(truth == prediction, is_positive)

    def validate(self, constraints: Constraints, rows: Rows) -> Constraints:
        if not constraints.weight:
            self.reader.check_first_batch(rows)
            if WEIGHTS not in rows.columns:  # The base class adds up only the weights that are given.
                constraints = Constraints(constraints.labels, rows.size - rows.marked(DROPPED))
        return super().validate(constraints, rows)

    def buffer_bytes(self, state: Summaries, constraints: Any) -> int:
        return max(TUNING.label_buffer_bytes, state.nbytes // 8)  # A fold copies every cell.

    @property
    def most_learned(self) -> float:
        return super().most_learned if self.reader.known else math.inf

    def _merged_all(self, states: Sequence[Summaries]) -> Summaries:
        return reduce(self._merged, states)

    def _merged(self, ours: Summaries, theirs: Summaries) -> Summaries:
        """Class numbers depend on the order in which the labels came."""
        number_of = self.numbers(replace(ours, labels=tuple(dict.fromkeys(ours.labels + theirs.labels))))
        numbers = np.array([number_of[label] for label in self.numbers(theirs)], np.intp)
        return ours.merged(replace(theirs, parts=(theirs[Cells].renumbered(numbers),)))

    def restore(self, stored: State) -> Summaries:
        state = super().restore(stored)
        expect(state[Cells].classes_needed <= len(self.numbers(state)), "a cell has no label")
        return state

    def _cells(self, state: Summaries) -> Cells:
        """Return the counts. A label that came as 1 in some batches and as "1" in others is one class."""
        if self.reader.known:
            return state[Cells]
        return state[Cells].renumbered(places_as_numbers(state.labels))

    def shown(self, state: Summaries) -> tuple[list[Label], Array]:
        """The labels in their public order, and their class numbers."""
        numbers, cells = self.numbers(state), self._cells(state)
        is_shown = np.full(len(numbers), self.classes is not None)
        is_shown[cells.truth] = is_shown[cells.prediction] = True
        if self.classes is None and self.pos_label is not None:  # Both classes, where the other is known.
            is_shown[0] = True
            if not is_shown[1:].any() and self.pos_label in (0, 1) and self.ignore_label not in (0, 1):
                numbers, is_shown = {self.pos_label: 0, int(not self.pos_label): 1}, np.ones(2, bool)
        labels = list(numbers) if self.classes is not None else sort_labels(compress(numbers, is_shown))
        return labels, np.array([numbers[label] for label in labels], np.intp)

    def listed(self, state: Summaries) -> tuple[Sequence[Label], Cells]:
        """Those labels, and the cells numbered to match."""
        labels, numbers = self.shown(state)
        places = np.zeros(self._width(state), np.intp)
        places[numbers] = np.arange(len(numbers))
        return self.class_names or labels, self._cells(state).renumbered(places)

    def _width(self, state: Summaries) -> int:
        return max(len(self.reader.known) + len(state.labels), 2)

    def _class_counts(self, state: Summaries) -> tuple[list[Label], ClassCounts]:
        labels, numbers = self.shown(state)
        counts = self._cells(state).class_counts(self._width(state))
        return labels, ClassCounts(*(own[numbers] for own in counts))

    def report(self, state: Summaries) -> Report:
        if self.pos_label is not None:
            return self._binary_report(state, self.pos_label)
        labels, counts = self._class_counts(state)
        names, counted = self.class_names or labels, among(labels, self.average_over, self.ignore_label)
        report = class_report(counts, names, counted, self.beta, micro=self.micro or bool(self.average_over))
        report.notes += subset_notes(names, counted, among(labels, None, self.ignore_label))
        if labels and (absent := [own for own in self.average_over or () if own not in labels]):
            report.notes.append(
                f"Neither a true label nor predicted, so left out of the averages: {show_all(absent)}."
            )
        if not self.ordinal:
            return self.reported(state, report, why_undefined=WHY_UNDEFINED)
        if (kappas := self._weighted_kappas(state, labels)) is not None:
            return self.reported(state, report, Report(kappas), why_undefined=WHY_UNDEFINED)
        keys = ("cohen_kappa_linear", "cohen_kappa_quadratic")
        note = nan_because(keys, "text labels have no order") + " " + LIST_IN_ORDER
        unordered = Report(dict.fromkeys(keys, math.nan), notes=[note])
        return joined(self.reported(state, report, why_undefined=WHY_UNDEFINED), unordered)

    def _weighted_kappas(self, state: Summaries, labels: list[Label]) -> dict[str, float] | None:
        """Listed classes are one step apart, and learned ones as far as their numbers. Words give None."""
        cells = self.listed(state)[1]
        if self.classes is not None or len(labels) < 2:
            return cells.ordinal_kappas(len(labels))
        if None in (ratings := [*map(as_number, labels)]):
            return None
        scale, places = np.unique(np.array(ratings, object), return_inverse=True)
        return cells.renumbered(places).ordinal_kappas(len(scale), np.diff(scale).astype(float))

    def _binary_report(self, state: Summaries, positive: Label) -> Report:
        matrix = state[Cells].matrix(2).astype(float)
        if self.numbers(state)[positive] == 0:
            matrix = matrix[::-1, ::-1]
        sheet, truth = GroupedState.of(state), matrix[None].sum(axis=2)
        metrics = ReportColumns({"prevalence": ratio(truth[:, 1], truth.sum())}) | outcome_columns(
            matrix[None], betas=self.beta
        )
        metrics |= self.absent_positive_notes(sheet, positive, truth)
        return self.tallied(sheet, metrics, what_each_lacks(truth, matrix[None])).report()

    def per_class(self, state: Summaries) -> dict[Label, Report]:
        labels, counts = self._class_counts(state)
        if not labels:
            return {}
        shown, matrices = among(labels, None, self.ignore_label), counts.matrices()
        return class_reports(self.class_names or labels, shown, matrices.sum(axis=2), matrices, self.beta)


class ConfusionMatrix(Evaluator):
    """The metrics of hard labels: the multiclass keys, or with `pos_label` the binary ones.

    `classes` is a number or the labels in order. Without it, labels are learned as they come. The
    other settings are those of `BinaryEvaluator` and `MulticlassEvaluator`.

    >>> matrix = ConfusionMatrix()
    >>> matrix.update(["dog", "cat", "cat"], ["dog", "dog", "cat"])
    >>> matrix.classes, matrix.confusion_matrix().tolist()
    (['cat', 'dog'], [[1, 1], [0, 1]])
    """

    _engine: Engine[MatrixTask]

    def __init__(
        self,
        classes: int | Sequence[Label] | Array | None = None,
        *,
        pos_label: Label | None = None,
        ignore_label: Label | None = None,
        missing: Missing = "raise",
        beta: float | Iterable[float] = (),
        average_over: Iterable[Label] | None = None,
        class_names: Sequence[str] | Mapping[Any, str] | None = None,
        ordinal: bool = False,
        micro: bool = False,
    ) -> None:
        given = None if classes is None else settings.classes(classes)
        pos_label, ignore_label = settings.positive_and_ignored(pos_label, ignore_label)
        if given is None and isinstance(class_names, Sized):
            given = settings.classes(len(class_names))
        reporting = class_settings(given, beta, average_over, class_names)
        reporting |= {"ordinal": settings.flag("ordinal", ordinal), "micro": settings.flag("micro", micro)}
        task = MatrixTask(given, pos_label, ignore_label, settings.missing(missing), **reporting)
        require_averaged(task.average_over, ignore_label)
        if pos_label is not None and (task.ordinal or task.average_over or task.micro):
            raise settings.refusal("pos_label", pos_label, "none with the settings for many classes")
        known = task.reader.known
        if given is not None and pos_label is not None and (len(known) != 2 or pos_label not in known):
            raise settings.refusal("pos_label", pos_label, "one of exactly two classes, or no pos_label")
        super().__init__(task)

    def update(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Add a batch of labels, or one pair. Bad input raises `InputError` and changes nothing."""
        self._engine.update((y_true, y_pred, sample_weight))

    @property
    def classes(self) -> list[Label]:
        """The labels of the matrix's rows and columns: as given, or else those counted so far, sorted."""
        return self._engine.task.shown(read(self))[0]

    def confusion_matrix(self) -> Array:
        """The counts, with true classes in rows, in the order of `classes`."""
        labels, cells = self._engine.task.listed(read(self))
        return cells.matrix(len(labels))

    def per_class(self) -> dict[Label, Report]:
        """Each class's report against the rest, by its label."""
        return self._engine.task.per_class(read(self))

    def compute(self) -> Report:
        """Accuracy and the rates that follow from the matrix."""
        return report_of(self)
