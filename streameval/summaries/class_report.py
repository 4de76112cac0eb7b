"""The reports of a model with many classes: overall rates, averages over classes, and each class alone."""

from collections.abc import Sequence
from itertools import compress

from streameval._text import show_all
from streameval._types import Floats, Label, Mask
from streameval.formulas.arithmetic import ratio
from streameval.formulas.class_rates import ClassCounts, class_averages, class_rates, mcc_and_kappa
from streameval.report import Report, combine_reports
from streameval.summaries.binary_totals import absent_class_reasons, confusion_columns
from streameval.summaries.report_columns import ReportColumns, count_column, with_nan_notes

ONE_CLASS_REASON = "the labels or the predictions hold only one class"  # Why such a rate is nan.
NEVER_OCCURS = "Neither a true label nor predicted, so left out of the averages"


def class_report(
    counts: ClassCounts, labels: Sequence[Label], is_averaged: Mask, betas: Sequence[float], *, micro: bool
) -> Report:
    """Return the overall and the averaged rates of rows that each have one true class."""
    right, wrong = counts.tp.sum(), counts.fn.sum()
    recall, support = class_rates(counts)["recall"], counts.support
    overall = {
        "accuracy": ratio(right, right + wrong),
        "error_rate": ratio(wrong, right + wrong),
        "balanced_accuracy": class_averages(recall, support, support > 0)["macro"],
        **mcc_and_kappa(counts),
    }
    return combine_reports(Report(overall), averaged_rates(counts, labels, is_averaged, betas, micro=micro))


def averaged_rates(
    counts: ClassCounts, labels: Sequence[Label], is_averaged: Mask, betas: Sequence[float], *, micro: bool
) -> Report:
    """Return each rate's macro, weighted and optionally micro average over the chosen classes."""
    support, predicted = counts.support, counts.predicted
    occurs = is_averaged & (support + predicted > 0)
    pooled = class_rates(ClassCounts(*(column[is_averaged].sum(keepdims=True) for column in counts)), betas)
    values: dict[str, float] = {}
    for key, rate in class_rates(counts, betas).items():
        values |= {f"{key}_{kind}": mean for kind, mean in class_averages(rate, support, occurs).items()}
        if micro:
            values[f"{key}_micro"] = pooled[key][0]
    remarks = {
        "Never predicted, so their precision counts as 0 in the averages": occurs & (predicted == 0),
        "Never a true label, so their recall counts as 0 in the averages": occurs & (support == 0),
        NEVER_OCCURS: is_averaged & ~occurs,
    }
    return Report(values, notes=class_notes(remarks, labels) if occurs.any() else [])


def class_notes(remarks: dict[str, Mask], labels: Sequence[Label]) -> list[str]:
    """Return a note for each remark whose mask selects any classes, with the names of those classes."""
    selected = {remark: [*compress(labels, mask)] for remark, mask in remarks.items() if mask.any()}
    return [f"{remark}: {show_all(classes)}." for remark, classes in selected.items()]


def not_averaged_notes(names: Sequence[Label], is_averaged: Mask, is_shown: Mask) -> list[str]:
    """Return a note that names the classes which `average_over` leaves out, if there are any."""
    return class_notes({"Left out of the averages, as asked": is_shown & ~is_averaged}, names)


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
