"""`ConfusionMatrix`: the metrics of predicted labels, for a model that gives no scores."""

import math
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from functools import reduce
from itertools import compress
from typing import Any, TypeAlias, TypeVar

import numpy as np

from streameval._cached import cached
from streameval._sentences import Sentence, Setting
from streameval._text import show_all
from streameval._tuning import TUNING
from streameval._types import Array, Floats, Label, MissingOrWrong, State
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, read_state, report_of
from streameval.core.task import RowCorrectness
from streameval.errors import InputError, expect
from streameval.evaluators.class_settings import class_mask, parse_class_settings, refuse_empty_average
from streameval.evaluators.grouped_task import GroupedTask
from streameval.evaluators.summary_task import Constraints
from streameval.formulas.arithmetic import ratio
from streameval.formulas.class_rates import ClassCounts, ClassPairs
from streameval.inputs import settings
from streameval.inputs.hard_labels import LIST_IN_ORDER, HardLabelReader
from streameval.inputs.labels import as_number, canonical_indexes, sort_labels
from streameval.inputs.rows import DROPPED, PREDICTION, TRUTH, WEIGHTS, Rows
from streameval.report import Report, nan_because
from streameval.summaries.abstentions import Abstentions, AnsweredConfusion, coverage_report
from streameval.summaries.base import Summaries, Summary, expect_weights
from streameval.summaries.binary_totals import absent_class_reasons, confusion_columns
from streameval.summaries.class_report import (
    NEVER_OCCURS,
    ONE_CLASS_REASON,
    class_rate_columns,
    not_averaged_notes,
    per_class_reports,
)
from streameval.summaries.confusion import SparseConfusion
from streameval.summaries.grouped_state import GroupedState, GroupLayout
from streameval.summaries.report_columns import ReportColumns
from streameval.summaries.rows_by_group import RowsByGroup, is_column_of

_AnyState: TypeAlias = Summaries | GroupedState  # Only listed classes can have more than one group.
_ByClass = TypeVar("_ByClass", SparseConfusion, Abstentions)


