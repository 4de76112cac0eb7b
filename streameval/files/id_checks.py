"""What a join does about ids that are repeated, or that only some of its tables have."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from streameval._sentences import Sentence, Setting
from streameval._text import join_with_and, pluralize, show
from streameval._types import Array
from streameval.errors import InputError
from streameval.files.id_matching import Examples, IdMatcher
from streameval.files.join_table import JoinFeed

_IDS_ARE_TEXT = "Ids match as text, so 7 is not 007, and a is not A."
_IF_SKIPPED = Sentence(
    "Add the missing rows, or pass ", Setting("skip_missing", True), " to leave such ids out."
)
_IF_WRONG = Sentence(
    " To count an id with no prediction as an error, pass ", Setting("missing_is_wrong", True), "."
)


class IdRules(NamedTuple):
    """The rules for an id that only some of the tables have. By default it is refused.

    Attributes:
        has_label_table: Whether the first table holds the labels. If not, each table is a model's.
        is_ranking: Whether an id is an item of a query. Any of those may be in one table only.
        skips_missing: Whether the row of such an id is skipped.
        missing_is_wrong: Whether an id with no prediction counts as an error.
        could_be_wrong: Whether this kind of model allows `missing_is_wrong`, so that an error may advise it.
    """

    has_label_table: bool
    is_ranking: bool
    skips_missing: bool
    missing_is_wrong: bool
    could_be_wrong: bool

    def match(self, matcher: IdMatcher, feeds: Sequence[JoinFeed], positions: Array) -> list[str]:
        """Fill in the rows' `positions`, or refuse the ids. Return notes on the ids that had no match."""
        try:
            matched = matcher.fill_positions(positions)
        except MemoryError:  # One id may be in most of the rows.
            _refuse_repeats(matcher, feeds)
            raise
        is_one_to_one = matched is not None and len({*matched, *(feed.row_count for feed in feeds)}) == 1
        if not is_one_to_one:
            _refuse_repeats(matcher, feeds)
        assert matched is not None
        return [
            note
            for table in range(1, len(feeds))
            for note in self._check_unmatched(matcher, feeds, table, matched[table])
        ]

    def _check_unmatched(
        self, matcher: IdMatcher, feeds: Sequence[JoinFeed], table: int, matched: int
    ) -> list[str]:
        """Refuse the ids that only one of the first table and `table` has, or return notes on them."""
        first, other = feeds[0], feeds[table]
        only_first, only_other = first.row_count - matched, other.row_count - matched
        if not (only_first or only_other):
            return []
        if self.is_ranking and matched:
            return _ranking_notes(first, other, only_first, only_other)

        is_unlabelled = only_other and self.has_label_table
        is_allowed = self.skips_missing or (self.missing_is_wrong and not is_unlabelled)
        pairs = [pair for pair, count in (((0, table), only_first), ((table, 0), only_other)) if count]
        with_line = bool(matched) and not is_allowed
        problem = " ".join(_unmatched_text(matcher, feeds, *pair, with_line=with_line) for pair in pairs)
        if matched and is_allowed:
            return [
                problem + (" Such rows were skipped." if self.skips_missing else " Each counted as an error.")
            ]
        if not matched:
            raise InputError(f"No id is in both tables. {problem}\nCheck the columns of ids. {_IDS_ARE_TEXT}")
        remedy: str = _IF_SKIPPED
        if self.missing_is_wrong:
            remedy = "Give every prediction a label, or remove the predictions that have none."
        elif self.could_be_wrong and not is_unlabelled:
            remedy += _IF_WRONG
        raise InputError(f"{problem}\n" + remedy + (f" {_IDS_ARE_TEXT}" if only_first and only_other else ""))


def _refuse_repeats(matcher: IdMatcher, feeds: Sequence[JoinFeed]) -> None:
    """Refuse the first table that has an id more than once."""
    for table, feed in enumerate(feeds):
        if (examples := matcher.repeated(table)) is not None:
            first, last = map(feed.place_of, examples.rows)
            remedy = "Keep one row for each id, or name a column that tells the rows apart."
            if len(feed.table.id_columns) > 1:
                remedy = "Keep one row for each query and item."
            raise InputError(
                f"In {feed.table.name}, {pluralize(examples.total, 'id')} "
                f"{'is' if examples.total == 1 else 'are'} repeated: {_listed(examples)}. "
                f"The first is in {first}, and again in {last}.\n{remedy}"
            )


def _unmatched_text(
    matcher: IdMatcher, feeds: Sequence[JoinFeed], having: int, lacking: int, *, with_line: bool
) -> str:
    """Describe the ids that the table `having` has and the table `lacking` lacks."""
    feed, examples = feeds[having], matcher.unmatched(having, lacking)
    assert examples is not None
    return (
        f"Of the {pluralize(feed.row_count, 'id')} in {feed.table.name}, {examples.total:,} "
        f"{'is' if examples.total == 1 else 'are'} not in {feeds[lacking].table.name}: {_listed(examples)}."
    ) + (f" The first is in {feed.place_of(examples.rows[0])}." if with_line else "")


def _ranking_notes(labels: JoinFeed, ranked: JoinFeed, missed: int, unlabelled: int) -> list[str]:
    notes = []
    if unlabelled:
        count = f"{unlabelled:,} of the {pluralize(ranked.row_count, 'item')}"
        notes.append(f"Given grade 0, for lack of a label: {count} in {ranked.table.name}.")
    if missed:
        count = f"{missed:,} of the {pluralize(labels.row_count, 'labelled item')}"
        notes.append(f"Counted as not retrieved, since they are not in {ranked.table.name}: {count}.")
    return notes


def _listed(examples: Examples) -> str:
    """Return some ids and the number of the others, as in "'a', 'b' and 7 more"."""
    shown = [
        " of query ".join("an empty id" if value is None else show(value) for value in reversed(key))
        for key in examples.ids
    ]
    others = examples.total - len(shown)
    shown = [text if count == 1 else f"{text} ({count} times)" for text, count in Counter(shown).items()]
    if others:
        shown.append(f"{others:,} more")
    return join_with_and(shown)
