"""The counts of the entities that a tagger found, invented and missed, and the reports on those counts."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from streameval._types import Array, Floats, Label, State
from streameval.errors import expect
from streameval.formulas.arithmetic import ratio
from streameval.formulas.class_rates import ClassCounts, class_averages, class_rates
from streameval.formulas.entities import Outcomes
from streameval.formulas.ragged import sum_by_group
from streameval.inputs.arrays import concatenated_ranges
from streameval.report import Report, as_count, undefined_notes
from streameval.summaries.base import Summary
from streameval.summaries.class_report import class_notes

ENTITIES = "entities"  # The name of the column that holds `SentenceEntities`.
_OUTCOME_COUNT = 3  # They are in the order of `ClassCounts`.
_RATES = ("precision", "recall", "f1")


@dataclass(frozen=True)
class SentenceEntities:
    """A column with a list for each sentence: the type and the outcome of its true and predicted entities."""

    types: Sequence[str]
    cells: Array  # For each entity of the batch, its position in a flattened table of types by outcomes.
    starts: Array  # Where each sentence's entities begin in `cells`.
    lengths: Array  # How many entities each sentence has.

    @classmethod
    def of(cls, outcomes: Outcomes, types: Sequence[str], sentence_count: int) -> Self:
        lengths = np.bincount(outcomes.sentences, minlength=sentence_count)
        cells = _OUTCOME_COUNT * outcomes.types + outcomes.outcomes
        return cls(types, cells, lengths.cumsum() - lengths, lengths)

    def __getitem__(self, rows: Array | slice) -> "SentenceEntities":
        return SentenceEntities(self.types, self.cells, self.starts[rows], self.lengths[rows])

    def counts(self, weights: Floats) -> Floats:
        """Return each type's tp, fp and fn, in which an entity has the weight of its sentence."""
        cells = self.cells[concatenated_ranges(self.starts, self.lengths)]
        sums = sum_by_group(cells, weights.repeat(self.lengths), _OUTCOME_COUNT * len(self.types))
        return sums.reshape(-1, _OUTCOME_COUNT)


class SentenceRows(NamedTuple):
    """A batch of sentences, each with its weight."""

    tokens: Array
    right_tokens: Array  # This is -1 for a sentence that had no prediction.
    entities: SentenceEntities
    weights: Floats


@dataclass(frozen=True, eq=False)
class TagTotals(Summary):
    """The weights of the tokens and of the sentences that were tagged right, and of those that were not."""

    name = "tags"
    stored = ("right_tokens", "wrong_tokens", "right_sentences", "wrong_sentences", "unanswered_sentences")

    right_tokens: float = 0.0
    wrong_tokens: float = 0.0
    right_sentences: float = 0.0
    wrong_sentences: float = 0.0  # These had a prediction.
    unanswered_sentences: float = 0.0

    def updated(self, rows: SentenceRows) -> Self:
        right, is_unanswered = np.maximum(rows.right_tokens, 0), rows.right_tokens < 0
        is_right = rows.right_tokens == rows.tokens
        counts = np.array([right, rows.tokens - right, is_right, ~is_right & ~is_unanswered, is_unanswered])
        return self.merged(type(self)(*(counts * rows.weights).sum(axis=1).tolist()))

    def merged(self, other: Self) -> Self:
        return type(self)(*(getattr(self, name) + getattr(other, name) for name in self.stored))

    def check(self, weight: float) -> None:
        expect(all(0 <= total < np.inf for total in self.dump().values()), "its tags are out of range")
        expect(
            abs(self.answered + self.unanswered_sentences - weight) <= 1e-6 * weight, "its tags do not add up"
        )

    @property
    def tokens(self) -> float:
        return self.right_tokens + self.wrong_tokens

    @property
    def answered(self) -> float:
        """The weight of the sentences that had a prediction."""
        return self.right_sentences + self.wrong_sentences

    def report(self) -> Report:
        """Return the shares of the tokens and of the sentences that were tagged right."""
        sentences = self.answered + self.unanswered_sentences
        accuracy = ratio(self.right_tokens, self.tokens)
        return Report({"accuracy": accuracy, "sentence_accuracy": ratio(self.right_sentences, sentences)})


@dataclass(frozen=True, eq=False)
class EntityCounts(Summary):
    """The tp, fp and fn of each type that any true or predicted entity has had. The types are sorted."""

    name = "entities"
    stored = ("types", "counts")

    types: list[str] = field(default_factory=list)
    counts: Floats = field(default_factory=lambda: np.zeros((0, _OUTCOME_COUNT)))

    def updated(self, rows: SentenceRows) -> Self:
        counts = rows.entities.counts(rows.weights)
        occurs = counts.sum(axis=1) > 0
        return self.merged(type(self)([*compress(rows.entities.types, occurs)], counts[occurs]))

    def merged(self, other: Self) -> Self:
        if self.types == other.types:
            return replace(self, counts=self.counts + other.counts)
        row_of = {name: row for row, name in enumerate(sorted({*self.types, *other.types}))}
        counts = np.zeros((len(row_of), _OUTCOME_COUNT))
        for summary in (self, other):
            counts[[*map(row_of.__getitem__, summary.types)]] += summary.counts
        return type(self)([*row_of], counts)

    def _with_state(self, state: State) -> Self:
        types = state["types"]
        expect({*map(type, types)} <= {str} and types == sorted({*types}), "its types are malformed")
        return super()._with_state(state)

    def check(self, weight: float) -> None:
        expect(self.counts.shape == (len(self.types), _OUTCOME_COUNT), "its entities are miscounted")
        expect(((self.counts >= 0) & (self.counts < np.inf)).all(), "its entities are out of range")

    @property
    def pooled(self) -> ClassCounts:
        """The counts of all types together, as those of a single class."""
        return ClassCounts(*self.counts.sum(axis=0)[:, None])

    def report(self) -> Report:
        """Return the micro and the macro averages over the types, with notes on those that lack a rate."""
        counts, pooled_rates = ClassCounts(*self.counts.T), class_rates(self.pooled)
        rates, all_types = class_rates(counts), np.ones(len(self.types), bool)
        micro = {f"{key}_micro": pooled_rates[key][0] for key in _RATES}
        macro = {
            f"{key}_macro": class_averages(rates[key], counts.support, all_types)["macro"] for key in _RATES
        }
        remarks = {
            "Never predicted, so their precision counts as 0 in the macro average": counts.predicted == 0,
            "Never a true entity, so their recall counts as 0 in the macro average": counts.support == 0,
        }
        return Report(micro | macro, notes=class_notes(remarks, self.types))

    def per_class(self) -> dict[Label, Report]:
        """Return each type's report."""
        counts = ClassCounts(*self.counts.T)
        rates, reports = class_rates(counts), dict[Label, Report]()
        for row, name in enumerate(self.types):
            sizes = {"support": counts.support, **counts._asdict()}
            report = Report({key: as_count(column[row]) for key, column in sizes.items()})
            report.update({key: float(rates[key][row]) for key in _RATES})
            reason = "no entity of this type was " + ("predicted" if counts.support[row] else "true")
            reports[name] = Report(report, notes=undefined_notes(report, reason))
        return reports
