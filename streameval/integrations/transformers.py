"""`compute_metrics` for Hugging Face's `Trainer`."""

import math
import sys
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from streameval.core.accumulator import Accumulator
from streameval.errors import InputError
from streameval.evaluators.confusion_matrix import ConfusionMatrix
from streameval.inputs import settings
from streameval.inputs.arrays import to_array
from streameval.inputs.schema import Schema
from streameval.integrations.adapting import Readout, caller
from streameval.integrations.model_outputs import PADDING, OutputProfile

__all__ = ["compute_metrics"]

OutputType = Literal["logit", "probability", "label"]

_TOKENS_TO_JUDGE_A_SHIFT = 2000
_SET_SHIFT = (
    "Pass shift=True to compute_metrics, to score each position against the next label as the model's loss "
    "does. If the labels are shifted already, pass shift=False."
)


def compute_metrics(
    template: Accumulator,
    keys: str | Iterable[str] | None = None,
    shift: bool | None = None,
    output_type: OutputType | None = None,
) -> Any:
    """What `Trainer(compute_metrics=...)` takes, with or without `batch_eval_metrics`.

    The model's outputs go to the template as its settings ask: as logits, as probabilities, or as predicted
    labels. Labels of -100 are left out.

    Args:
        template: Any accumulator. Only its kind and settings are used.
        keys: The report keys to log. The default is all.
        shift: Whether to score each position against the next label. A causal language model needs it set.
        output_type: What the Trainer's predictions are: "logit", "probability" or "label". By default
            integers are labels, and floats are logits, which are refused if they look like probabilities.
    """
    if output_type is not None:
        settings.choice("output_type", output_type, "logit", "probability", "label")
    shift = None if shift is None else settings.flag("shift", shift)
    return _ComputeMetrics(Readout(template, keys), shift, output_type)


@dataclass
class _Evaluation:
    """One pass over an evaluation set. The last three fields count tokens, to find a missing shift."""

    accumulator: Accumulator
    loader: "weakref.ref[Any] | None"
    outputs: OutputProfile = field(default_factory=OutputProfile)
    tokens: int = 0
    match_only_their_label: int = 0
    match_only_the_next_label: int = 0


class _ComputeMetrics:
    """The Trainer gathers every rank's rows, so there is nothing to sync."""

    def __init__(self, readout: Readout, shift: bool | None, output_type: OutputType | None) -> None:
        self._readout, self._shift, self._output_type = readout, shift, output_type
        self._unfinished: _Evaluation | None = None

    def __call__(self, prediction: Any, compute_result: bool = True) -> dict[str, float]:
        evaluation, self._unfinished = self._unfinished, None
        loader = _active_loader()
        # Rows that an interrupted evaluation left came from another loader.
        if evaluation is None or (evaluation.loader and evaluation.loader()) is not loader:
            fresh = self._readout.template.fresh()
            evaluation = _Evaluation(fresh, None if loader is None else weakref.ref(loader))
        loop = caller("evaluation_loop")
        _require_no_repeated_rows(loop.get("dataloader"))
        outputs, labels = prediction[0], prediction[1]
        # With eval_do_concat_batches=False, each is a list of batches.
        are_batches = isinstance(labels, list) and hasattr(labels[0], "shape") and len(outputs) == len(labels)
        for batch in zip(labels, outputs, strict=True) if are_batches else [(labels, outputs)]:
            self._update(evaluation, _only_column(batch[0]), _first(batch[1]), loop.get("self"))
        if not compute_result:
            self._unfinished = evaluation
            return {}
        self._require_logits(evaluation.outputs)
        return self._readout(evaluation.accumulator.compute())

    def _update(self, evaluation: _Evaluation, labels: Any, outputs: Any, trainer: Any) -> None:
        schema = self._readout.schema
        is_one_each = not schema.is_multilabel and "query_id" not in schema.arguments
        if self._shift:
            if labels.ndim < 2:
                raise InputError("Each row has one label, so there is no next one.\nLeave shift=True out.")
            labels, outputs = labels[:, 1:], outputs[:, :-1]
        elif self._shift is None and is_one_each and labels.ndim == 2 and labels.shape == outputs.shape[:2]:
            _require_no_shift(evaluation, labels, outputs, trainer)
        if is_one_each and PADDING not in schema.labels:
            labels = to_array(labels, "labels")
            if (labels == PADDING).any():
                labels, outputs = labels[kept := labels != PADDING], to_array(outputs, "predictions")[kept]
        if outputs.ndim > labels.ndim and outputs.shape[-1] == 1:
            outputs = outputs[..., 0]
        has_classes = is_one_each and outputs.ndim > labels.ndim
        output_type = self._output_type or ("logit" if has_classes or _are_floats(outputs) else "label")
        if self._output_type is None and output_type == "logit":
            evaluation.outputs.update(outputs, has_classes=has_classes)
        evaluation.accumulator.update(
            labels, _as_asked(outputs, output_type, schema, has_classes=has_classes)
        )

    def _require_logits(self, outputs: OutputProfile) -> None:
        schema, keys = self._readout.schema, self._readout.keys
        if not outputs.are_no_logits() or schema.score_type == "raw":
            return
        # The class with the highest score is the same either way.
        of_top_class = bool(schema.columns and keys and ConfusionMatrix().compute().keys() >= set(keys))
        if not (outputs.has_classes and (of_top_class or "y_pred" in schema.arguments)):
            raise InputError(
                "The Trainer's predictions look like probabilities already, and compute_metrics takes logits "
                'by default.\nPass it output_type="probability". For predicted classes pass "label", and if '
                'they really are logits, "logit".'
            )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_unfinished": None}


