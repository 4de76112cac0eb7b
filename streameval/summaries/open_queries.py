"""The queries that have an id. More of their items may come, so they are measured only when read."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from streameval._layered_dict import LayeredDict
from streameval._tuning import TUNING
from streameval._types import Floats, Label, State
from streameval.errors import expect
from streameval.formulas.items import Items, concatenated, top_items
from streameval.summaries.base import array_bytes
from streameval.summaries.query_means import NO_ITEMS

_ROWS_PER_PART = 200  # What the objects of one part cost, in rows' worth of time and memory.
_BYTES_PER_ID = 100


class QueryWeights(NamedTuple):
    """Each id's weight, in order of arrival."""

    by_id: LayeredDict[Label, float] = LayeredDict()
    size: int = 0
    total: float = 0.0
    all_one: bool = True

    def first_conflict(self, ids: Sequence[Label], weights: Floats) -> int | None:
        """The position of a query that is known here under another weight."""
        if self.all_one and (weights == 1).all():
            return None
        pairs = zip(map(self.by_id.get, ids), weights.tolist(), strict=True)
        return next((at for at, (known, new) in enumerate(pairs) if known not in (None, new)), None)

    def updated(self, ids: Sequence[Label], weights: Floats) -> "QueryWeights":
        if not (absent := self.by_id.absent(ids)):
            return self
        if all_one := bool((weights == 1).all()):
            new = dict.fromkeys(absent, 1.0)
        else:
            given = dict(zip(ids, weights.tolist(), strict=True))
            new = {query: given[query] for query in absent}
        total = self.total + sum(new.values())
        return QueryWeights(self.by_id.updated(new), self.size + len(new), total, self.all_one and all_one)


class Part(NamedTuple):
    ids: Sequence[Label]  # Distinct.
    weights: Floats
    items: Items  # Their `query` is a place in `ids`.


@dataclass(frozen=True, eq=False)
class OpenQueries:
    """With a `depth`, it keeps only what matters down to there."""

    depth: int | None
    weights: QueryWeights = field(default_factory=QueryWeights)
    parts: tuple[Part, ...] = (Part([], np.zeros(0), NO_ITEMS),)
    loose: int = 0  # The rows in all parts but the first.

    def updated(self, part: Part) -> "OpenQueries":
        """It takes the arrays over. No weight may conflict."""
        if not part.ids:
            return self
        weights, loose = (
            self.weights.updated(part.ids, part.weights),
            self.loose + part.items.size + _ROWS_PER_PART,
        )
        grown = OpenQueries(self.depth, weights, (*self.parts, part), loose)
        # Waiting until the rows have doubled keeps the total cost of joining in proportion to the rows.
        first = self.parts[0]
        return (
            grown.compacted()
            if loose > max(TUNING.min_unsorted_items, first.items.size, len(first.ids))
            else grown
        )

    def compacted(self) -> "OpenQueries":
        if len(self.parts) == 1:
            return self
        weights = self.weights.by_id.whole()
        number_of = dict(zip(weights, range(len(weights)), strict=True)).__getitem__
        pieces = [self.parts[0].items]
        for ids, _, items in self.parts[1:]:
            pieces.append(items._replace(query=np.fromiter(map(number_of, ids), np.int32)[items.query]))
        items = concatenated(pieces) if self.depth is None else top_items(concatenated(pieces), self.depth)
        whole = Part(list(weights), np.fromiter(weights.values(), float), items)
        return replace(self, parts=(whole,), loose=0)

    @property
    def whole(self) -> Part:
        return self.compacted().parts[0]

    def dump(self) -> State:
        ids, weights, items = self.whole
        return {"ids": ids, "weights": weights, **items._asdict()}

    def restored(self, state: State) -> "OpenQueries":
        ids, weights, items = state["ids"], state["weights"], Items(*(state[name] for name in Items._fields))
        expect(type(ids) is list and {*map(type, ids)} <= {int, str}, "a query id is malformed")
        expect(weights.shape == (len(set(ids)),) == (len(ids),), "its queries are miscounted")
        kinds = "".join(column.dtype.kind for column in (weights, *items))
        expect(kinds in ("fiffu", "fiffi"), "its items are malformed")
        expect(all(column.shape == (items.size,) for column in items), "its items are miscounted")
        in_range = (items.query >= 0) & (items.query < len(ids)) & (items.copies > 0)
        expect(
            (in_range & ~np.isnan(items.score) & np.isfinite(items.grade)).all(), "an item is out of range"
        )
        expect(((weights >= 0) & (weights < np.inf)).all(), "a query's weight is out of range")
        return OpenQueries(self.depth, QueryWeights().updated(ids, weights), (Part(ids, weights, items),))

    @property
    def nbytes(self) -> int:
        return array_bytes([part[1:] for part in self.parts]) + _BYTES_PER_ID * self.weights.size
