"""`compute_metrics` for Hugging Face's `Trainer`."""

import sys
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from streameval.core.accumulator import Accumulator
from streameval.errors import InputError
from streameval.inputs import settings
from streameval.inputs.arrays import to_array
from streameval.inputs.schema import Schema
from streameval.integrations.adapting import Readout

__all__ = ["compute_metrics"]

_PADDING = -100
_TOO_MANY_FOR_CHANCE = 8


def compute_metrics(
    template: Accumulator, keys: str | Iterable[str] | None = None, shift: bool = False
) -> Any:
    """What `Trainer(compute_metrics=...)` takes, with or without `batch_eval_metrics`.

    The model's logits go to the template as its settings ask: as they are, as probabilities, or as predicted
    labels. Labels of -100 are left out. A key that is undefined gets the value of a model with no skill.

    Args:
        template: Any accumulator. Only its kind and settings are used.
        keys: The report keys to log. The default is all.
        shift: Score each position against the next label, as a causal language model's loss does.
    """
    return _ComputeMetrics(Readout(template, keys), settings.flag("shift", shift))


class _ComputeMetrics:
    """The Trainer gathers every rank's rows and drops the padded ones, so there is nothing to sync."""

    def __init__(self, readout: Readout, shift: bool) -> None:
        self._readout, self._shift = readout, shift
        self._unfinished: tuple[Any, Accumulator] | None = None

    def __call__(self, prediction: Any, compute_result: bool = True) -> dict[str, float]:
        # Rows that an interrupted evaluation left came from another loader.
        loader, (earlier, accumulator) = _active_loader(), self._unfinished or (None, None)
        self._unfinished = None
        if accumulator is None or (earlier and earlier()) is not loader:
            accumulator = self._readout.template.fresh()
        outputs, labels = prediction[0], prediction[1]
        # With eval_do_concat_batches=False, each is a list of batches.
        are_batches = isinstance(labels, list) and hasattr(labels[0], "shape") and len(outputs) == len(labels)
        for batch in zip(labels, outputs, strict=True) if are_batches else [(labels, outputs)]:
            accumulator.update(*self._arguments(*map(_first, batch)))
        if compute_result:
            return self._readout(accumulator.compute())
        self._unfinished = loader and weakref.ref(loader), accumulator
        return {}

    def _arguments(self, labels: Any, outputs: Any) -> tuple[Any, Any]:
        schema = self._readout.schema
        if self._shift:
            if labels.ndim < 2:
                raise InputError("Each row has one label, so there is no next one.\nLeave shift=True out.")
            labels, outputs = labels[:, 1:], outputs[:, :-1]
        is_one_each = not schema.is_multilabel and "query_id" not in schema.arguments
        if is_one_each and _PADDING not in schema.labels:
            labels = to_array(labels, "labels")
            if (labels == _PADDING).any():
                labels, outputs = labels[kept := labels != _PADDING], to_array(outputs, "logits")[kept]
        if outputs.ndim > labels.ndim and outputs.shape[-1] == 1:
            outputs = outputs[..., 0]
        return labels, _as_asked(outputs, schema, has_classes=is_one_each and outputs.ndim > labels.ndim)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_unfinished": None}


def _as_asked(logits: Any, schema: Schema, *, has_classes: bool) -> Any:
    if "y_pred" in schema.arguments:
        is_float = "float" in str(logits.dtype)
        return logits.argmax(-1) if has_classes else logits >= 0 if is_float else logits
    if schema.score_type != "probability":
        return logits
    logits = to_array(logits, "logits").astype(np.float64)
    with np.errstate(all="ignore"):  # The template refuses what is not finite.
        if not has_classes:
            return 1 / (1 + np.exp(-logits))
        sums = logits.sum(axis=-1)
        if sums.size >= _TOO_MANY_FOR_CHANCE and logits.min() >= 0 and np.allclose(sums, 1, atol=0.01):
            raise InputError(
                "The Trainer's predictions are probabilities already, and compute_metrics takes logits.\n"
                "Take the softmax out of preprocess_logits_for_metrics."
            )
        chances = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return chances / chances.sum(axis=-1, keepdims=True)


def _first(outputs: Any) -> Any:
    """A model gives its logits first, and then such things as its hidden states."""
    return _first(outputs[0]) if isinstance(outputs, tuple | list) else outputs


def _active_loader() -> Any:
    accelerate = sys.modules.get("accelerate.state")
    return accelerate and accelerate.GradientState().active_dataloader
