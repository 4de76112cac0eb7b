"""Upgrades state that was saved in an older format version, so that other code knows only the current one.

A setting that an older file lacks needs no step here, since it takes the constructor's default.
"""

from collections.abc import Callable, Iterator

from streameval._types import State
from streameval.errors import warn
from streameval.saving.encoding import StoredAccumulator

# A kind of state is recognised by its fields. The class's name would not do: it may be a user's subclass, and
# the states of slices and panes are stored without one.
_SUMMARIES_FIELDS = {"count", "skipped", "weight", "weighted", "labels"}
_GROUPED_FIELDS = {"counted", "skipped", "weight", "weighted", "learned", "large", "lacking"}
_JACKKNIFE_FIELDS = {"totals", "groups", "kept", "chain", "has_units", "units", "classes"}
_JOINER_FIELDS = {"target", "scores", "clock", "tallies", "ids", "times", "stages"}
_LABELLED, _JOINED = 1, 2  # Stages of a joiner's id. A prediction waits at 0, and 3 has had the default.


def _version_1_to_2(stored: StoredAccumulator) -> StoredAccumulator:
    """Change nothing, since version 2 allowed every form of version 1."""
    return stored


def _version_2_to_3(stored: StoredAccumulator) -> StoredAccumulator:
    """Write out the fields that version 2 could omit, drop one that it never used, and make ids text."""
    settings, step = stored.settings, stored.settings.get("step")
    is_windowed = settings.keys() >= {"template", "size", "keep", "step"}
    if is_windowed and settings.get("timezone") is None and isinstance(step, int | float):
        # Without a zone, weeks counted from 1970, which began on a Thursday.
        settings["week_start"] = "monday" if step % (7 * 86_400) else "thursday"
    for state in _nested_dicts(stored.state):
        if state.keys() >= _SUMMARIES_FIELDS and ("per_class" in state or "label_outcomes" in state):
            # Rows from version 1 never reached these summaries. An evaluator reads only those that it has.
            for name in ("top_class", "row_rates", "label_losses"):
                state.setdefault(name, None)
        elif state.keys() >= _GROUPED_FIELDS:
            del state["lacking"]  # It was always 0.
        elif state.keys() >= _JACKKNIFE_FIELDS:
            # Without these tables, the intervals come from the jackknife's groups alone.
            pair_count = max(len(state["totals"]) - 1, 1)
            state.update(distinct=[None] * pair_count, disagreements=[None] * pair_count, skipped_by_model=[])
        elif state.keys() >= _JOINER_FIELDS:
            state["tallies"].setdefault("stale", 0)
            _merge_ids_that_are_equal_as_text(state)
            state["labels"] = [None] * state["stages"].tolist().count(_JOINED)  # These were not saved.
    return stored


def _merge_ids_that_are_equal_as_text(joiner: State) -> None:
    """Make a joiner's ids text. Where it holds both 7 and "7", treat one as if it had just come again.

    A label that waits for a prediction under the other spelling is queued, so that loading joins the two.
    """
    ids = [str(row_id) if type(row_id) is int else row_id for row_id in joiner["ids"]]
    stages, tallies = joiner["stages"].tolist(), joiner["tallies"]
    waiting_rows = [row for row, stage in enumerate(stages) if stage < _JOINED]
    values = dict(zip(waiting_rows, joiner["values"], strict=True))
    # The rows are stored oldest first. A counted id stays before a prediction, and that before a label.
    counted_rows = [row for row in reversed(range(len(ids))) if stages[row] >= _JOINED]
    kept: dict[object, int] = {}
    joiner["queued"], duplicate_count = [], 0
    for row in counted_rows + sorted(waiting_rows, key=stages.__getitem__):
        first = kept.setdefault(ids[row], row)
        if first == row or stages[row] >= _JOINED:
            continue
        tallies["early" if stages[row] == _LABELLED else "pending"] -= 1
        if stages[row] == _LABELLED and stages[first] != _LABELLED:
            joiner["queued"].append([ids[row], values[row]])
        else:
            duplicate_count += 1
    if duplicate_count:
        tallies["duplicates"] += duplicate_count
        warn(
            f"This LabelJoiner was saved with ids such as 7 and '7', which are now one id. "
            f"So {duplicate_count:,} of the rows that waited now count as duplicates."
        )
    rows = sorted(kept.values())
    joiner.update(ids=[ids[row] for row in rows], values=[values[row] for row in rows if row in values])
    joiner.update({name: joiner[name][rows] for name in ("times", "stages", "by")})


def _nested_dicts(node: object) -> Iterator[State]:
    """Yield every dict in a tree of dicts and lists, each before those inside it."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            if isinstance(child, dict | list):
                yield from _nested_dicts(child)


# Each step is called on every accumulator of a file, the nested ones first, and may change it in place.
STEPS: list[Callable[[StoredAccumulator], StoredAccumulator]] = [_version_1_to_2, _version_2_to_3]


def current_version() -> int:
    """Return the format version that this release writes."""
    return 1 + len(STEPS)


def migrate(stored: StoredAccumulator, version: int) -> StoredAccumulator:
    """Upgrade one accumulator from the given format version to the current one."""
    for step in STEPS[version - 1 :]:
        stored = step(stored)
    return stored
