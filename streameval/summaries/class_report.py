"""The reports of a model with many classes: overall rates, averages over classes, and each class alone."""

from collections.abc import Sequence
from functools import cache
from itertools import compress

import numpy as np

from streameval._text import show_all
from streameval._types import Floats, Label, Mask
from streameval.formulas.arithmetic import ratio
from streameval.formulas.class_rates import ClassCounts, class_averages, class_rates, mcc_and_kappa
from streameval.report import Report
from streameval.summaries.binary_totals import absent_class_reasons, confusion_columns
from streameval.summaries.report_columns import ReportColumns, count_column, with_nan_notes

ONE_CLASS_REASON = "the labels or the predictions hold only one class"  # Why such a rate is nan.
NEVER_OCCURS = "Neither a true label nor predicted, so left out of the averages"


def class_rate_columns(
    counts: ClassCounts, labels: Sequence[Label], is_averaged: Mask, betas: Sequence[float], *, micro: bool
) -> ReportColumns:
    """Return each group's overall and averaged rates, for rows that each have one true class."""
    right, wrong = counts.tp.sum(axis=1), counts.fn.sum(axis=1)
    recall, support = ratio(counts.tp, counts.support), counts.support
    overall = {
        "accuracy": ratio(right, right + wrong),
        "error_rate": ratio(wrong, right + wrong),
        "balanced_accuracy": class_averages(recall, support, support > 0)["macro"],
        **mcc_and_kappa(counts),
    }
    return ReportColumns(overall) | averaged_rates(counts, labels, is_averaged, betas, micro=micro)


def averaged_rates(
    counts: ClassCounts, labels: Sequence[Label], is_averaged: Mask, betas: Sequence[float], *, micro: bool
) -> ReportColumns:
    """Return each group's macro, weighted and optionally micro average of each rate of the chosen classes."""
    support, predicted = counts.support, counts.predicted
    occurs = is_averaged & (support + predicted > 0)
    pooled = class_rates(ClassCounts(*((column * is_averaged).sum(axis=1) for column in counts)), betas)
    values: dict[str, Floats] = {}
    for key, rate in class_rates(counts, betas).items():
        values |= {f"{key}_{kind}": mean for kind, mean in class_averages(rate, support, occurs).items()}
        if micro:
            values[f"{key}_micro"] = pooled[key]
    remarks = {
        "Never predicted, so their precision counts as 0 in the averages": occurs & (predicted == 0),
        "Never a true label, so their recall counts as 0 in the averages": occurs & (support == 0),
        NEVER_OCCURS: is_averaged & ~occurs & occurs.any(axis=1, keepdims=True),
    }
    return ReportColumns(values) | class_note_columns(remarks, labels)


def class_notes(remarks: dict[str, Mask], labels: Sequence[Label]) -> list[str]:
    """Return a note for each remark whose mask selects any classes, with the names of those classes."""
    one_group = {remark: mask[None] for remark, mask in remarks.items()}
    return [*class_note_columns(one_group, labels).notes.get(0, ())]


def class_note_columns(remarks: dict[str, Mask], labels: Sequence[Label]) -> ReportColumns:
    """Return the `class_notes` of each group, given masks of shape (groups, classes)."""

    @cache  # Thousands of small slices share a few notes.
    def names(mask: bytes) -> str:
        return show_all([*compress(labels, mask)])

    notes: dict[int, list[str]] = {}
    for remark, masks in remarks.items():
        for group in np.flatnonzero(masks.any(axis=1)).tolist():
            notes.setdefault(group, []).append(f"{remark}: {names(masks[group].tobytes())}.")
    return ReportColumns(notes=notes)


def not_averaged_notes(
    names: Sequence[Label], is_averaged: Mask, is_shown: Mask, group_count: int
) -> ReportColumns:
    """Give every group a note that names the classes which `average_over` leaves out, if there are any."""
    notes = class_notes({"Left out of the averages, as asked": is_shown & ~is_averaged}, names)
    return ReportColumns(notes=dict.fromkeys(range(group_count), notes) if notes else {})


def per_class_reports(
    names: Sequence[Label],
    is_shown: Mask,
    class_weights: Floats,
    matrices: Floats | None,
    betas: Sequence[float],
    curve_metrics: ReportColumns | None = None,
) -> dict[Label, Report]:
    """Return the report of each shown class against the rest, by its name.

    `class_weights` has the weight of each class's negatives and positives, and `matrices` its 2 by 2 matrix.
    """
    support = class_weights[:, 1]
    prevalence = ratio(support, class_weights.sum(axis=1))
    columns = ReportColumns({"support": count_column(support), "prevalence": prevalence})
    if matrices is not None:
        columns |= confusion_columns(matrices, betas=betas)
    if curve_metrics is not None:
        columns |= curve_metrics
    reports = with_nan_notes(columns, absent_class_reasons(class_weights, matrices)).reports()
    return dict(compress(zip(names, reports, strict=True), is_shown))
