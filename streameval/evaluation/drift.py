"""The run behind `streameval drift`. Drift is measured for each class, and metrics for the whole model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from streameval._text import printable
from streameval._types import Label
from streameval.core.accumulator import Accumulator
from streameval.core.spec import Spec
from streameval.core.user_adapter import schema_of, task_of
from streameval.evaluation import conclusions, loading
from streameval.evaluation.loading import Progress
from streameval.evaluation.model import Model
from streameval.evaluation.options import Options, flag_of, misuse
from streameval.files.parts import list_parts
from streameval.inputs.multilabel import IGNORED
from streameval.inputs.rows import MARKS, PREDICTION, SKIPPED, TRUTH
from streameval.output.results import DriftReference, Results
from streameval.report import Report, combine_reports
from streameval.slicing import selection
from streameval.slicing.selection import Window
from streameval.statistics.unlabelled.drift import MODERATE_PSI
from streameval.statistics.unlabelled.drift_report import drift_report
from streameval.statistics.unlabelled.estimate import MAX_GROUPS_WITH_INTERVALS

_MAX_CLASSES = 1000
_LEVEL = 0.95


def measure_drift(reference: Path, files: Sequence[Path], options: Options, progress: Progress) -> Results:
    """Return how far the scores in `files` have moved from the reference's, and any estimated metrics."""
    _check_drift_options(options)
    reference_parts, current_parts = list_parts([reference]), list_parts(files)
    model = Model.of(options)
    loading.check_grouping(options)
    # The reference has no windows.
    untimed = model.with_options(time=None, window=None, timezone=None, week_start=None)
    untimed, tables = loading.open_tables(untimed, reference_parts)
    if untimed.named_classes and untimed.kind.name == "binary":
        raise misuse("drift takes --one-hot only with a score for each class.")
    without_labels = {"label": (), "one_hot": False, "classes": tuple(map(str, untimed.named_classes))}
    current_model = model.with_options(**without_labels)
    # The reference's scores are kept apart from its labels, since the rows that have a label may be unusual.
    before = _ScoresByClass(untimed.with_options(**without_labels), for_estimate=False)
    current = _ScoresByClass(current_model, for_estimate=bool(options.label))
    labelled = _ScoresByClass(untimed, for_estimate=True) if options.label else None
    conclusions.check_output_options(options, [part.path for part in reference_parts + current_parts])
    if options.require:
        empty = _results(labelled, before, current).overall
        conclusions.check_requirements(options, empty, is_comparison=False)

    of_reference = [labelled, before] if labelled else [before]
    notes = loading.read_into(of_reference, untimed, reference_parts, progress, tables)
    notes += loading.read_into([current], current_model, current_parts, progress)

    results = _results(labelled, before, current, loading.source_name([reference]))
    results.source, results.input_notes = loading.source_name(files), [*dict.fromkeys(notes)]
    return conclusions.conclude(results, options)


def _check_drift_options(options: Options) -> None:
    if not (options.score or options.confidence):
        raise misuse("Pass --score, or --prediction with --confidence.")
    need_labels = ["ignore_label", "at_fpr", "at_top", "beta"]
    if not options.confidence:  # With it, these two also say how to read the predictions.
        need_labels += ["pos_label", "threshold"]
    for name in need_labels:
        if options.is_given(name) and not options.label:
            raise misuse(f"{flag_of(name)} needs --label.")


class _ScoresByClass:
    """Takes rows, and keeps each class's scores in a separate accumulator.

    Attributes:
        by_class: Those accumulators. A two-class model has one, under None.
        all_classes: For the estimate of many classes, an accumulator that also takes the rows whole.
    """

    def __init__(self, model: Model, *, for_estimate: bool) -> None:
        options = model.options
        self.by_class: dict[Label | None, Accumulator]
        self.all_classes: Accumulator | None = None
        if not (model.named_classes or options.multilabel or options.one_hot):
            self.by_class = {None: loading.spec_of(model).build()}
            self.schema = schema_of(self.by_class[None])
            return
        if len(model.named_classes) > _MAX_CLASSES:
            raise misuse(f"drift takes up to {_MAX_CLASSES:,} classes. Pass one class's column.")
        if isinstance(options.threshold, list):
            raise misuse("drift takes one --threshold for all labels.")
        # Rows without labels get a stand-in, which --ignore-label must not match.
        whole = loading.spec_of(model if options.label else model.with_options(label=("",), ignore_label=()))
        if for_estimate:
            self.all_classes = whole.build()
        self._reader = task_of(whole.evaluator).reader
        self._needs_softmax = options.score_type == "logit" and not options.multilabel
        one_class = model.with_options(
            label=options.label[:1],
            score=options.score[:1],
            classes=(),
            one_hot=False,
            multilabel=False,
            ignore_label=(str(IGNORED),),
            score_type="probability" if self._needs_softmax else options.score_type,
            max_bins=whole.settings["max_bins"],
        )
        template = loading.spec_of(one_class).build()
        self.by_class = {label: template.fresh() for label in self._reader.known_labels}
        grouped = schema_of(template)  # Only this schema has the arguments for slices and windows.
        self.schema = replace(self._reader.schema, arguments=grouped.arguments, times=grouped.times)

    def update(self, y_score: Any, y_true: Any = None, sample_weight: Any = None, **grouping: Any) -> None:
        """Add a batch. `grouping` has its `by` and `time`, if there are slices or windows."""
        if None in self.by_class:
            labels = () if y_true is None else (y_true,)
            self.by_class[None].update(*labels, y_score, sample_weight=sample_weight, **grouping)
            return
        example = np.array(self._reader.schema.example[0])
        stand_in = np.broadcast_to(example, (len(y_score), *example.shape))
        batch = stand_in if y_true is None else y_true, y_score, sample_weight
        rows = self._reader.read(batch)
        if self.all_classes is not None:
            self.all_classes.update(*batch, **grouping)
        truth, scores = rows.columns[TRUTH], rows.columns[PREDICTION].astype(float)
        if self._needs_softmax:
            with np.errstate(invalid="ignore"):
                top = scores.max(axis=1, keepdims=True)
                scores = np.exp(np.where(scores == top, 0, scores - top))  # inf - inf would be nan.
                scores /= scores.sum(axis=1, keepdims=True)
        truth = (truth[:, None] == np.arange(len(self.by_class)) if truth.ndim == 1 else truth).astype(int)
        # A row that the reader dropped or skipped must be dropped or skipped for each class too.
        marks = rows.columns.get(MARKS, np.zeros(rows.size, int))
        truth[marks > 0] = IGNORED
        truth[marks & SKIPPED > 0], scores[marks & SKIPPED > 0] = 0, np.nan
        for column, accumulator in enumerate(self.by_class.values()):
            labels = () if y_true is None else (truth[:, column],)
            accumulator.update(*labels, scores[:, column], sample_weight=sample_weight, **grouping)


