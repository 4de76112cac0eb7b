"""A scorer for scikit-learn's model selection."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from inspect import signature
from typing import TYPE_CHECKING, Any

import numpy as np

from streameval._text import show_all
from streameval._types import Array, Label
from streameval.core.accumulator import Accumulator, settings_of
from streameval.core.user_adapter import schema_of
from streameval.core.wrapping import checked_template
from streameval.errors import InputError
from streameval.evaluators.binary import BinaryEvaluator
from streameval.evaluators.confusion_matrix import ConfusionMatrix
from streameval.evaluators.multiclass import MulticlassEvaluator
from streameval.evaluators.multilabel import MultilabelEvaluator
from streameval.inputs import settings
from streameval.inputs.labels import as_label
from streameval.inputs.schema import Schema
from streameval.integrations.key_selection import (
    KeySelection,
    is_nan,
    known_direction,
    no_skill_value,
    should_maximize,
)
from streameval.integrations.model_outputs import in_class_order, require_one_output
from streameval.registry.metrics import NEGATED, describe

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator
    from sklearn.utils.metadata_routing import MetadataRequest

__all__ = ["scorer"]


def scorer(
    template: Accumulator,
    keys: str | Iterable[str],
    higher_is_better: bool | Mapping[str, bool] | None = None,
) -> Callable[..., float | dict[str, float]]:
    """Return a scorer for `scoring=`, which gives a number for one key, and a dict for a list of keys.

    Greater is always better, so a loss is negated, and has a name such as `neg_log_loss`. The estimator gives
    what the template's settings ask for: `predict`, `predict_proba` or `decision_function`. Keys of predicted
    labels, such as `f1`, come from `predict`, unless the template has a threshold of its own.

    A key of your own needs `higher_is_better`, which may be a dict by key, unless it starts with `neg_`.
    """
    require_one_output(schema_of(checked_template(template, "scorer", None)), "A scorer")
    names = [keys] if isinstance(keys, str) else list(keys)
    if isinstance(higher_is_better, Mapping):
        stated: Mapping[str, bool | None] = higher_is_better
    else:  # Among several keys, one flag applies only to those whose direction is unknown.
        stated = {key: higher_is_better for key in names if len(names) == 1 or known_direction(key) is None}
    KeySelection(template, names)  # Refuse a misspelt key as misspelt, and not for its unknown direction.
    maximized = [key if should_maximize(key, stated.get(key)) else _negate(key) for key in names]
    return _Scorer(template, maximized, returns_number=isinstance(keys, str))


def _negate(key: str) -> str:
    return key.removeprefix(NEGATED) if key.startswith(NEGATED) else NEGATED + key


class _Scorer:
    """A scikit-learn scorer for some keys of a template, all of which are better when higher.

    An estimator may have its own threshold, or break ties in its own way. So the keys that depend only on
    predicted labels are computed from its `predict`, by a second accumulator, and the rest from its scores.
    """

    def __init__(self, template: Accumulator, keys: list[str], *, returns_number: bool) -> None:
        self._template, self._keys, self._returns_number = template.fresh(), keys, returns_number
        label_template = _template_for_predicted_labels(template)
        label_report = () if label_template is None else label_template.compute()
        label_keys = [key for key in keys if key.removeprefix(NEGATED) in label_report]
        score_keys = [key for key in keys if key not in label_keys]
        self._from_labels = None
        if label_template is not None and label_keys:
            self._from_labels = KeySelection(label_template, label_keys)
        self._from_scores = KeySelection(template, score_keys) if score_keys else None

    def __call__(
        self,
        estimator: BaseEstimator,
        X: Any,  # noqa: N803
        y_true: Any,
        sample_weight: Any = None,
        **named: Any,
    ) -> float | dict[str, float]:
        if sample_weight is not None:
            named["sample_weight"] = sample_weight

        def evaluate(selection: KeySelection, outputs: object) -> dict[str, float]:
            accumulator = selection.template.fresh()
            accumulator.update(y_true, outputs, **named)
            return selection.values(accumulator.compute())

        values = dict.fromkeys(self._keys, np.nan)  # This fixes the order of the keys.
        if self._from_labels is not None:
            if type(self._template) is BinaryEvaluator:
                # Check the classes here, since this error says more than the confusion matrix's.
                _positive_column(estimator, schema_of(self._template).positive_label)
            values |= evaluate(self._from_labels, estimator.predict(X))
        if self._from_scores is not None:
            values |= evaluate(self._from_scores, _model_outputs(estimator, X, self._from_scores.schema))
        for key, value in values.items():
            # One fold's nan would rank a model last for rightly flagging nothing. scikit-learn does this too.
            name = key.removeprefix(NEGATED)
            if is_nan(value) and (describe(name).needs_full_cells or name.startswith("cohen_kappa")):
                values[key] = no_skill_value(key)
        return values[self._keys[0]] if self._returns_number else values

    def _accept_sample_weight(self) -> bool:
        """Tell a search whether to pass on the weights that its `fit` was given."""
        return schema_of(self._template).takes("sample_weight")

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask metadata routing for the template's other arguments, such as weights and query ids."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=repr(self))
        for name in list(schema_of(self._template).arguments)[2:]:  # The first two are labels and scores.
            request.score.add_request(param=name, alias=True)
        return request

    def __repr__(self) -> str:
        return f"scorer({self._template!r}, {self._keys!r})"


def _template_for_predicted_labels(template: Accumulator) -> Accumulator | None:
    """Return an accumulator with the template's settings that takes the output of `predict`.

    Return None if the template is not a plain classification evaluator, or has a threshold that the user set.
    """
    kind, options = type(template), dict(settings_of(template))
    if kind not in (BinaryEvaluator, MulticlassEvaluator, MultilabelEvaluator):
        return None
    default_threshold = settings.threshold(None, options["score_type"])
    if options.get("threshold") not in (None, default_threshold):
        return None
    if kind is MultilabelEvaluator:  # Predictions of 0 and 1 serve as its scores.
        options.update(score_type="raw", threshold=0.5, curves=False)
        return MultilabelEvaluator(**options)
    if kind is BinaryEvaluator and options["pos_label"] is None:
        options.update(classes=2, pos_label=1)
    shared_names = [name for name in signature(ConfusionMatrix).parameters if name in options]
    return ConfusionMatrix(**{name: options[name] for name in shared_names})


def _model_outputs(estimator: BaseEstimator, features: Any, schema: Schema) -> object:
    """Return the estimator's predicted labels, margins, probabilities or logits, as the template asks."""
    has_probabilities = hasattr(estimator, "predict_proba")
    has_margins = hasattr(estimator, "decision_function")
    if "y_pred" in schema.arguments or not (has_probabilities or has_margins):
        return estimator.predict(features)
    if has_margins and (schema.score_type == "raw" or not has_probabilities):
        return _margins(estimator, features, schema)
    probabilities = _probabilities(estimator, features, schema)
    if schema.score_type != "logit":
        return probabilities
    with np.errstate(divide="ignore"):
        if schema.columns and not schema.is_multilabel:  # The softmax of these gives the probabilities back.
            return np.log(probabilities)
        return np.log(probabilities) - np.log1p(-probabilities)