@dataclass(frozen=True)
class ConfusionMatrixTask(GroupedTask):
    """The task of a `ConfusionMatrix`, whose docstring describes the settings."""

    classes: int | list[Label] | None
    pos_label: Label | None
    ignore_label: Label | None
    missing: MissingOrWrong
    beta: list[float]
    average_over: list[Label] | None
    class_names: list[str] | None
    ordinal: bool
    micro: bool

    @cached
    def reader(self) -> HardLabelReader:
        return HardLabelReader(self.classes, self.pos_label, self.ignore_label, self.missing, self.ordinal)

    def summaries(self) -> list[Summary]:
        return [AnsweredConfusion(), Abstentions()] if self.missing == "wrong" else [SparseConfusion()]

    def prepare_groups(self, rows: RowsByGroup) -> ClassPairs:
        return ClassPairs(*rows)

    @cached
    def can_group(self) -> bool:
        """Whether many groups can share arrays. Groups that learn their labels number them differently."""
        return self.classes is not None and self.missing != "wrong"

    @property
    def _layout(self) -> GroupLayout:
        return super()._layout._replace(class_count=len(self.reader.known_labels))

    def _could_have_read(self, rows: RowsByGroup) -> bool:
        last_class = len(self.reader.known_labels) - 1
        return all(is_column_of(column, "iu", 0, last_class) for column in (rows.truth, rows.prediction))

    def row_correctness(self, rows: Rows) -> RowCorrectness:
        state, truth = self._encode_labels(self.empty, rows.columns[TRUTH])
        state, prediction = self._encode_labels(state, rows.columns[PREDICTION])
        is_positive = None if self.pos_label is None else truth == self.class_numbers(state)[self.pos_label]
        return RowCorrectness(truth == prediction, is_positive)

    def validate(self, constraints: Constraints, rows: Rows) -> Constraints:
        if not constraints.weight:  # No rows have been counted yet.
            self.reader.check_first_batch(rows)
            if WEIGHTS not in rows.columns:  # The base class would leave the weight at 0.
                constraints = Constraints(constraints.labels, rows.size - rows.count_marked(DROPPED))
        return super().validate(constraints, rows)

    def buffer_limit(self, state: Summaries, constraints: Constraints) -> int:
        return max(TUNING.label_buffer_bytes, state.nbytes // 8)  # An update copies every cell.

    @property
    def max_learned_labels(self) -> float:
        return super().max_learned_labels if self.reader.known_labels else math.inf

    def _merge_validated(self, states: Sequence[Summaries]) -> Summaries:
        return reduce(self._merge_pair, states)

    def _merge_pair(self, ours: Summaries, theirs: Summaries) -> Summaries:
        """Merge two states, whose class numbers may differ because their labels came in different orders."""
        all_labels = tuple(dict.fromkeys(ours.labels + theirs.labels))
        number_of = self.class_numbers(replace(ours, labels=all_labels))
        new_numbers = np.array([number_of[label] for label in self.class_numbers(theirs)], np.intp)
        return ours.merged(_renumbered(theirs, new_numbers))

    def restore(self, stored: State) -> Summaries:
        state = super().restore(stored)
        class_count = len(self.class_numbers(state))
        expect(state[SparseConfusion].min_class_count <= class_count, "a cell has no label")
        if Abstentions in state:
            abstained = state[Abstentions].weights
            expect(len(abstained) <= class_count, "an abstention has no label")
            expect_weights("cells", state.weight, np.append(state[SparseConfusion].weights, abstained))
        return state

    def _confusion(self, state: _AnyState) -> SparseConfusion:
        """Return the counts of the rows that had a prediction."""
        return self._canonical(state, state[SparseConfusion])

    def _abstained(self, state: _AnyState) -> Floats:
        """Return, by class number, the weight of the rows that had no prediction."""
        abstentions = self._canonical(state, state[Abstentions]) if Abstentions in state else Abstentions()
        return abstentions.by_class(self._class_count(state))

    def _canonical(self, state: _AnyState, summary: _ByClass) -> _ByClass:
        """Return a summary with one class for a label that came as 1 in some batches and "1" in others."""
        return summary if self.reader.known_labels else summary.renumbered(canonical_indexes(state.labels))

    def reported_classes(self, state: _AnyState) -> tuple[list[Label], Array]:
        """Return the labels that the user sees, in the order of the matrix, and their class numbers."""
        number_of, confusion = self.class_numbers(state), self._confusion(state)
        if self.classes is not None:
            return list(number_of), np.arange(len(number_of))
        is_shown = self._abstained(state)[: len(number_of)] > 0
        is_shown[confusion.truth] = is_shown[confusion.prediction] = True
        if self.pos_label is not None:
            is_shown[0] = True  # This is pos_label.
            # Before any negative row has come, a pos_label of 0 or 1 implies the other of the two.
            if not is_shown[1:].any() and self.pos_label in (0, 1) and self.ignore_label not in (0, 1):
                number_of, is_shown = {self.pos_label: 0, int(not self.pos_label): 1}, np.ones(2, bool)
        labels = sort_labels(compress(number_of, is_shown))
        return labels, np.array([number_of[label] for label in labels], np.intp)

    def labelled_matrix(self, state: _AnyState) -> tuple[Sequence[Label], SparseConfusion]:
        """Return the names of the classes that the user sees, and the counts in that order."""
        labels, class_numbers = self.reported_classes(state)
        positions = np.zeros(self._class_count(state), np.intp)
        positions[class_numbers] = np.arange(len(labels))
        return self.class_names or labels, self._confusion(state).renumbered(positions)

    def _class_count(self, state: _AnyState) -> int:
        """Return how many class numbers the listed and learned labels take, which is at least 2."""
        return max(len(self.reader.known_labels) + len(state.labels), 2)

    def _class_counts(self, state: _AnyState) -> tuple[list[Label], ClassCounts]:
        """Return the labels that the user sees, and their tp, fp and fn in shape (groups, classes)."""
        labels, class_numbers = self.reported_classes(state)
        counts = self._confusion(state).class_counts(self._class_count(state))
        counts = counts._replace(fn=counts.fn + self._abstained(state))
        return labels, ClassCounts(*(column.take(class_numbers, axis=1) for column in counts))

    def report_columns(self, state: GroupedState) -> ReportColumns:
        if self.pos_label is not None:
            return self._binary_columns(state, self.pos_label)
        labels, counts = self._class_counts(state)
        names = self.class_names or labels
        is_averaged = class_mask(labels, self.average_over, self.ignore_label)
        micro = self.micro or bool(self.average_over)
        if Abstentions in state:
            # For MCC and kappa, having no prediction is one more class, which is never the true one.
            no_class = np.reshape([0, self._abstained(state).sum(), 0], (3, 1, 1))
            counts = ClassCounts(*np.concatenate([counts, no_class], axis=2))
            metrics = class_rate_columns(counts, names, np.append(is_averaged, False), self.beta, micro=micro)
            metrics |= self._coverage(state)
        else:
            metrics = class_rate_columns(counts, names, is_averaged, self.beta, micro=micro)
        is_shown = class_mask(labels, None, self.ignore_label)
        metrics |= not_averaged_notes(names, is_averaged, is_shown, len(state))
        if labels and (absent := [label for label in self.average_over or () if label not in labels]):
            metrics |= ReportColumns(notes={0: [f"{NEVER_OCCURS}: {show_all(absent)}."]})
        kappas = self._weighted_kappas(state, labels) if self.ordinal else {}
        metrics |= ReportColumns(kappas or {})
        metrics = self._complete_columns(state, metrics, lambda _: ONE_CLASS_REASON)
        if kappas is not None:
            return metrics
        keys = ("cohen_kappa_linear", "cohen_kappa_quadratic")
        note = nan_because(keys, "text labels have no order") + " " + LIST_IN_ORDER
        return metrics | ReportColumns(dict.fromkeys(keys, np.array([math.nan])), notes={0: [note]})

    def _coverage(self, state: _AnyState) -> ReportColumns:
        """Return the key `coverage`, for a state that counts the rows with no prediction as wrong."""
        answered, abstained = state[SparseConfusion].weights.sum(), state[Abstentions].weights.sum()
        return ReportColumns.of(coverage_report(answered, abstained))

    def _weighted_kappas(self, state: _AnyState, labels: list[Label]) -> dict[str, Floats] | None:
        """Return the weighted kappas, or None if learned labels are words and so have no order.

        Classes from the settings are one step apart. Learned labels are as far apart as their numbers.
        """
        _, confusion = self.labelled_matrix(state)
        if self.classes is not None or len(labels) < 2:
            return confusion.ordinal_kappas(len(labels))
        ratings = [*map(as_number, labels)]
        if None in ratings:
            return None
        scale, positions = np.unique(np.array(ratings, object), return_inverse=True)
        return confusion.renumbered(positions).ordinal_kappas(len(scale), np.diff(scale).astype(float))

    def _binary_columns(self, state: GroupedState, pos_label: Label) -> ReportColumns:
        """Return the two-class keys, which take the place of the multiclass ones given a `pos_label`."""
        right, _, wrong = state[SparseConfusion].class_counts(2)
        wrong = wrong + self._abstained(state)  # Having no prediction counts as the wrong one.
        matrices = np.column_stack([right[:, 0], wrong, right[:, 1]]).reshape(-1, 2, 2)
        if self.class_numbers(state)[pos_label] == 0:
            matrices = matrices[:, ::-1, ::-1]
        class_weights = matrices.sum(axis=2)
        metrics = ReportColumns({"prevalence": ratio(class_weights[:, 1], class_weights.sum(axis=1))})
        metrics |= confusion_columns(matrices, betas=self.beta)
        if Abstentions in state:
            metrics |= self._coverage(state)
        metrics |= self._no_positive_notes(state, pos_label, class_weights)
        return self._complete_columns(state, metrics, absent_class_reasons(class_weights, matrices))

    def per_class(self, state: Summaries) -> dict[Label, Report]:
        """Return each class's report against the rest, keyed by its name or else its label."""
        labels, counts = self._class_counts(state)
        if not labels:
            return {}
        is_shown, matrices = class_mask(labels, None, self.ignore_label), counts.of_group(0).matrices()
        names = self.class_names or labels
        return per_class_reports(names, is_shown, matrices.sum(axis=2), matrices, self.beta)


def _renumbered(state: Summaries, new_numbers: Array) -> Summaries:
    """Return a state in whose summaries class i has the number `new_numbers[i]`."""
    parts = [state[SparseConfusion].renumbered(new_numbers)]
    abstentions = [state[Abstentions].renumbered(new_numbers)] if Abstentions in state else []
    return replace(state, parts=(*parts, *abstentions))


class ConfusionMatrix(Evaluator):
    """The metrics of predicted labels: the multiclass keys, or with `pos_label` the two-class ones.

    >>> matrix = ConfusionMatrix()
    >>> matrix.update(["dog", "cat", "cat"], ["dog", "dog", "cat"])
    >>> matrix.classes, matrix.confusion_matrix().tolist()
    (['cat', 'dog'], [[1, 1], [0, 1]])

    Args:
        classes: The number of classes, or their labels in order. Without it, labels are learned as they come.
        pos_label: The positive label of a two-class model. It excludes `average_over`, `ordinal` and `micro`.
        ignore_label: Rows with this true label are dropped.
        missing: "raise" on a NaN or null, or "skip" its row and count it in `skipped`. With "wrong", a row
            with no prediction counts as an error, and the report gains `coverage`.
        beta: Adds an F score for each value, in which recall matters that many times as much as precision.
        average_over: The classes in the `_macro`, `_weighted` and `_micro` keys, say without a
            background. The rows of the others still count. It adds the `_micro` rates.
        class_names: Names for classes that are numbers: a list in their order, or a dict.
        ordinal: The classes are in order, like grades. It adds the linear and quadratic kappas.
        micro: Adds the `_micro` rates, which pool the counts of every class.
    """

    _engine: Engine[ConfusionMatrixTask]

    def __init__(
        self,
        classes: int | Sequence[Label] | Array | None = None,
        *,
        pos_label: Label | None = None,
        ignore_label: Label | None = None,
        missing: MissingOrWrong = "raise",
        beta: float | Iterable[float] = (),
        average_over: Iterable[Label] | None = None,
        class_names: Sequence[str] | Mapping[Any, str] | None = None,
        ordinal: bool = False,
        micro: bool = False,
    ) -> None:
        labels = None if classes is None else settings.classes(classes)
        pos_label, ignore_label = settings.positive_and_ignored(pos_label, ignore_label)
        if labels is None and isinstance(class_names, Sized):
            labels = settings.classes(len(class_names))
        task = ConfusionMatrixTask(
            classes=labels,
            pos_label=pos_label,
            ignore_label=ignore_label,
            **parse_class_settings(labels, beta, average_over, class_names),
            ordinal=settings.flag("ordinal", ordinal),
            micro=settings.flag("micro", micro),
            missing=settings.missing_or_wrong(missing),
        )
        refuse_empty_average(task.average_over, ignore_label)
        if pos_label is not None and (task.ordinal or task.average_over or task.micro):
            raise settings.setting_error("pos_label", pos_label, "none with the settings for many classes")
        if task.ordinal and task.missing == "wrong":
            problem = (
                " needs the distance of each error, and a row with no prediction has none.\nLeave out it or "
            )
            raise InputError(Sentence(Setting("ordinal", True), problem, Setting("missing", "wrong"), "."))
        if labels is not None and pos_label is not None:
            listed = task.reader.known_labels
            if len(listed) != 2 or pos_label not in listed:
                expected = "one of exactly two classes, or no pos_label"
                raise settings.setting_error("pos_label", pos_label, expected)
        super().__init__(task)

    def update(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Add a batch of labels, or one pair. Bad input raises `InputError` and changes nothing.

        Args:
            y_true: The true label of each row.
            y_pred: The predicted label of each row.
            sample_weight: A weight of 0 or more for each row, or one weight that applies to every row.
        """
        self._engine.update((y_true, y_pred, sample_weight))

    @property
    def classes(self) -> list[Label]:
        """The labels of the matrix's rows and columns: as given, or else those counted so far, sorted."""
        labels, _ = self._engine.task.reported_classes(read_state(self))
        return labels

    def confusion_matrix(self) -> Array:
        """Return the counts, with a row for each true class, in the order of `classes`.

        A row that had no prediction is in no cell.
        """
        labels, confusion = self._engine.task.labelled_matrix(read_state(self))
        return confusion.matrix(len(labels))

    def per_class(self) -> dict[Label, Report]:
        """Return each class's report against the rest, keyed by its label or by its name in `class_names`."""
        return self._engine.task.per_class(read_state(self))

    def compute(self) -> Report:
        """Return a report of accuracy and the other rates. docs/reference/metrics.md defines the keys."""
        return report_of(self)
