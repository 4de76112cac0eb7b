"""`ColumnMapping` says which columns of a file or data frame feed which argument of `update`."""

import difflib
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from streameval._text import join_with_and, show, show_all
from streameval.core.accumulator import Accumulator
from streameval.core.user_adapter import schema_of
from streameval.core.wrapping import not_a_template_error
from streameval.errors import Fault, InputError, fault_of
from streameval.inputs.arrays import stack_columns
from streameval.inputs.column_names import require_column_order
from streameval.inputs.members import arguments_by_member, errors_naming_member
from streameval.inputs.schema import MEMBERS, Role, Schema

# What a user may pass to name the columns of one argument.
ColumnNames: TypeAlias = str | Sequence[str] | Mapping[str, str | Sequence[str]] | None
# The checked form: one column, a list of columns for a matrix, or a dict of those for slices or models.
_Source: TypeAlias = "str | list[str] | dict[str, _Source]"
# A function of an argument and a column's name, which returns that column's values.
_ColumnGetter: TypeAlias = Callable[[str, str], Any]

_DEFAULT_COLUMNS = {"y_true": "label", "y_score": "score"}
# How errors refer to some arguments.
_LIST_DESCRIPTIONS = {
    "y_true": "The list of labels",
    "y_score": "The list of scores",
    "y_pred": "The list of predictions",
}
_MUST_DIFFER_FROM_LABELS = {
    "y_score": "the scores",
    "y_pred": "the predictions",
    "sample_weight": "the weights",
    "query_id": "the queries",
}


class ColumnMapping:
    """The column or columns that feed each argument of an accumulator's `update`.

    A list of columns makes a matrix, such as a score for each class. `by` takes a column, a list or a dict.
    For a comparison, a dict gives each model's columns. By default a model's column is named after it.
    For a `Collection`, `members` is a dict with such keywords for each member.

    Attributes:
        names: Every column that is used, once each.
        members: The mapping of each member of a `Collection`.
    """

    def __init__(self, template: Accumulator | Schema, **columns: Any) -> None:
        if not isinstance(template, Accumulator | Schema):
            raise not_a_template_error(template)
        self.schema = schema = template if isinstance(template, Schema) else schema_of(template)
        self._sources: dict[str, _Source] = {}
        self.members = _member_mappings(schema, columns.pop(MEMBERS, None)) if schema.members else {}
        for argument, names in columns.items():
            if schema.models and argument == schema.model_argument:
                self._sources[argument] = _sources_by_model(argument, names, schema.models)
            elif names is not None and schema.takes(argument):
                self._sources[argument] = _checked_source(argument, names)
            elif names is not None and names != _DEFAULT_COLUMNS.get(argument):
                raise InputError(
                    f"The template's update has no argument {argument}.\n"
                    f"Name columns for {join_with_and(list(schema.arguments))}."
                )
        self._require_needed_arguments()
        of_members = [name for member in self.members.values() for name in member.names]
        self.names: list[str] = list(dict.fromkeys([*of_members, *_column_names(self._sources)]))
        self._require_class_order()
        for argument, description in _MUST_DIFFER_FROM_LABELS.items():
            for name in self.names_for(argument):
                self.refuse_as_label(name, description)

    def refuse_as_label(self, name: str, contents: str) -> None:
        """Refuse a column that also holds the true labels, since any model would then look perfect."""
        if str(name) in map(str, self.names_for("y_true")):
            raise InputError(
                f"The true labels and {contents} are the same column, {show(name)}.\nName a column for each."
            )

    def require_in(self, frame_columns: Iterable[object]) -> None:
        """Raise unless each mapped column is among a frame's column names exactly once."""
        frame_columns = list(frame_columns)
        for name in self.names:
            if frame_columns.count(name) > 1:
                raise InputError(f"The frame has several columns named {show(name)}.\nRename all but one.")
            if name not in frame_columns:
                advice = did_you_mean(name, frame_columns)
                raise InputError(
                    f"The frame has no column {show(name)}. It has {show_all(frame_columns, 20)}.\n"
                    + (advice or "Name the columns with y_true=, y_score= and so on.")
                )

    def batch(self, column: _ColumnGetter) -> dict[str, Any]:
        """Return the keywords of `update` but `members`, with values from `column(argument, name)`."""
        return {argument: _values(column, argument, source) for argument, source in self._sources.items()}

    def feed(self, accumulator: Accumulator, table: Any) -> None:
        """Update an accumulator from a frame or a dict of columns. An error names the column at fault."""
        try:
            batch = self.batch(lambda _, name: table[name])
            if self.members:
                batch[MEMBERS] = {
                    key: member.batch(lambda _, name: table[name]) for key, member in self.members.items()
                }
            accumulator.update(**batch)
        except InputError as error:
            if (fault := fault_of(error)) is None or not (names := self.names_at_fault(fault)):
                raise InputError(f"{error}\nHere {self.roles()}.") from error
            subject = "a row" if ":" in fault.position else "a value"
            raise InputError(fault.to_message(f"In {_describe_columns(names)}, {subject}")) from error

    def roles(self) -> str:
        """Describe the mapping for a message, as in "y_true is column 'label' and y_score is column 'p'"."""
        roles = [f"{argument} is {_describe_columns(self.names_for(argument))}" for argument in self._sources]
        return join_with_and(
            [f"{show(key)} has {_describe_columns(member.names)}" for key, member in self.members.items()]
            + roles
        )

    def is_matrix(self, argument: str) -> bool:
        """Return whether an argument is made of several columns side by side."""
        source = self._sources[argument]
        return isinstance(next(iter(source.values())) if isinstance(source, dict) else source, list)

    def names_for(self, argument: str) -> list[str]:
        """Return the names of the columns that feed one argument."""
        return _column_names(self._sources.get(argument, []))

    def names_with(self, role: Role) -> list[str]:
        """Return the names of the columns whose arguments have this role."""
        return self.names_except({*Role} - {role})

    def names_except(self, roles: Container[Role]) -> list[str]:
        """Return the names of the columns whose arguments have none of these roles."""
        arguments = [argument for argument in self._sources if self.schema.role(argument) not in roles]
        return [name for argument in arguments for name in self.names_for(argument)]

    def names_at_fault(self, fault: Fault) -> list[str]:
        """Return the names of the columns that hold the value or row which an error is about."""
        if fault.member in self.members:
            return self.members[fault.member].names_at_fault(fault)
        source = self._sources.get(fault.argument, [])
        if isinstance(source, dict) and fault.key is not None:
            source = source.get(fault.key, [])
        if isinstance(source, list) and len(fault.position) > 1 and fault.position[1] != ":":
            column_number = fault.position[1]
            return source[column_number : column_number + 1]
        return _column_names(source)

    def _require_needed_arguments(self) -> None:
        """Refuse a mapping that names no column for a required argument of `update`, or for its time."""
        if self.schema.takes_any:
            return
        for argument, (role, is_required) in self.schema.arguments.items():
            # A time is needed too, since its default, the clock, would differ between workers.
            is_mapped = argument in self._sources or (argument == MEMBERS and self.members)
            if (is_required or role is Role.TIME) and not is_mapped:
                raise InputError(f"The template needs {argument}.\nName its column with {argument}=.")

    def _require_class_order(self) -> None:
        """Raise if a matrix's columns are named after the classes or label columns, but in another order."""
        orders = {"the classes": [*map(str, self.schema.columns)] or ["0", "1"]}
        if len(label_columns := self.names_for("y_true")) > 1:
            orders["the columns of labels"] = [*map(str, label_columns)]
        for argument, source in self._sources.items():
            subject = _LIST_DESCRIPTIONS.get(argument, argument)
            for names in source.values() if isinstance(source, dict) else [source]:
                if isinstance(names, list):
                    for description, order in orders.items():
                        require_column_order(subject, [*map(str, names)], order, description)


