"""`Collection`: several evaluators of the same rows, such as one for each output of a model."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from streameval._cached import cached
from streameval._text import show, show_all
from streameval._types import Label, State
from streameval.core.accumulator import Accumulator
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, read_state
from streameval.core.notes import annotate
from streameval.core.task import AnyTask, Task, TaskConstraints, TaskState
from streameval.core.user_adapter import accumulator_of, schema_of, task_of
from streameval.core.wrapping import JoinerBase
from streameval.errors import InputError, MergeError, expect, message_of
from streameval.inputs import settings
from streameval.inputs.members import CollectionReader, errors_naming_member, member_rows
from streameval.inputs.rows import SKIPPED, Rows
from streameval.registry.metrics import DELTA, ESTIMATED, NEGATED
from streameval.report import Report, as_report, combine_reports, notes_with_mentions

MemberConstraints = Mapping[str, TaskConstraints]


class CollectionState(NamedTuple):
    """The state of each member by name, with the number of examples and of those that some member skipped."""

    members: Mapping[str, TaskState]
    examples: int = 0
    skipped: int = 0


@dataclass(frozen=True)
class CollectionTask(Task[CollectionState]):
    """A task that runs each member's task on that member's columns."""

    inner: Mapping[str, AnyTask]

    @property
    def validates_each_group(self) -> bool:
        return any(task.validates_each_group for task in self.inner.values())

    @cached
    def reader(self) -> CollectionReader:
        return CollectionReader({name: task.reader for name, task in self.inner.items()})

    @cached
    def empty(self) -> CollectionState:
        return CollectionState({name: task.empty for name, task in self.inner.items()})

    def constraints(self, state: CollectionState) -> MemberConstraints:
        return self._each(state, lambda task, member: task.constraints(member))

    def validate(self, constraints: MemberConstraints, rows: Rows) -> MemberConstraints:
        validated = {}
        for name, task in self.inner.items():
            with errors_naming_member(name):
                validated[name] = task.validate(constraints[name], member_rows(name, rows))
        return validated

    def negative_labels(self, constraints: MemberConstraints) -> tuple[Label, ...]:
        """Return each member's label other than its `pos_label`, after the member's name and a slash."""
        by_member = {name: task.negative_labels(constraints[name]) for name, task in self.inner.items()}
        return tuple(f"{name}/{label!r}" for name, labels in by_member.items() for label in labels)

    def buffer_limit(self, state: CollectionState, constraints: MemberConstraints | None) -> int:
        limits = (
            task.buffer_limit(state.members[name], constraints and constraints[name])
            for name, task in self.inner.items()
        )
        return sum(limits)

    def buffer_limit_per_group(self, constraints: MemberConstraints) -> int:
        return sum(task.buffer_limit_per_group(constraints[name]) for name, task in self.inner.items())

    def update(
        self, state: CollectionState, rows: Rows, constraints: MemberConstraints | None, *, may_spill: bool
    ) -> CollectionState:
        members = {}
        for name, task in self.inner.items():
            of_member = constraints and constraints[name]
            members[name] = task.update(
                state.members[name], member_rows(name, rows), of_member, may_spill=may_spill
            )
        return CollectionState(
            members, state.examples + rows.size, state.skipped + rows.count_marked(SKIPPED)
        )

    def merge(self, states: Sequence[CollectionState], *, within_limits: bool) -> CollectionState:
        members = {}
        for name, task in self.inner.items():
            try:
                members[name] = task.merge(
                    [state.members[name] for state in states], within_limits=within_limits
                )
            except MergeError as error:
                raise MergeError(f"For {show(name)}: " + message_of(error)) from None
        return CollectionState(
            members, sum(state.examples for state in states), sum(state.skipped for state in states)
        )

    def coarse(self) -> "CollectionTask":
        return CollectionTask({name: task.coarse() for name, task in self.inner.items()})

    def class_counts(self, rows: Rows) -> Counter[Label]:
        """Count the rows of each member's classes, which are named by the member, a slash and the label."""
        counts = Counter[Label]()
        for name, task in self.inner.items():
            of_member = task.class_counts(member_rows(name, rows).with_weight())
            counts.update({f"{name}/{label}": count for label, count in of_member.items()})
        return counts

    def closed(self, state: CollectionState) -> CollectionState:
        return state._replace(members=self._each(state, lambda task, member: task.closed(member)))

    def compacted(self, state: CollectionState) -> CollectionState:
        return state._replace(members=self._each(state, lambda task, member: task.compacted(member)))

    def dump(self, state: CollectionState) -> State:
        return state._asdict() | {"members": self._each(state, lambda task, member: task.dump(member))}

    def restore(self, stored: State) -> CollectionState:
        state = CollectionState(*(stored[name] for name in CollectionState._fields))
        are_counts = (
            type(state.examples) is type(state.skipped) is int and 0 <= state.skipped <= state.examples
        )
        expect(are_counts and state.members.keys() == self.inner.keys(), "its members are miscounted")
        return state._replace(members=self._each(state, lambda task, member: task.restore(member)))

    def nbytes(self, state: CollectionState) -> int:
        return sum(self._each(state, lambda task, member: task.nbytes(member)).values())

    def _each(self, state: CollectionState, function: Callable[[AnyTask, TaskState], Any]) -> dict[str, Any]:
        """Return `function(task, state)` of each member, by name."""
        return {name: function(task, state.members[name]) for name, task in self.inner.items()}


