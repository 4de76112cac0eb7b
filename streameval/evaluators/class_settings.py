"""The settings that say by what names an evaluator reports its classes, and which of them it averages."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from streameval._text import show_all
from streameval._types import Label, Mask
from streameval.inputs import settings
from streameval.inputs.labels import as_label, sort_labels


class ClassSettings(TypedDict):
    """The checked settings that say how classes are named, scored and averaged in a report."""

    beta: list[float]
    average_over: list[Label] | None
    class_names: list[str] | None


def parse_class_settings(
    classes: int | list[Label] | None, beta: object, average_over: object, class_names: object
) -> ClassSettings:
    """Check a user's settings for reporting classes. `classes` is None if they are yet to be learned."""
    labels: list[Label] | None = [*range(classes)] if isinstance(classes, int) else classes
    names = None if class_names is None else _parse_class_names(class_names, labels)
    averaged = None if average_over is None else _parse_average_over(average_over, labels, names)
    return {"beta": settings.betas(beta), "average_over": averaged, "class_names": names}


def _parse_class_names(given: Any, labels: list[Label] | None) -> list[str]:
    """Return a distinct name for each label, in order, from the user's list or dict."""
    if labels is None or not all(type(label) is int for label in labels):
        raise settings.setting_error("class_names", given, "it only with classes that are numbers")
    names: list[Any] = []
    if isinstance(given, Mapping):  # Its keys are text if it came from JSON, as a model's id2label does.
        by_text = {str(as_label(key)): name for key, name in given.items()}
        names = [by_text.get(str(label)) for label in labels]
    elif isinstance(given, Iterable) and not isinstance(given, str | set):
        names = list(given)
    if not all(isinstance(name, str) for name in names) or not len({*names}) == len(names) == len(labels):
        expected = f"a distinct text for each of the {len(labels):,} classes"
        raise settings.setting_error("class_names", given, expected)
    return [*map(str.__str__, names)]  # This turns a subclass of str, such as NumPy's, into a str.


def _parse_average_over(given: Any, labels: list[Label] | None, names: list[str] | None) -> list[Label]:
    """Return the sorted labels of the classes to average, which the user gave by label or by name."""
    given = given.tolist() if hasattr(given, "tolist") else given
    wanted = [*map(as_label, given)] if isinstance(given, Iterable) and not isinstance(given, str) else []
    if not wanted or None in wanted:
        raise settings.setting_error("average_over", given, "a list of the classes to average over")
    if labels is None:
        return sort_labels({label for label in wanted if label is not None})
    columns = class_columns(labels, names)
    for label in wanted:
        if label not in columns:
            expected = f"one of {show_all(names or labels)}"
            raise settings.setting_error("An entry of average_over", label, expected)
    return [labels[column] for column in sorted({columns[label] for label in wanted})]


def refuse_empty_average(average_over: list[Label] | None, ignore_label: Label | None) -> None:
    """Raise `InputError` if the only class to average over is the ignored one."""
    if average_over == [ignore_label]:
        raise settings.setting_error("average_over", average_over, "a class that is not ignored")


def class_columns(labels: Sequence[Label], names: Sequence[str] | None) -> dict[Label | None, int]:
    """Return each class's column, keyed both by its label and by its name."""
    return {key: column for keys in (labels, names or ()) for column, key in enumerate(keys)}


def class_mask(labels: Sequence[Label], chosen: list[Label] | None, ignore_label: Label | None) -> Mask:
    """Return whether each label is chosen and not ignored. If `chosen` is None, every label is chosen."""
    included = {*(labels if chosen is None else chosen)} - {ignore_label}
    return np.array([label in included for label in labels], bool)
