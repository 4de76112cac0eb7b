"""`EntityEvaluator`: precision, recall and F1 of whole entities, for a model that tags tokens."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Literal

import numpy as np

from streameval._cached import cached
from streameval._sentences import Sentence, Setting
from streameval._text import show
from streameval._types import Floats, Label, MissingOrWrong, State
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, read_state, report_of
from streameval.core.task import Task
from streameval.errors import InputError, MergeError
from streameval.evaluators.entity_reader import EntityReader, parse_tag
from streameval.formulas.class_rates import ClassCounts
from streameval.formulas.entities import SCHEMES
from streameval.inputs import settings
from streameval.inputs.batch import Explanation
from streameval.inputs.numbers import MAX_TOTAL_WEIGHT, weight_overflow_text
from streameval.inputs.rows import PREDICTION, SKIPPED, TRUTH, WEIGHTS, Rows
from streameval.metrics import entities  # noqa: F401  This registers the keys.
from streameval.report import Report, add_notes, as_count, combine_reports, undefined_notes
from streameval.summaries.abstentions import coverage_report
from streameval.summaries.base import Summaries
from streameval.summaries.entities import ENTITIES, EntityCounts, SentenceRows, TagTotals


@dataclass(frozen=True)
class EntityTask(Task[Summaries]):
    """The task of an `EntityEvaluator`, whose docstring describes the settings.

    Its only constraint is the total weight of the sentences and their tokens, which must not overflow. It is
    not a `SummaryTask`, whose rates get intervals that take each label to be independent of the others.
    """

    scheme: str | None
    classes: list[str] | None
    missing: MissingOrWrong

    @cached
    def reader(self) -> EntityReader:
        return EntityReader(self.scheme, self.classes, self.missing)

    @cached
    def empty(self) -> Summaries:
        return Summaries((TagTotals(), EntityCounts()))

    def constraints(self, state: Summaries) -> float:
        return state.weight + state[TagTotals].tokens

    def validate(self, constraints: float, rows: Rows) -> float:
        with np.errstate(over="ignore"):
            total = constraints + float((_weights(rows) * (1 + rows.columns[TRUTH])).sum())
        if total > MAX_TOTAL_WEIGHT:
            raise InputError(f"sample_weight {weight_overflow_text(MAX_TOTAL_WEIGHT)}")
        return total

    def buffer_limit(self, state: Summaries, constraints: float) -> int:
        return 0  # A list of entities has no fixed width, so sentences are never buffered.

    def update(self, state: Summaries, rows: Rows, constraints: float, *, may_spill: bool) -> Summaries:
        weights, skipped = _weights(rows), rows.count_marked(SKIPPED)
        sentences = SentenceRows(
            rows.columns[TRUTH], rows.columns[PREDICTION], rows.columns[ENTITIES], weights
        )
        is_weighted = WEIGHTS in rows.columns and not ((weights == 0) | (weights == 1)).all()
        state = state.updated(sentences, rows.size - skipped, float(weights.sum()), is_weighted)
        return replace(state, skipped=state.skipped + skipped) if skipped else state

    def class_counts(self, rows: Rows) -> Counter[Label]:
        found = rows.columns[ENTITIES]
        support = ClassCounts(*found.counts(np.sign(_weights(rows))).T).support
        return +Counter(dict(zip(found.types, map(int, support), strict=True)))

    def merge(self, states: Sequence[Summaries], *, within_limits: bool) -> Summaries:
        if sum(map(self.constraints, states)) > MAX_TOTAL_WEIGHT:
            raise MergeError(f"This merge {weight_overflow_text(MAX_TOTAL_WEIGHT)}")
        return reduce(Summaries.merged, states)

    def dump(self, state: Summaries) -> State:
        return state.dump()

    def restore(self, stored: State) -> Summaries:
        return self.empty.restored(stored)

    def nbytes(self, state: Summaries) -> int:
        return state.nbytes

    def report(self, state: Summaries) -> Report:
        """Return the counts, the rates of whole entities, and those of tokens and sentences."""
        tags, pooled = state[TagTotals], state[EntityCounts].pooled
        counts = {"count": state.count, "weight": as_count(state.weight)}
        if self.schema.skips_missing:
            counts["skipped"] = state.skipped
        totals = {
            "tokens": tags.tokens,
            "entities": pooled.support[0],
            "predicted_entities": pooled.predicted[0],
        }
        counts |= {key: as_count(total) for key, total in totals.items()}
        parts = [Report(counts), state[EntityCounts].report(), tags.report()]
        if self.missing == "wrong":
            parts.append(coverage_report(tags.answered, tags.unanswered_sentences))
        report = combine_reports(*parts)
        reason = " and ".join(f"there are no {key.replace('_', ' ')}" for key in totals if not totals[key])
        add_notes(report, undefined_notes(report, reason), first=True)
        return report


def _weights(rows: Rows) -> Floats:
    """Return each sentence's weight, which is 0 if it was skipped."""
    weights: Floats = rows.columns[WEIGHTS] if WEIGHTS in rows.columns else np.ones(rows.size)
    return weights if (kept := rows.kept_mask()) is None else np.where(kept, weights, 0)


