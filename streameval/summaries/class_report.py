"""Names the metrics of a confusion matrix with any number of classes."""

from collections.abc import Sequence

import numpy as np

from streameval._text import show_all
from streameval._types import Label, Mask
from streameval.formulas.arithmetic import ratio
from streameval.formulas.class_rates import ClassCounts, agreement, averages, class_rates
from streameval.report import Report, joined

WHY_UNDEFINED = "the labels or the predictions hold only one class"


def class_report(
    counts: ClassCounts, labels: Sequence[Label], counted: Mask, betas: Sequence[float], *, micro: bool
) -> Report:
    """For rows with one true class each. The averages are of the classes that are `counted`."""
    right, wrong = counts.tp.sum(), counts.fn.sum()
    recall, support = class_rates(counts)["recall"], counts.support
    overall = {
        "accuracy": ratio(right, right + wrong),
        "error_rate": ratio(wrong, right + wrong),
        "balanced_accuracy": averages(recall, support, support > 0)["macro"],
        **agreement(counts),
    }
    return joined(Report(overall), averaged_rates(counts, labels, counted, betas, micro=micro))


def averaged_rates(
    counts: ClassCounts, labels: Sequence[Label], counted: Mask, betas: Sequence[float], *, micro: bool
) -> Report:
    support, predicted = counts.support, counts.predicted
    seen = counted & (support + predicted > 0)
    pooled = class_rates(ClassCounts(*(part[counted].sum(keepdims=True) for part in counts)), betas)
    values: dict[str, float] = {}
    for key, rate in class_rates(counts, betas).items():
        means = averages(rate, support, seen) | ({"micro": pooled[key][0]} if micro else {})
        values |= {f"{key}_{kind}": mean for kind, mean in means.items()}
    remarks = {
        "Never predicted, so their precision counts as 0 in the averages": seen & (predicted == 0),
        "Never a true label, so their recall counts as 0 in the averages": seen & (support == 0),
        "Neither a true label nor predicted, so left out of the averages": counted & ~seen,
    }
    return Report(values, notes=class_notes(remarks, labels) if seen.any() else [])


def class_notes(remarks: dict[str, Mask], labels: Sequence[Label]) -> list[str]:
    """Each remark that applies to some classes, with their names."""
    return [
        f"{remark}: {show_all([labels[number] for number in np.flatnonzero(classes).tolist()])}."
        for remark, classes in remarks.items()
        if classes.any()
    ]