def _margins(estimator: BaseEstimator, features: Any, schema: Schema) -> Array:
    """Return the output of `decision_function`, arranged for the template's classes."""
    if schema.score_type == "probability":
        raise InputError(
            f"{type(estimator).__name__} has no predict_proba.\n"
            'Create the template with score_type="raw", to rank by decision_function.'
        )
    margins = np.asarray(estimator.decision_function(features))
    if margins.ndim > 1 and _scores_pairs_of_classes(estimator):
        raise InputError('The estimator scores pairs of classes.\nSet decision_function_shape="ovr".')
    if margins.ndim == 1:  # Of two classes, the estimator scores only the second.
        if not schema.columns:
            return margins if _positive_column(estimator, schema.positive_label) == 1 else -margins
        margins = np.column_stack([np.zeros(len(margins)), margins])
    if schema.is_multilabel:
        return margins
    return in_class_order(margins, estimator.classes_, schema, fill=-np.inf)


def _scores_pairs_of_classes(estimator: BaseEstimator) -> bool:
    """Return whether the estimator, or one that is nested in it, gives one-against-one margins."""
    parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
    shapes = [value for name, value in parameters.items() if name.endswith("decision_function_shape")]
    return "ovo" in shapes


def _probabilities(estimator: BaseEstimator, features: Any, schema: Schema) -> Array:
    """Return the output of `predict_proba`, arranged for the template's classes."""
    probabilities: Array | list[Array] = estimator.predict_proba(features)
    if isinstance(probabilities, list):  # Each label has a matrix, with one column if the label never varied.
        by_label = zip(probabilities, estimator.classes_, strict=True)
        positives = [matrix[:, np.asarray(classes) == 1].sum(axis=1) for matrix, classes in by_label]
        return np.column_stack(positives)
    if schema.is_multilabel:
        return probabilities
    if schema.columns:
        return in_class_order(np.asarray(probabilities), estimator.classes_, schema, fill=0)
    return np.asarray(probabilities)[:, _positive_column(estimator, schema.positive_label)]


def _positive_column(estimator: BaseEstimator, positive: Label) -> int:
    """Return the position of the positive class among the estimator's classes, which must be two."""
    classes = [as_label(name) for name in estimator.classes_]
    if len(classes) != 2 or positive not in classes:
        raise InputError(
            f"The estimator's classes are {show_all(classes)}, but the template takes two, of which "
            f"{positive!r} is positive.\nSet its pos_label, or use a MulticlassEvaluator."
        )
    return classes.index(positive)
