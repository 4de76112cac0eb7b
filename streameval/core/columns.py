"""Which column of a table feeds which argument of `update`."""

import difflib
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

from streameval._text import in_words, show, show_all
from streameval.core.accumulator import Accumulator
from streameval.core.user_adapter import schema_of
from streameval.errors import Fault, InputError, fault_of
from streameval.inputs.arrays import side_by_side
from streameval.inputs.names import require_column_order
from streameval.inputs.schema import Role, Schema

Names = str | Sequence[str] | Mapping[str, str | Sequence[str]] | None
_DEFAULTS = {"y_true": "label", "y_score": "score"}
_SUBJECTS = {
    "y_true": "The list of labels",
    "y_score": "The list of scores",
    "y_pred": "The list of predictions",
}
_NEVER_THE_LABEL = {
    "y_score": "the scores",
    "y_pred": "the predictions",
    "sample_weight": "the weights",
    "query_id": "the queries",
}


class Columns:
    """A list of columns is a matrix, such as a score per class. `by` takes a column, a list, or a dict.

    For a comparison, a dict gives each model's column or columns. By default each has the column of its name.
    """

    def __init__(self, template: Accumulator | Schema, **columns: Any) -> None:
        if not isinstance(template, Accumulator | Schema):
            raise InputError(
                f"template is {show(template)}.\nPass an accumulator, such as BinaryEvaluator()."
            )
        self.schema = schema = template if isinstance(template, Schema) else schema_of(template)
        self._columns: dict[str, Any] = {}
        for argument, names in columns.items():
            if schema.models and argument == schema.model_argument:
                self._columns[argument] = _by_model(argument, names, schema.models)
            elif names is not None and schema.takes(argument):
                self._columns[argument] = _checked(argument, names)
            elif names is not None and names != _DEFAULTS.get(argument):
                raise InputError(
                    f"The template's update has no argument {argument}.\n"
                    f"Name columns for {in_words(list(schema.arguments))}."
                )
        for argument, (role, required) in () if schema.takes_any else schema.arguments.items():
            # The default time, now, would differ between workers.
            if (required or role is Role.TIME) and argument not in self._columns:
                raise InputError(f"The template needs {argument}.\nName its column with {argument}=.")
        self.names = list(dict.fromkeys(name for own in self._columns.values() for name in _listed(own)))
        self._require_class_order()
        for argument, what in _NEVER_THE_LABEL.items():
            for name in self.names_for(argument):
                self.refuse_as_label(name, what)

    def refuse_as_label(self, name: str, what: str) -> None:
        """Refuse a column that also holds the true labels, since any model would then look perfect."""
        if str(name) in map(str, self.names_for("y_true")):
            raise InputError(
                f"The true labels and {what} are the same column, {show(name)}.\nName a column for each."
            )

    def require_in(self, present: Iterable[Any]) -> None:
        known = list(present)
        for name in self.names:
            if known.count(name) > 1:
                raise InputError(f"The frame has several columns named {show(name)}.\nRename all but one.")
            if name not in known:
                remedy = closest(name, known) or "Name the columns with y_true=, y_score= and so on."
                raise InputError(
                    f"The frame has no column {show(name)}. It has {show_all(known, 20)}.\n{remedy}"
                )

    def batch(self, column: Callable[[str, str], Any]) -> dict[str, Any]:
        """The arguments of `update`, from a function of the argument and the column's name."""
        return {argument: _values(column, argument, names) for argument, names in self._columns.items()}

    def feed(self, accumulator: Accumulator, table: Any) -> None:
        """Add a table that gives its columns by name, and restate a refusal in its terms."""
        try:
            accumulator.update(**self.batch(lambda _, name: table[name]))
        except InputError as error:
            if (fault := fault_of(error)) is None or not (names := self.at_fault(fault)):
                raise InputError(f"{error}\nHere {self.roles()}.") from error
            what = "a row" if ":" in fault.position else "a value"
            raise InputError(fault.told(f"In {_subject(names)}, {what}")) from error

    def roles(self) -> str:
        """For a message that speaks of the arguments."""
        return in_words(
            [f"{argument} is {_subject(_listed(own))}" for argument, own in self._columns.items()]
        )

    def is_matrix(self, argument: str) -> bool:
        """Whether it is several columns side by side."""
        names = self._columns[argument]
        return isinstance(next(iter(names.values())) if isinstance(names, dict) else names, list)

    def names_for(self, argument: str) -> list[str]:
        return _listed(self._columns.get(argument, []))

    def names_with(self, role: Role) -> list[str]:
        return self.names_except({*Role} - {role})

    def names_except(self, roles: Container[Role]) -> list[str]:
        arguments = [own for own in self._columns if self.schema.role(own) not in roles]
        return [name for own in arguments for name in self.names_for(own)]

    def at_fault(self, fault: Fault) -> list[str]:
        names = self._columns.get(fault.argument, [])
        if isinstance(names, dict) and fault.key is not None:
            names = names.get(fault.key, [])
        if isinstance(names, list) and len(fault.position) > 1 and fault.position[1] != ":":
            return names[fault.position[1] :][:1]
        return _listed(names)

    def _require_class_order(self) -> None:
        """Columns that are named for the classes, or for the columns of labels, must come in their order."""
        orders = {"the classes": [*map(str, self.schema.columns)] or ["0", "1"]}
        if len(labels := self.names_for("y_true")) > 1:
            orders["the columns of labels"] = [*map(str, labels)]
        for argument, given in self._columns.items():
            for names in given.values() if isinstance(given, dict) else [given]:
                for whose, wanted in orders.items() if isinstance(names, list) else ():
                    require_column_order(_SUBJECTS.get(argument, argument), [*map(str, names)], wanted, whose)


