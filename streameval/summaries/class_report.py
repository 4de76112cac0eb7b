"""The report of a confusion matrix with any number of classes: overall rates, and averages over classes."""

from collections.abc import Sequence

import numpy as np

from streameval._text import show_all
from streameval._types import Label, Mask
from streameval.formulas.arithmetic import ratio
from streameval.formulas.class_rates import ClassCounts, class_averages, class_rates, mcc_and_kappa
from streameval.report import Report, combine_reports

ONE_CLASS_REASON = "the labels or the predictions hold only one class"  # Why these metrics can be nan.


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
        "Neither a true label nor predicted, so left out of the averages": is_averaged & ~occurs,
    }
    return Report(values, notes=class_notes(remarks, labels) if occurs.any() else [])


def class_notes(remarks: dict[str, Mask], labels: Sequence[Label]) -> list[str]:
    """Return a note for each remark whose mask selects any classes, with the names of those classes."""
    return [
        f"{remark}: {show_all([labels[number] for number in np.flatnonzero(applies).tolist()])}."
        for remark, applies in remarks.items()
        if applies.any()
    ]