def did_you_mean(name: str, names: Iterable[object]) -> str:
    """Return a question that offers the close matches for a misspelt name, or "" if there are none."""
    by_lower_case = {str(candidate).strip().lower(): candidate for candidate in names}
    matches = difflib.get_close_matches(str(name).lower(), by_lower_case, cutoff=0.7)
    return f"Did you mean {' or '.join(show(by_lower_case[match]) for match in matches)}?" if matches else ""


def _member_mappings(schema: Schema, columns: Any) -> dict[str, ColumnMapping]:
    """Check what a user passed to name the columns of a `Collection`, and return each member's mapping."""
    if columns is None:
        example = {next(iter(schema.members)): {"y_true": "label", "y_score": "score"}}
        raise InputError(
            f"The template is a Collection.\nName each member's columns, as in members={example}."
        )
    mappings = {}
    for name, arguments in arguments_by_member(columns, schema).items():
        with errors_naming_member(name):
            mappings[name] = ColumnMapping(schema.member(name), **arguments)
    return mappings


def _values(column: _ColumnGetter, argument: str, source: _Source) -> object:
    """Return the value to pass for one argument: a column, a matrix, or a dict of those."""
    if isinstance(source, dict):
        return {key: _values(column, argument, entry) for key, entry in source.items()}
    if isinstance(source, list):
        return stack_columns([column(argument, name) for name in source], argument)
    return column(argument, source)


def _checked_source(argument: str, names: Any) -> _Source:
    """Check what a user passed to name one argument's columns. For `by`, the result is always a dict."""
    source: _Source = names
    if isinstance(names, Mapping) and argument == "by":
        source = dict(names)
    elif hasattr(names, "loc"):
        raise InputError(f"{argument} is a {type(names).__name__}.\nPass the column's name, not its values.")
    elif not isinstance(names, str) and isinstance(names, Iterable):
        source = list(names)
    columns = _column_names(source)
    if not columns or not all(isinstance(name, str | int) for name in columns):
        raise InputError(f"{argument} is {show(source)}.\nPass the name of a column, or a list of names.")
    return {name: name for name in columns} if argument == "by" and not isinstance(source, dict) else source


def _sources_by_model(argument: str, names: Any, models: Sequence[str]) -> _Source:
    """Check what a user passed to name the column or columns of each compared model."""
    if names == _DEFAULT_COLUMNS.get(argument):
        names = list(models)
    if isinstance(names, list | tuple) and set(names) == set(models):
        return {model: model for model in models}
    if not isinstance(names, Mapping) or set(names) != set(models):
        raise InputError(
            f"{argument} is {show(names)}.\n"
            f"Pass a dict with the column or columns of each model: {show_all(models)}."
        )
    return {model: _checked_source(argument, names[model]) for model in models}


def _column_names(source: _Source) -> list[str]:
    if isinstance(source, dict):
        return [name for entry in source.values() for name in _column_names(entry)]
    return source if isinstance(source, list) else [source]


def _describe_columns(names: list[str]) -> str:
    return f"{'columns' if len(names) > 1 else 'column'} {show_all(names)}"
