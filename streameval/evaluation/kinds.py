"""The built-in kinds of model. Importing this module adds them to the registry."""

from collections.abc import Sequence
from typing import Any

from streameval._types import Label, Missing, ScoreType
from streameval.evaluation import entity_kind  # noqa: F401  This registers --entities.
from streameval.evaluators.binary import BinaryEvaluator
from streameval.evaluators.confusion_matrix import ConfusionMatrix
from streameval.evaluators.distribution import ScoreDistribution
from streameval.evaluators.mean import Mean
from streameval.evaluators.measurement_task import DEFAULT_MAX_BINS
from streameval.evaluators.multiclass import MulticlassEvaluator
from streameval.evaluators.multilabel import MultilabelEvaluator
from streameval.evaluators.ranking import RankingEvaluator
from streameval.evaluators.regression import RegressionEvaluator
from streameval.registry.kinds import ModelKind, register_kinds


def _build_ranking_evaluator(k: Sequence[int] = ()) -> RankingEvaluator:
    return RankingEvaluator(k=[*k, None]) if k else RankingEvaluator()


def _predicted_label_sets(
    classes: Sequence[Label],
    ignore_label: Label | None = None,
    missing: Missing = "raise",
    beta: Sequence[float] = (),
    average_over: Sequence[Label] | None = None,
) -> MultilabelEvaluator:
    """Return an evaluator that takes each predicted label as a score of 1, and any other as 0."""
    return MultilabelEvaluator(
        classes,
        score_type="raw",
        threshold=0.5,
        curves=False,
        ignore_label=ignore_label,
        missing=missing,
        beta=beta,
        average_over=average_over,
    )


def _unlabelled_scores(
    score_type: ScoreType = "probability", adaptive: bool = True, missing: Missing = "raise", **others: Any
) -> ScoreDistribution:
    """Return an accumulator of scores alone. In `drift`, the other settings are for the reference."""
    bins = {"max_bins": others["max_bins"]} if "max_bins" in others else {}
    return ScoreDistribution(score_type=score_type, adaptive=adaptive, missing=missing, **bins)


def _build_regression_evaluator(
    quantile: Sequence[float] = (), max_bins: int = DEFAULT_MAX_BINS, missing: Missing = "raise"
) -> RegressionEvaluator:
    return RegressionEvaluator(quantile, max_bins=max_bins, missing=missing)


def _build_mean(
    lower_is_better: bool = False, max_bins: int = DEFAULT_MAX_BINS, missing: Missing = "raise"
) -> Mean:
    return Mean(not lower_is_better, max_bins=max_bins, missing=missing)


register_kinds(
    ModelKind(
        "regression",
        "Regression evaluation",
        RegressionEvaluator,
        flag_help="The model predicts a number: --label is the target, and --prediction the model's value.",
        build=_build_regression_evaluator,
    ),
    ModelKind(
        "values",
        "Scores for each example",
        Mean,
        matches=lambda options: bool(options.value),
        selected_by="--value",
        build=_build_mean,
    ),
    ModelKind(
        "ranking",
        "Ranking evaluation",
        RankingEvaluator,
        matches=lambda options: options.query is not None,
        selected_by="--query",
        build=_build_ranking_evaluator,
        ignores=("score_type", "exact"),
    ),
    ModelKind(
        "predicted_label_sets",
        "Multilabel evaluation",
        MultilabelEvaluator,
        matches=lambda options: bool(options.prediction and options.multilabel),
        selected_by="--prediction",
        build=_predicted_label_sets,
        ignores=("exact", "micro"),
        has_classes=True,
    ),
    ModelKind(
        "predicted_labels",
        "Evaluation of predicted labels",
        ConfusionMatrix,
        matches=lambda options: bool(options.prediction),
        selected_by="--prediction",
        ignores=("exact",),
        has_classes=True,
    ),
    ModelKind(
        "unlabelled",
        "Evaluation",
        ScoreDistribution,
        matches=lambda options: not options.label,
        build=_unlabelled_scores,
    ),
    ModelKind(
        "multilabel_scores",
        "Multilabel evaluation",
        MultilabelEvaluator,
        matches=lambda options: options.multilabel,
        selected_by="--multilabel",
        ignores=("micro",),
        has_classes=True,
    ),
    ModelKind(
        "multiclass",
        "Multiclass evaluation",
        MulticlassEvaluator,
        matches=lambda options: len(options.score) > 1 or bool(options.classes),
        selected_by="a score for each class",
        has_classes=True,
        has_mistakes=True,
    ),
    ModelKind(
        "binary",
        "Two-class evaluation",
        BinaryEvaluator,
        matches=lambda options: True,
        selected_by="one score for each row",
        has_mistakes=True,
    ),
)
