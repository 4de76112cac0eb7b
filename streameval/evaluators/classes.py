"""The settings that say how many classes are reported: by what names, and in which averages."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from streameval._text import show_all
from streameval._types import Floats, Label, Mask
from streameval.formulas.arithmetic import ratio
from streameval.inputs import settings
from streameval.inputs.labels import as_label, sort_labels
from streameval.report import Report
from streameval.summaries.outcomes import outcome_columns, what_each_lacks
from streameval.summaries.report_columns import ReportColumns, counts, explained


def class_settings(
    classes: int | list[Label] | None, beta: object, average_over: Any, class_names: Any
) -> dict[str, Any]:
    labels = [*range(classes)] if isinstance(classes, int) else classes
    names = None if class_names is None else _names(labels, class_names)
    averaged = None if average_over is None else _averaged(labels, names, average_over)
    return {"beta": settings.betas(beta), "average_over": averaged, "class_names": names}


def _names(labels: list[Label] | None, given: Any) -> list[str]:
    if labels is None or not all(type(own) is int for own in labels):
        raise settings.refusal("class_names", given, "it only with classes that are numbers")
    if isinstance(given, Mapping):  # From JSON, as a model's id2label is, its keys are text.
        by_text = {str(as_label(key)): own for key, own in given.items()}
        names = [by_text.get(str(label)) for label in labels]
    else:
        names = [*given] if isinstance(given, Iterable) and not isinstance(given, str | set) else []
    if not all(isinstance(own, str) for own in names) or not len({*names}) == len(names) == len(labels):
        raise settings.refusal(
            "class_names", given, f"a distinct text for each of the {len(labels):,} classes"
        )
    return [*map(str.__str__, names)]


def _averaged(labels: list[Label] | None, names: list[str] | None, given: Any) -> list[Label]:
    given = given.tolist() if hasattr(given, "tolist") else given
    wanted = [*map(as_label, given)] if isinstance(given, Iterable) and not isinstance(given, str) else []
    if not wanted or None in wanted:
        raise settings.refusal("average_over", given, "a list of the classes to average over")
    if labels is None:
        return sort_labels({own for own in wanted if own is not None})
    places = places_of(labels, names)
    for own in (own for own in wanted if own not in places):
        raise settings.refusal("An entry of average_over", own, f"one of {show_all(names or labels)}")
    return [labels[at] for at in sorted({places[own] for own in wanted})]


def require_averaged(average_over: list[Label] | None, ignored: Label | None) -> None:
    if average_over == [ignored]:
        raise settings.refusal("average_over", average_over, "a class that is not ignored")


def places_of(labels: Sequence[Label], names: Sequence[str] | None) -> dict[Any, int]:
    """Each class's column, by its label and by its name."""
    return {own: at for known in (labels, names or ()) for at, own in enumerate(known)}


def among(labels: Sequence[Label], average_over: list[Label] | None, ignored: Label | None) -> Mask:
    chosen = {*(labels if average_over is None else average_over)} - {ignored}
    return np.array([label in chosen for label in labels], bool)


def subset_notes(names: Sequence[Label], averaged: Mask, shown: Mask) -> list[str]:
    left_out = [*compress(names, shown & ~averaged)] if (shown & ~averaged).any() else []
    return [f"Left out of the averages, as asked: {show_all(left_out)}."] * bool(left_out)


def class_reports(
    names: Sequence[Label],
    shown: Mask,
    by_truth: Floats,
    matrices: Floats | None,
    betas: Sequence[float],
    areas: ReportColumns | None = None,
) -> dict[Label, Report]:
    """Each class against the rest."""
    support = by_truth[:, 1]
    columns = ReportColumns({"support": counts(support), "prevalence": ratio(support, by_truth.sum(axis=1))})
    if matrices is not None:
        columns |= outcome_columns(matrices, betas=betas)
    reports = explained(columns | (areas or ReportColumns()), what_each_lacks(by_truth, matrices)).reports()
    return dict(compress(zip(names, reports, strict=True), shown))