class _DriftInputs(NamedTuple):
    """The accumulators behind one report of drift."""

    reference: Accumulator
    current: Accumulator
    labelled: Accumulator | None  # The reference's rows that have labels, for the estimate.
    all_classes: Accumulator | None = None  # If `labelled` has many classes, the current scores of them all.

    def select(self, selector: Callable[[Accumulator], Accumulator]) -> "_DriftInputs":
        """Return the same part, such as one slice, of each accumulator."""
        labelled = None if self.labelled is None else selector(self.labelled)
        all_classes = None if self.all_classes is None else selector(self.all_classes)
        return _DriftInputs(selector(self.reference), selector(self.current), labelled, all_classes)

    def reference_report(self) -> Report:
        """Return the report of the reference's rows that have labels, or else of its scores."""
        report: Report = (self.labelled or self.reference).compute()
        return report

    def report(self, level: float | None) -> Report:
        """Return the current rows' report, with their drift and any estimates at this confidence level."""
        drift = drift_report(self.labelled, self.reference, self.current, level, self.all_classes)
        return combine_reports(self.current.compute(), drift)


def _reports(groups: Sequence[_DriftInputs], class_count: int = 1) -> list[Report]:
    """Return each group's report. The estimates get intervals unless that would take too long."""
    level = _LEVEL if len(groups) * class_count <= MAX_GROUPS_WITH_INTERVALS else None
    return [inputs.report(level) for inputs in groups]


def _results(
    labelled: _ScoresByClass | None, before: _ScoresByClass, current: _ScoresByClass, source: str = ""
) -> Results:
    """Return the drift of a two-class model, or that of the class that moved most."""
    by_class = {
        label: _DriftInputs(
            reference, current.by_class[label], labelled.by_class[label] if labelled else None
        )
        for label, reference in before.by_class.items()
    }
    if None in by_class:
        return _results_of(by_class[None], source)
    reports = _reports([inputs.select(selection.all_rows) for inputs in by_class.values()])
    # A class that has too few rows to tell comes before those that have hardly moved.
    psi_by_class = np.nan_to_num([report["psi"] for report in reports], nan=MODERATE_PSI)
    leader = list(by_class)[psi_by_class.argmax()]
    inputs = by_class[leader]
    if labelled is not None:
        inputs = inputs._replace(labelled=labelled.all_classes, all_classes=current.all_classes)
    results = _results_of(inputs, source, len(by_class) if labelled else 1, printable(str(leader)))
    results.classes = dict(zip(cast(list[Label], list(by_class)), reports, strict=True))
    return results


def _results_of(
    inputs: _DriftInputs, source: str, class_count: int = 1, leader: str | None = None
) -> Results:
    """Return the drift of all rows, of each slice from the same slice, and of each window from all rows."""
    spec, pooled = Spec.of(inputs.current), inputs.select(selection.pooled_over_time)
    whole = pooled.select(selection.all_rows)
    reference_report = whole.reference_report()
    reference = DriftReference(source, reference_report, whole.reference, leader)
    results = Results(inputs.current, whole.report(_LEVEL), drift=reference)
    if unlabelled := whole.reference.compute()["count"] - reference_report["count"]:
        results.overall.notes.append(
            f"{unlabelled:,} rows of the reference have no label that counts, "
            "so the estimate does without them."
        )
    if spec.has_slices:
        keys = [key for key, _ in selection.each_slice(pooled.current)]
        groups = [pooled.select(partial(selection.one_slice, key=key)) for key in keys]
        results.slices = dict(zip(keys, _reports(groups, class_count), strict=True))
        before = (inputs.reference_report() for inputs in groups)
        results.drift = reference._replace(slices=dict(zip(keys, before, strict=True)))
    if spec.has_windows:
        windows = [window for window in selection.each_window(inputs.current) if window[2].compute()["count"]]
        of_all_classes = () if inputs.all_classes is None else selection.each_window(inputs.all_classes)
        by_start = {start: rows for start, _, rows in of_all_classes}
        groups = [whole._replace(current=rows, all_classes=by_start.get(start)) for start, _, rows in windows]
        reports = _reports(groups, class_count)
        results.windows = [
            Window(start, end, report) for (start, end, _), report in zip(windows, reports, strict=True)
        ]
    return results