def _checked_tags(classes: Any, scheme: str | None) -> list[str]:
    """Check the setting `classes`, and return the tags in the order of their numbers."""
    expected = 'the tags in the order of their numbers, such as ["O", "B-PER", "I-PER"], or a dict from 0 up'
    tags = classes
    if isinstance(classes, Mapping):
        by_number = {str(number): tag for number, tag in classes.items()}  # In JSON the numbers are text.
        tags = [by_number.get(str(number)) for number in range(len(classes))]
    if isinstance(tags, str) or not hasattr(tags, "__len__") or not all(isinstance(tag, str) for tag in tags):
        raise settings.setting_error("classes", classes, expected)
    settings.classes(tags)
    for tag in tags:
        if isinstance(fault := parse_tag(tag, scheme), Explanation):
            raise InputError(
                Sentence(Setting("classes"), f" lists {show(tag)}, {fault.problem}.\n", fault.remedy)
            )
    return [*map(str.__str__, tags)]


class EntityEvaluator(Evaluator):
    """Precision, recall and F1 of whole entities, as in named-entity recognition and slot filling.

    An entity is right only if its type, its first token and its last token are all right. Each row is one
    sentence, so a weight, a slice, a time or a unit belongs to a whole sentence.

    >>> evaluator = EntityEvaluator()
    >>> evaluator.update([["B-LOC", "I-LOC", "O", "B-PER"]], [["B-LOC", "O", "O", "B-PER"]])
    >>> report = evaluator.compute()
    >>> report["f1_micro"], report["accuracy"], evaluator.per_class()["PER"]["f1"]
    (0.5, 0.75, 1.0)

    Args:
        scheme: By default, tags are read as conlleval reads them, so an entity may begin with I-. Given a
            scheme, tags that break its rules make no entity, as in seqeval's strict mode.
        classes: The tags in the order of their numbers, or a dict such as a model's `config.id2label`.
            With it, `update` takes tag numbers too.
        missing: "raise" on a null in place of a sentence's list, or "skip" that sentence and count it in
            `skipped`. With "wrong", a sentence with no prediction has all its tags wrong, and the report
            gains `coverage`.
    """

    _engine: Engine[EntityTask]

    def __init__(
        self,
        scheme: Literal["IOB1", "IOB2", "IOE2", "IOBES", "BILOU"] | None = None,
        *,
        classes: Sequence[str] | Mapping[Any, str] | None = None,
        missing: MissingOrWrong = "raise",
    ) -> None:
        name = None if scheme is None else settings.choice("scheme", scheme, *filter(None, SCHEMES))
        tags = None if classes is None else _checked_tags(classes, name)
        super().__init__(EntityTask(name, tags, settings.missing_or_wrong(missing)))

    def update(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Add a batch of sentences, or one sentence. Bad input raises `InputError` and changes nothing.

        Args:
            y_true: A list of true tags for each sentence, or an array of shape (sentences, tokens). A token
                whose true tag is -100 is left out, as if it were not in the sentence.
            y_pred: The predicted tag of each of those tokens.
            sample_weight: A weight of 0 or more for each sentence, or one weight that applies to them all.
        """
        self._engine.update((y_true, y_pred, sample_weight))

    def per_class(self) -> dict[Label, Report]:
        """Return the report of each type of entity, such as "PER". Its `support` counts the true entities."""
        counts: EntityCounts = read_state(self)[EntityCounts]
        return counts.per_class()

    def compute(self) -> Report:
        """Return a report whose main key is `f1_micro`. docs/guides/entities.md defines the keys."""
        return report_of(self)