def _as_asked(outputs: Any, output_type: OutputType, schema: Schema, *, has_classes: bool) -> Any:
    """Return the model's outputs in the form that the template takes."""
    if "y_pred" in schema.arguments:
        if output_type == "label":
            return outputs
        return outputs.argmax(-1) if has_classes else outputs >= (0 if output_type == "logit" else 0.5)
    if schema.score_type in (output_type, "raw", None):
        return outputs
    if output_type == "label":
        raise InputError(
            "The Trainer's predictions are classes, and this template takes scores.\n"
            "Use a ConfusionMatrix, or take the argmax out of preprocess_logits_for_metrics. For multilabel "
            'rows of 0 and 1, pass output_type="probability".'
        )
    values = to_array(outputs, "predictions").astype(np.float64)
    with np.errstate(all="ignore"):  # The template refuses what is not a number.
        if output_type == "probability":
            values[values == PADDING] = 0.5  # Its label is ignored.
            return np.log(values) - (0 if has_classes else np.log1p(-values))
        if not has_classes:
            return 1 / (1 + np.exp(-values))
        odds = np.exp(values - values.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)


def _require_no_shift(evaluation: _Evaluation, labels: Any, outputs: Any, trainer: Any) -> None:
    """Refuse a causal language model, which shows in its class or else in what it predicts."""
    model: Any = getattr(trainer, "model", None)
    if hasattr(model, "can_generate") and model.can_generate() and not model.config.is_encoder_decoder:
        raise InputError(
            f"The model is a causal language model, which predicts the next token.\n{_SET_SHIFT}"
        )
    rows = math.ceil((_TOKENS_TO_JUDGE_A_SHIFT - evaluation.tokens) / max(labels.shape[1], 1))
    if rows <= 0 or outputs.ndim > 3 or (outputs.ndim == 2 and _are_floats(outputs)):
        return
    labels = to_array(labels[:rows], "labels")
    predicted = to_array(outputs[:rows].argmax(-1) if outputs.ndim == 3 else outputs[:rows], "predictions")
    counts = (labels[:, :-1] != PADDING) & (labels[:, 1:] != PADDING)
    # Within a run of one label or one prediction, a shift makes no difference.
    counts &= (labels[:, :-1] != labels[:, 1:]) & (predicted[:, :-1] != predicted[:, 1:])
    evaluation.tokens += labels.size
    evaluation.match_only_their_label += int((counts & (predicted == labels)[:, :-1]).sum())
    evaluation.match_only_the_next_label += int((counts & (predicted[:, :-1] == labels[:, 1:])).sum())
    # A poor tagger can match the next label more often by luck, but not many times as often.
    if evaluation.match_only_the_next_label > 5 * evaluation.match_only_their_label + 30:
        raise InputError(f"The predictions match the next label, and not their own.\n{_SET_SHIFT}")


def _require_no_repeated_rows(loader: Any) -> None:
    """Accelerate fills the last batches of a stream that each rank reads, and cannot drop those rows."""
    shard: Any = getattr(loader, "dataset", None)
    if type(shard).__name__ == "IterableDatasetShard" and shard.num_processes > 1 and not shard.drop_last:
        raise InputError(
            "With dispatch_batches=False, the Trainer repeats rows of an iterable dataset to make the ranks "
            "even, and they would count twice.\nLeave dispatch_batches at its default, or evaluate on a "
            "dataset that has a length and an index."
        )


def _only_column(labels: Any) -> Any:
    if not isinstance(labels, tuple | list | Mapping):
        return labels
    if len(labels) > 1:
        raise InputError(
            "The Trainer gives several columns of labels, and a template scores one.\nMake a compute_metrics "
            "for each head, and call each from your own function with (predictions[i], label_ids[i])."
        )
    return _only_column(next(iter(labels.values() if isinstance(labels, Mapping) else labels)))


def _first(outputs: Any) -> Any:
    """A model gives its logits first, and then such things as its hidden states."""
    return _first(outputs[0]) if isinstance(outputs, tuple | list) else outputs


def _are_floats(outputs: Any) -> bool:
    return "float" in str(outputs.dtype)


def _active_loader() -> Any:
    accelerate = sys.modules.get("accelerate.state")
    return accelerate and accelerate.GradientState().active_dataloader