class Collection(Evaluator):
    """Several evaluators of the same rows, which are updated, merged, saved and wrapped as one.

    >>> from streameval import BinaryEvaluator, ConfusionMatrix
    >>> heads = Collection({"intent": ConfusionMatrix(), "toxic": BinaryEvaluator()})
    >>> heads.update({"intent": (["pay", "ask"], ["pay", "pay"]), "toxic": ([0, 1], [0.2, 0.9])})
    >>> report = heads.compute()
    >>> report["count"], report["intent/accuracy"], report["toxic/roc_auc"]
    (2, 0.5, 1.0)

    Args:
        members: Each member's name, and an evaluator of which only the kind and settings are used. The first
            member's main key is the collection's.
    """

    _engine: Engine[CollectionTask]

    def __init__(self, members: Mapping[str, Accumulator]) -> None:
        if not isinstance(members, Mapping) or not members:
            raise settings.setting_error("members", members, 'a dict, such as {"intent": ConfusionMatrix()}')
        templates = {_checked_name(name): _checked_member(name, member) for name, member in members.items()}
        tasks = {name: task_of(template) for name, template in templates.items()}
        super().__init__(CollectionTask(tasks), members=templates)

    def update(self, members: Mapping[str, Any]) -> None:
        """Add a batch to every member. If any refuses it, this raises `InputError` and none changes.

        Args:
            members: For each member, the arguments of its `update`: in a tuple, or in a dict by name.
                A single argument needs neither. All members get the same number of rows.
        """
        self._engine.update(self._engine.reader.call(members))

    def member(self, name: str) -> Any:
        """Return a copy of one member with its rows, for its curves, its thresholds or its classes."""
        templates = self._settings["members"]
        if name not in templates:
            raise settings.setting_error("name", name, f"one of {show_all(list(templates))}")
        return accumulator_of(templates[name], read_state(self).members[name])

    def compute(self) -> Report:
        """Return one report, with the number of rows as `count` and each member's keys after its name."""
        state, templates = read_state(self), self._settings["members"]
        counts = Report({"count": state.examples})
        if any(schema.skips_missing for schema in self._engine.task.schema.members.values()):
            counts["skipped"] = state.skipped
        results = {name: accumulator_of(templates[name], state.members[name]).compute() for name in templates}
        reports = (_under_name(name, as_report(result)) for name, result in results.items())
        return annotate(combine_reports(counts, *reports), self._engine.notes)


def _under_name(name: str, report: Report) -> Report:
    """Return a member's report with its name before each key and each note."""
    return Report(
        {f"{name}/{key}": value for key, value in report.items()},
        bounds={f"{name}/{key}": bounds for key, bounds in report.bounds.items()},
        notes=[f"{name}: " + note for note in notes_with_mentions(report)],
    )


def _checked_name(name: object) -> str:
    """Return a member's name, or raise if a key that begins with it could be read in another way."""
    prefixes = DELTA, ESTIMATED, NEGATED
    is_text = isinstance(name, str) and name.isprintable() and name.strip()
    if not is_text or {"/", "*"} & {*str(name)} or name == "overall" or str(name).startswith(prefixes):
        raise InputError(
            f"A member is named {show(name)}.\nUse text without / or *, other than 'overall', that "
            f"begins with none of {show_all(prefixes)}."
        )
    return str.__str__(name)


def _checked_member(name: str, member: object) -> Accumulator:
    """Return an empty copy of a member, or raise if it is not the evaluator of one output."""
    if not isinstance(member, Accumulator) or isinstance(member, JoinerBase):
        raise InputError(
            f"The member {show(name)} is {show(member)}.\nPass an evaluator, such as BinaryEvaluator()."
        )
    schema, kind = schema_of(member), type(member).__name__
    if schema.members:
        raise InputError(f"The member {show(name)} holds a Collection.\nList all the members in one.")
    if schema.resamples or schema.times is not None or "by" in schema.arguments:
        raise InputError(f"The member {show(name)} is a {kind}.\nPut the {kind} around the whole Collection.")
    return member.fresh()
