"""What the options say of the model: its columns, its classes, and so its evaluator."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import click
from click.core import ParameterSource

from streameval._text import show, show_all
from streameval._types import Label, Missing, ScoreType
from streameval.core.accumulator import Accumulator
from streameval.evaluators.binary import BinaryEvaluator
from streameval.evaluators.confusion_matrix import ConfusionMatrix
from streameval.evaluators.distribution import ScoreDistribution
from streameval.evaluators.multiclass import MulticlassEvaluator
from streameval.evaluators.multilabel import MultilabelEvaluator
from streameval.evaluators.ranking import RankingEvaluator
from streameval.files.cells import bare
from streameval.files.labels import label as parse_label
from streameval.inputs.labels import as_label
from streameval.inputs.names import spellings, stems

_OF_TWO_CLASSES = "at_fpr", "at_top", "max_memory"
_OF_CURVES = "adaptive", "max_bins", "top_k", *_OF_TWO_CLASSES


@dataclass(frozen=True)
class Model:
    label: tuple[str, ...]  # Without it, the scores are summarized alone.
    scores: tuple[str, ...]
    pos_label: str | None
    ignore_label: tuple[str, ...]
    score_type: ScoreType
    threshold: Any  # For several labels, it may be a list.
    beta: tuple[float, ...]
    at_fpr: tuple[float, ...]
    at_top: tuple[float, ...]
    adaptive: bool
    max_bins: int | None
    skip_missing: bool
    prediction: tuple[str, ...] = ()
    confidence: tuple[str, ...] = ()  # For each model, the column of the confidence in its prediction.
    confidence_in: Mapping[str, str] = field(default_factory=dict)  # Those pairs, once they are its scores.
    query: str | None = None
    cutoffs: tuple[int, ...] = ()
    classes: tuple[str, ...] = ()
    multilabel: bool = False
    label_separator: str | None = None
    one_hot: bool = False
    top_k: tuple[int, ...] = ()
    average_over: tuple[str, ...] = ()
    micro: bool = False
    ordinal: bool = False
    exact: bool = False
    max_memory: str | None = None
    models: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # Each one's columns.

    def checked(self) -> "Model":
        """Before any file is opened."""
        if self.confidence:
            return self._with_confidence_as_scores().checked()
        model = replace(self, multilabel=self.multilabel or self.label_separator is not None)
        if len(self.classes) == 1 and self.classes[0].isdecimal():
            model = replace(model, classes=tuple(map(str, range(min(int(self.classes[0]), 2**22 + 1)))))
        elif len(self.classes) == 1 and not model.multilabel:
            raise click.BadParameter(
                "part two or more with spaces, or give their number.", param_hint="--classes"
            )
        if bool(self.scores) == bool(self.prediction):
            raise click.UsageError("Pass either --score or --prediction.")
        if model.multilabel:
            _refuse_options(
                "--multilabel", "one_hot", "pos_label", "query", "top_k", "ordinal", *_OF_TWO_CLASSES
            )
        else:
            labels = self.label if self.one_hot else only_one("--label", self.label)
            model = replace(model, label=labels, prediction=only_one("--prediction", self.prediction))
        if any(
            {*model.label} & {*columns}
            for columns in (self.outputs, self.confidence_in.values(), *self.models.values())
        ):
            raise click.UsageError("--label and a model's output name the same column.")
        if self.query is None and self.cutoffs:
            raise click.UsageError("-k needs --query. For top-k accuracy, use --top-k.")
        if self.max_memory is not None and not self.exact:
            raise click.UsageError("--max-memory needs --exact. Without that, memory is fixed already.")
        if self.pos_label is not None and parse_label(bare(self.pos_label)) is None:
            raise click.BadParameter(f"{self.pos_label!r} marks a missing value.", param_hint="--pos-label")
        lists = {"--classes": model.classes, "--label": model.label, "--score": self.scores}
        lists["--prediction"] = model.prediction
        counts = [(flag, len(own)) for flag, own in lists.items() if len(own) > 1]
        for flag, count in (own for own in counts if own[1] != counts[0][1]):
            raise click.UsageError(
                f"{counts[0][0]} names {counts[0][1]}, and {flag} {count}. Give one for each class."
            )
        return model

    def _with_confidence_as_scores(self) -> "Model":
        """Return the two-class model whose scores are read from the confidences."""
        _refuse_options("--confidence", "classes", "multilabel", "label_separator", "one_hot", "query")
        if self.scores or not self.prediction:
            raise click.UsageError("--confidence goes with --prediction, in place of --score.")
        predictions = [columns[0] for columns in self.models.values()] or only_one(
            "--prediction", self.prediction
        )
        if not len(predictions) == len(self.confidence) == len({*self.confidence}):
            raise click.UsageError(
                "Name one --confidence column for each --prediction column, in their order."
            )
        return replace(
            self,
            scores=self.confidence[:1],
            prediction=(),
            confidence=(),
            confidence_in=dict(zip(self.confidence, predictions, strict=True)),
            models={name: (column,) for name, column in zip(self.models, self.confidence, strict=False)},
        )

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.scores or self.prediction

    @property
    def named_classes(self) -> list[Label]:
        """Those that the options show, in order. None if the rows must."""
        if self.classes:
            return [*map(class_of, self.classes)]
        if len(self.label) > 1:
            return [*map(class_of, self.label if self.multilabel else stems(self.label))]
        if len(self.outputs) > 1:
            is_whole = not (self.models or self.multilabel or self.one_hot)
            return [*map(class_of, self.outputs if is_whole else stems(self.outputs))]
        return []

    def aliases(self) -> dict[str, Label]:
        """The label `cat` also names the class of the column `p_cat`. All ignored labels are read as one."""
        found: dict[str, Label] = {}
        if len(self.outputs) > 1 and len(self.label) < 2 and not self.classes:
            for names in reversed(spellings(self.outputs)):
                found |= dict(zip(names, self.named_classes, strict=True))
        if not self.ignore_label:
            return found
        ignored = [found.get(bare(text), class_of(text)) for text in self.ignore_label]
        classes = {*ignored} & ({0, 1} if self.multilabel else {*self.named_classes})
        if len(classes) > 1:
            raise click.BadParameter("only one of the classes can be ignored.", param_hint="--ignore-label")
        if self.pos_label is not None and class_of(self.pos_label) in ignored:
            raise click.BadParameter(
                f"{show(self.pos_label)} is the positive label.", param_hint="--ignore-label"
            )
        return found | dict.fromkeys(map(bare, self.ignore_label), next(iter(classes), ignored[0]))

    def evaluator(self) -> Accumulator:
        missing: Missing = "skip" if self.skip_missing else "raise"
        positive = None if self.pos_label is None else class_of(self.pos_label)
        ignored = self.aliases()[bare(self.ignore_label[0])] if self.ignore_label else None
        if self.query is not None:
            others = "pos_label", "threshold", "skip_missing", "ignore_label", "classes", "one_hot"
            _refuse_options(
                "--query", "prediction", "beta", "average_over", "ordinal", "micro", *others, *_OF_CURVES
            )
            if len(self.scores) > 1:
                raise click.UsageError("--query takes one --score column.")
            return RankingEvaluator(k=[*self.cutoffs, None]) if self.cutoffs else RankingEvaluator()
        classes = self.named_classes
        if not classes and (self.multilabel or self.one_hot):
            flag = (
                "--label-separator"
                if self.label_separator
                else "--multilabel"
                if self.multilabel
                else "--one-hot"
            )
            raise click.UsageError(f"{flag} needs a column for each class, or their names in --classes.")
        shared: dict[str, Any] = {"missing": missing, "ignore_label": ignored, "beta": self.beta}
        averaged: Any = [self.aliases().get(bare(own), class_of(own)) for own in self.average_over] or None
        if self.prediction:
            _refuse_options("--prediction", "score_type", "threshold", *_OF_CURVES)
            if self.multilabel:
                return MultilabelEvaluator(
                    classes, score_type="raw", threshold=0.5, curves=False, average_over=averaged, **shared
                )
            return ConfusionMatrix(
                classes or None,
                pos_label=positive,
                average_over=averaged,
                ordinal=self.ordinal,
                micro=self.micro,
                **shared,
            )
        if self.exact:
            _refuse_options("--exact", "adaptive", "max_bins")
        binning = {"score_type": self.score_type, "adaptive": self.adaptive}
        binning |= {} if self.max_bins is None else {"max_bins": self.max_bins}  # type: ignore[dict-item]
        if not self.label:
            return ScoreDistribution(missing=missing, **binning)  # type: ignore[arg-type]
        shared |= binning | {"exact": self.exact}
        if self.multilabel:
            return MultilabelEvaluator(classes, threshold=self.threshold, average_over=averaged, **shared)
        if len(self.scores) > 1 or self.classes:
            _refuse_options("a score for each class", "pos_label", "threshold", *_OF_TWO_CLASSES)
            more: dict[str, Any] = {"average_over": averaged, "ordinal": self.ordinal, "micro": self.micro}
            return MulticlassEvaluator(classes, top_k=self.top_k, **more, **shared)
        _refuse_options("one score for each row", "average_over", "ordinal", "micro")
        if self.top_k:
            raise click.UsageError(
                "--top-k needs a score for each class, in several --score columns or a vector."
            )
        budgets: dict[str, Any] = {
            "at_fpr": self.at_fpr,
            "at_top": self.at_top,
            "max_memory": self.max_memory,
        }
        return BinaryEvaluator(threshold=self.threshold, pos_label=positive, **budgets, **shared)


def only_one(flag: str, columns: tuple[str, ...]) -> tuple[str, ...]:
    """Refuse several columns where a model has one, since all but one would be ignored."""
    if len({*columns}) > 1:
        otherwise = (
            "If they make one label, pass --one-hot."
            if flag == "--label"
            else "For a column per model, use streameval compare."
        )
        raise click.UsageError(
            f"{flag} names {show_all(columns)}, and takes one column. For a column per label, pass "
            f"--multilabel. {otherwise}"
        )
    return columns[-1:]


def class_of(name: str) -> Any:
    known = as_label(parse_label(bare(name)))
    return bare(name) if known is None else known


def _refuse_options(beside: str, *names: str) -> None:
    """An option that would be ignored is an error."""
    for name in names:
        if ParameterSource.COMMANDLINE in map(
            click.get_current_context().get_parameter_source, (name, f"{name}s")
        ):
            raise click.UsageError(f"--{name.replace('_', '-')} does not apply with {beside}.")
