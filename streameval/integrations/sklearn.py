"""A scorer for scikit-learn's model selection."""

from collections.abc import Iterable, Mapping
from inspect import signature
from typing import Any

import numpy as np

from streameval._text import show_all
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
from streameval.integrations.adapting import Readout, direction, in_class_order, known_direction, worst_value
from streameval.keys import NEGATED, is_thresholded

__all__ = ["scorer"]


def scorer(
    template: Accumulator,
    keys: str | Iterable[str],
    higher_is_better: bool | Mapping[str, bool] | None = None,
) -> Any:
    """What `scoring=` takes: a number for one key, and a dict for a list of keys.

    Greater is always better, so a loss is negated, and has a name such as `neg_log_loss`. The estimator gives
    what the template's settings ask for: `predict`, `predict_proba` or `decision_function`. Keys of predicted
    labels, such as `f1`, come from `predict`, unless the template has a threshold of its own.

    A key of your own needs `higher_is_better`, which may be a dict by key, unless it starts with `neg_`.
    """
    checked_template(template, "scorer", None)
    names = [keys] if isinstance(keys, str) else [*keys]
    if isinstance(higher_is_better, Mapping):
        stated: Mapping[str, bool | None] = higher_is_better
    else:  # In a list, it is for the keys that need it.
        stated = {key: higher_is_better for key in names if len(names) == 1 or known_direction(key) is None}
    Readout(template, names)  # A misspelt key is refused as that, and not for its direction.
    signed = [key if direction(key, stated.get(key)) else _negated(key) for key in names]
    judge = _of_predicted_labels(template)
    known = () if judge is None else judge.compute()
    decided = [key for key in signed if key.removeprefix(NEGATED) in known]
    scored = [key for key in signed if key not in decided]
    readouts = {True: Readout(judge, decided)} if judge is not None and decided else {}
    readouts |= {False: Readout(template, scored)} if scored or not decided else {}
    return _Scorer(template, signed, readouts, is_one=isinstance(keys, str))


def _negated(key: str) -> str:
    return key.removeprefix(NEGATED) if key.startswith(NEGATED) else NEGATED + key


def _of_predicted_labels(template: Accumulator) -> Accumulator | None:
    """An estimator may have a threshold of its own, or break ties in its own way."""
    kind, given = type(template), dict(settings_of(template))
    if kind not in (BinaryEvaluator, MulticlassEvaluator, MultilabelEvaluator):
        return None
    if given.get("threshold") not in (None, settings.threshold(None, given["score_type"])):
        return None
    if kind is MultilabelEvaluator:
        given.update(score_type="raw", threshold=0.5, curves=False)
        return MultilabelEvaluator(**given)
    if kind is BinaryEvaluator and given["pos_label"] is None:
        given |= {"classes": 2, "pos_label": 1}
    return ConfusionMatrix(
        **{name: given[name] for name in signature(ConfusionMatrix).parameters if name in given}
    )


class _Scorer:
    def __init__(
        self, template: Accumulator, keys: list[str], readouts: dict[bool, Readout], is_one: bool
    ) -> None:
        """`readouts` go by whether they judge predicted labels in the template's place."""
        self._template, self._keys, self._readouts, self._is_one = template.fresh(), keys, readouts, is_one

    def __call__(self, estimator: Any, X: Any, y_true: Any, sample_weight: Any = None, **named: Any) -> Any:  # noqa: N803
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        values = dict.fromkeys(self._keys, np.nan)
        for is_judge, readout in self._readouts.items():
            accumulator = readout.template.fresh()
            if is_judge and type(self._template) is BinaryEvaluator:  # Its error says more than the matrix's.
                _column_of(schema_of(self._template).positive, estimator)
            outputs = estimator.predict(X) if is_judge else _outputs(estimator, X, readout.schema)
            accumulator.update(y_true, outputs, **weights, **named)
            values |= readout.values(accumulator.compute())
        for key, own in values.items():
            # As in scikit-learn. A nan in one fold would rank a model last for rightly flagging nothing.
            if own != own and (
                is_thresholded(name := key.removeprefix(NEGATED)) or name.startswith("cohen_kappa")
            ):
                values[key] = worst_value(key)
        return next(iter(values.values())) if self._is_one else values

    def _accept_sample_weight(self) -> bool:
        """A search asks this before it passes on the weights that its `fit` was given."""
        return schema_of(self._template).takes("sample_weight")

    def get_metadata_routing(self) -> Any:
        """With routing on, it asks for the template's other arguments, such as weights and query ids."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=repr(self))
        for name in [*schema_of(self._template).arguments][2:]:
            request.score.add_request(param=name, alias=True)
        return request

    def __repr__(self) -> str:
        return f"scorer({self._template!r}, {self._keys!r})"


def _outputs(estimator: Any, rows: Any, schema: Schema) -> Any:
    has_chances, has_margins = (hasattr(estimator, name) for name in ("predict_proba", "decision_function"))
    if "y_pred" in schema.arguments or not (has_chances or has_margins):
        return estimator.predict(rows)
    if has_margins and (schema.score_type == "raw" or not has_chances):
        if schema.score_type == "probability":
            raise InputError(
                f"{type(estimator).__name__} has no predict_proba.\n"
                'Create the template with score_type="raw", to rank by decision_function.'
            )
        margins = np.asarray(estimator.decision_function(rows))
        if margins.ndim > 1 and _is_pairwise(estimator):
            raise InputError('The estimator scores pairs of classes.\nSet decision_function_shape="ovr".')
        if margins.ndim == 1 and schema.columns:
            margins = np.column_stack([np.zeros(len(margins)), margins])
        if margins.ndim == 1:  # They favour the second class.
            return margins if _column_of(schema.positive, estimator) else -margins
        return (
            margins if schema.is_multilabel else in_class_order(margins, estimator.classes_, schema, -np.inf)
        )
    chances = _chances(estimator, rows, schema)
    if schema.score_type != "logit":
        return chances
    with np.errstate(divide="ignore"):
        return np.log(chances) - (0 if schema.columns and not schema.is_multilabel else np.log1p(-chances))


def _is_pairwise(estimator: Any) -> bool:
    parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
    return any(name.endswith("decision_function_shape") and own == "ovo" for name, own in parameters.items())


def _chances(estimator: Any, rows: Any, schema: Schema) -> Any:
    chances = estimator.predict_proba(rows)
    if isinstance(chances, list):  # A matrix for each label, with one column if it never varied.
        pairs = zip(chances, estimator.classes_, strict=True)
        return np.column_stack([own[:, np.asarray(classes) == 1].sum(axis=1) for own, classes in pairs])
    if schema.is_multilabel:
        return chances
    if schema.columns:
        return in_class_order(np.asarray(chances), estimator.classes_, schema, 0)
    return np.asarray(chances)[:, _column_of(schema.positive, estimator)]


def _column_of(positive: Any, estimator: Any) -> int:
    classes = [*map(as_label, estimator.classes_)]
    if len(classes) != 2 or positive not in classes:
        raise InputError(
            f"The estimator's classes are {show_all(classes)}, but the template takes two, of which "
            f"{positive!r} is positive.\nSet its pos_label, or use a MulticlassEvaluator."
        )
    return classes.index(positive)
