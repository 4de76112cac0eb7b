"""What `drift` reads. Of many classes, drift is measured for each, and the estimate is of them all."""

from dataclasses import replace
from typing import Any

import click
import numpy as np

from streameval.cli.job import Job
from streameval.core.accumulator import Accumulator, settings_of
from streameval.core.user_adapter import schema_of, task_of
from streameval.files.parts import Part
from streameval.inputs.multilabel import IGNORED
from streameval.inputs.rows import MARKS, PREDICTION, SKIPPED, TRUTH
from streameval.views.drift import DriftInputs, Drifts

_MOST_CLASSES = 1000


class Sides:
    """The reference's scores are kept apart from its labels, since the rows that have one may be unusual."""

    def __init__(self, job: Job, reference: list[Part], current: list[Part]) -> None:
        untimed, self._tables = replace(job, time=None, window=None, timezone=None).fitted(reference)
        named = tuple(map(str, untimed.model.named_classes))
        unlabelled = replace(untimed.model, label=(), one_hot=False, classes=named)
        self._jobs, self._parts = (untimed, replace(job, model=unlabelled)), (reference, current)
        self._before = _Side(replace(untimed, model=unlabelled), for_estimate=False)
        self._now = _Side(self._jobs[1], for_estimate=bool(job.model.label))
        self._labelled = _Side(untimed, for_estimate=True) if job.model.label else self._before

    def read(self) -> list[str]:
        """Returns the notes on the files."""
        notes = self._jobs[0].fill(
            [*dict.fromkeys([self._labelled, self._before])], self._parts[0], self._tables
        )
        return [*dict.fromkeys(notes + self._jobs[1].fill([self._now], self._parts[1]))]

    def drifts(self) -> Drifts:
        sides = self._labelled.classes, self._before.classes, self._now.classes
        classes = {label: DriftInputs(*(side[label] for side in sides)) for label in sides[0]}
        if None in classes:
            return Drifts(classes[None])
        model = self._labelled.all_classes, self._now.all_classes
        return Drifts.of_classes(classes, None if model[0] is None else model)


class _Side:
    """An accumulator for each class. That of two classes has the label None.

    For the estimate of many classes, `all_classes` also takes the rows whole.
    """

    def __init__(self, job: Job, *, for_estimate: bool) -> None:
        self.classes: dict[Any, Accumulator]
        self.all_classes: Accumulator | None = None
        if not ((model := job.model).named_classes or model.multilabel or model.one_hot):
            self.classes = {None: job.accumulator()}
            self.schema = schema_of(self.classes[None])
            return
        if len(model.named_classes) > _MOST_CLASSES:
            raise click.UsageError(f"drift takes up to {_MOST_CLASSES:,} classes. Pass one class's column.")
        if isinstance(model.threshold, list):
            raise click.UsageError("drift takes one --threshold for all labels.")
        # Rows without labels get a stand-in, which --ignore-label must not match.
        labelled = model if model.label else replace(model, label=("",), ignore_label=())
        whole = labelled.evaluator()
        if for_estimate:
            self.all_classes = replace(job, model=labelled).accumulator()
        self._reader, self._needs_softmax = task_of(whole).reader, False
        one = replace(model, label=model.label[:1], scores=model.scores[:1], classes=(), one_hot=False)
        one = replace(one, multilabel=False, ignore_label=(str(IGNORED),))
        if model.score_type == "logit" and not model.multilabel:
            one, self._needs_softmax = replace(one, score_type="probability"), True
        template = replace(job, model=replace(one, max_bins=settings_of(whole)["max_bins"])).accumulator()
        self.classes, own = {label: template.fresh() for label in self._reader.known}, schema_of(template)
        self.schema = replace(self._reader.schema, arguments=own.arguments, times=own.times)

    def update(self, **batch: Any) -> None:
        (self.classes[None].update if None in self.classes else self._update_each)(**batch)

    def _update_each(self, y_score: Any, y_true: Any = None, sample_weight: Any = None, **parts: Any) -> None:
        example = np.array(self._reader.schema.example[0])
        stand_in = np.broadcast_to(example, (len(y_score), *example.shape))
        batch = stand_in if y_true is None else y_true, y_score, sample_weight
        rows = self._reader.read(batch)
        if self.all_classes is not None:
            self.all_classes.update(*batch, **parts)
        truth, scores = rows.columns[TRUTH], rows.columns[PREDICTION].astype(float)
        if self._needs_softmax:
            with np.errstate(invalid="ignore"):
                top = scores.max(axis=1, keepdims=True)
                scores = np.exp(np.where(scores == top, 0, scores - top))
                scores /= scores.sum(axis=1, keepdims=True)
        truth = (truth[:, None] == np.arange(len(self.classes)) if truth.ndim == 1 else truth).astype(int)
        marks = rows.columns.get(MARKS, np.zeros(rows.size, int))
        truth[marks > 0] = IGNORED
        truth[marks & SKIPPED > 0], scores[marks & SKIPPED > 0] = 0, np.nan
        for at, own in enumerate(self.classes.values()):
            labels = () if y_true is None else (truth[:, at],)
            own.update(*labels, scores[:, at], sample_weight=sample_weight, **parts)