def closest(name: str, names: Iterable[Any]) -> str:
    """A question that offers the close matches, if there are any."""
    by_lower_case = {str(known).strip().lower(): known for known in names}
    close = difflib.get_close_matches(str(name).lower(), by_lower_case, cutoff=0.7)
    return f"Did you mean {' or '.join(show(by_lower_case[known]) for known in close)}?" if close else ""


def _values(column: Callable[[str, str], Any], argument: str, names: Any) -> Any:
    if isinstance(names, dict):
        return {key: _values(column, argument, own) for key, own in names.items()}
    if isinstance(names, list):
        return side_by_side([column(argument, name) for name in names], argument)
    return column(argument, names)


def _checked(argument: str, names: Any) -> Any:
    if isinstance(names, Mapping) and argument == "by":
        names = dict(names)
    elif hasattr(names, "loc"):
        raise InputError(f"{argument} is a {type(names).__name__}.\nPass the column's name, not its values.")
    elif not isinstance(names, str) and isinstance(names, Iterable):
        names = list(names)
    if not (listed := _listed(names)) or not all(isinstance(name, str | int) for name in listed):
        raise InputError(f"{argument} is {show(names)}.\nPass the name of a column, or a list of names.")
    return {name: name for name in listed} if argument == "by" and not isinstance(names, dict) else names


def _by_model(argument: str, names: Any, models: Sequence[str]) -> dict[str, Any]:
    if names == _DEFAULTS.get(argument) or (isinstance(names, list | tuple) and set(names) == set(models)):
        return {model: model for model in models}
    if not isinstance(names, Mapping) or set(names) != set(models):
        raise InputError(
            f"{argument} is {show(names)}.\n"
            f"Pass a dict with the column or columns of each model: {show_all(models)}."
        )
    return {model: _checked(argument, names[model]) for model in models}


def _listed(names: Any) -> list[str]:
    if isinstance(names, dict):
        return [name for own in names.values() for name in _listed(own)]
    return names if isinstance(names, list) else [names]


def _subject(names: list[str]) -> str:
    return f"column{'s' * (len(names) > 1)} {show_all(names)}"
