"""Splits the jackknife of a `Collection` by member, so that each gets the intervals that suit its kind."""

from collections import Counter
from collections.abc import Iterator, Mapping

from streameval._types import Label
from streameval.core.accumulator import Accumulator, settings_of
from streameval.core.evaluator import Evaluator, engine_of, uses_built_in_methods
from streameval.core.table import StateTable
from streameval.core.user_adapter import uses_built_in_task
from streameval.core.wrapping import with_template
from streameval.evaluators.collection import Collection
from streameval.report import Report
from streameval.statistics.comparison.jackknife import Replicates
from streameval.statistics.comparison.sample import JackknifeSample


def member_samples(
    wrapper: Evaluator, state: JackknifeSample
) -> Iterator[tuple[str, Evaluator, JackknifeSample]]:
    """Yield each member's name, an empty wrapper like this around that member, and its share of the state.

    Nothing is yielded unless the template is a `Collection` whose report is made of its members' reports.
    """
    template: Accumulator = settings_of(wrapper)["template"]
    if not (isinstance(template, Collection) and uses_built_in_task(template)):
        return
    if not uses_built_in_methods(template, "compute"):
        return
    for name, member in settings_of(template)["members"].items():
        member_wrapper, prefix = with_template(wrapper, member), f"{name}/"
        group_task = engine_of(member_wrapper).task.inner.coarse()
        groups = ({group: rows.members[name] for group, rows in table.items()} for table in state.groups)
        counts = {
            label: count for label, count in state.class_counts.items() if str(label).startswith(prefix)
        }
        sample = state._replace(
            totals=tuple(total.members[name] for total in state.totals),
            groups=tuple(StateTable.of(group_task, sorted, states) for states in groups),
            class_counts=Counter[Label](counts),
        )
        yield name, member_wrapper, sample


def joined_replicates(report: Report, by_member: Mapping[str, Replicates]) -> Replicates:
    """Return the replicates of a collection that has this report, given those of each member."""
    members = by_member.items()
    return Replicates(
        report=report,
        left_out={
            f"{name}/{key}": values for name, member in members for key, values in member.left_out.items()
        },
        keys_with_too_few_rows=frozenset(
            f"{name}/{key}" for name, member in members for key in member.keys_with_too_few_rows
        ),
        notes=[f"{name}: " + note for name, member in members for note in member.notes],
        unweighted_keys=frozenset(),  # These are for McNemar's test, for which no counts are kept.
        closed_forms={
            f"{name}/{key}": form for name, member in members for key, form in member.closed_forms.items()
        },
    )
