"""A `compute_metrics` function for Hugging Face's `Trainer`."""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from streameval._text import pluralize
from streameval.core.accumulator import Accumulator, settings_of
from streameval.core.spec import Spec
from streameval.errors import InputError
from streameval.evaluators.confusion_matrix import ConfusionMatrix
from streameval.inputs import settings
from streameval.inputs.arrays import to_array
from streameval.inputs.labels import PADDING
from streameval.inputs.schema import Schema
from streameval.integrations.call_stack import locals_of_caller
from streameval.integrations.key_selection import KeySelection
from streameval.integrations.model_outputs import ArrayOrTensor, OutputProfile, require_one_output
from streameval.report import Report

if TYPE_CHECKING:
    from torch.nn import Module
    from torch.utils.data import DataLoader
    from transformers import EvalPrediction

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
) -> Callable[..., dict[str, float]]:
    """Return a function for `Trainer(compute_metrics=...)`, which works with or without `batch_eval_metrics`.

    The model's outputs go to the template as its settings ask: as logits, as probabilities, or as predicted
    labels. Labels of -100 are left out, except in a regression. For a `Collection`, the members are paired in
    order with the Trainer's `label_names`, and with the model's first outputs.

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
    selection = KeySelection(template, keys)
    if shift and any(
        schema.is_regression for schema in (selection.schema, *selection.schema.members.values())
    ):
        raise InputError("shift=True is for a language model, and this is a regression.\nLeave it out.")
    if not selection.schema.members:
        return _ComputeMetrics(selection, shift, output_type)
    members = settings_of(Spec.of(template).evaluator)["members"]
    heads = {
        name: _ComputeMetrics(KeySelection(member, None), shift, output_type)
        for name, member in members.items()
    }
    return _ComputeHeads(selection, heads)


@dataclass
class _ShiftDetector:
    """Counts of the first tokens of an evaluation, which show if a model predicts each next label."""

    tokens: int = 0
    matches_of_current_label: int = 0
    matches_of_next_label: int = 0

    def update(self, labels: ArrayOrTensor, outputs: ArrayOrTensor) -> None:
        """Count a batch of sequences, and raise if the predictions so far follow the next label."""
        rows = math.ceil((_TOKENS_TO_JUDGE_A_SHIFT - self.tokens) / max(labels.shape[1], 1))
        if rows <= 0 or outputs.ndim > 3 or (outputs.ndim == 2 and _are_floats(outputs)):
            return
        labels, outputs = to_array(labels[:rows], "labels"), outputs[:rows]
        predicted = to_array(outputs.argmax(-1) if outputs.ndim == 3 else outputs, "predictions")
        current, following = labels[:, :-1], labels[:, 1:]
        is_evidence = (current != PADDING) & (following != PADDING)
        # Within a run of one label or one prediction, a shift makes no difference.
        is_evidence &= (current != following) & (predicted[:, :-1] != predicted[:, 1:])
        self.tokens += labels.size
        self.matches_of_current_label += int((is_evidence & (predicted[:, :-1] == current)).sum())
        self.matches_of_next_label += int((is_evidence & (predicted[:, :-1] == following)).sum())
        # A poor tagger can match the next label more often by luck, but not many times as often.
        if self.matches_of_next_label > 5 * self.matches_of_current_label + 30:
            raise InputError(f"The predictions match the next label, and not their own.\n{_SET_SHIFT}")


@dataclass
class _Evaluation:
    """The state of one pass over an evaluation set."""

    accumulator: Accumulator
    loader: weakref.ref[DataLoader] | None
    output_profile: OutputProfile = field(default_factory=OutputProfile)
    shift_detector: _ShiftDetector = field(default_factory=_ShiftDetector)


class _ComputeMetrics:
    """The function that `compute_metrics` returns. The Trainer gathers all ranks' rows, so it never syncs."""

    def __init__(self, selection: KeySelection, shift: bool | None, output_type: OutputType | None) -> None:
        self._selection, self._shift, self._output_type = selection, shift, output_type
        self._unfinished: _Evaluation | None = None
        require_one_output(selection.schema, "The Trainer")

    def __call__(self, prediction: EvalPrediction, compute_result: bool = True) -> dict[str, float]:
        """Add rows. Under `batch_eval_metrics` they are one batch, and `compute_result` marks the last."""
        evaluation = self._take_evaluation()
        # The Trainer passes its model and its loader only to callbacks, which this function cannot register.
        loop = locals_of_caller("evaluation_loop")
        model = getattr(loop.get("self"), "model", None)
        _require_no_repeated_rows(loop.get("dataloader"))
        outputs, labels = prediction[0], prediction[1]
        # With eval_do_concat_batches=False, each is a list of batches.
        are_batches = isinstance(labels, list) and hasattr(labels[0], "shape") and len(outputs) == len(labels)
        batches = zip(labels, outputs, strict=True) if are_batches else [(labels, outputs)]
        for batch_labels, batch_outputs in batches:
            self._update(evaluation, _only_label_column(batch_labels), _main_output(batch_outputs), model)
        if not compute_result:
            self._unfinished = evaluation
            return {}
        self._require_logits(evaluation.output_profile)
        return self._selection.values_to_log(evaluation.accumulator.compute())

    def _take_evaluation(self) -> _Evaluation:
        """Return the evaluation in progress, or a new one. It is taken away, so that an error discards it."""
        evaluation, self._unfinished = self._unfinished, None
        loader = _active_loader()
        # An evaluation that was interrupted had another loader, and its rows must not count.
        if evaluation is not None and (evaluation.loader and evaluation.loader()) is loader:
            return evaluation
        return _Evaluation(self._selection.template.fresh(), None if loader is None else weakref.ref(loader))

    def _update(
        self, evaluation: _Evaluation, labels: ArrayOrTensor, outputs: ArrayOrTensor, model: Module | None
    ) -> None:
        """Shift one batch if asked, drop its padding, and add it in the form that the template takes."""
        schema = self._selection.schema
        if schema.is_regression:  # Any number is a target, even -100.
            has_spare_axis = outputs.ndim > labels.ndim and outputs.shape[-1] == 1
            evaluation.accumulator.update(labels, outputs[..., 0] if has_spare_axis else outputs)
            return
        is_single_label = not schema.is_multilabel and "query_id" not in schema.arguments
        may_need_shift = self._shift is None and is_single_label
        if self._shift:
            if labels.ndim < 2:
                raise InputError("Each row has one label, so there is no next one.\nLeave shift=True out.")
            labels, outputs = labels[:, 1:], outputs[:, :-1]
        elif may_need_shift and labels.ndim == 2 and labels.shape == outputs.shape[:2]:  # Rows are sequences.
            _refuse_causal_model(model)
            evaluation.shift_detector.update(labels, outputs)
        if is_single_label and PADDING not in schema.labels:
            labels = to_array(labels, "labels")
            if (labels == PADDING).any():
                is_real = labels != PADDING
                labels, outputs = labels[is_real], to_array(outputs, "predictions")[is_real]
        if outputs.ndim > labels.ndim and outputs.shape[-1] == 1:
            outputs = outputs[..., 0]
        has_class_axis = is_single_label and outputs.ndim > labels.ndim
        output_type = self._output_type or ("logit" if has_class_axis or _are_floats(outputs) else "label")
        if self._output_type is None and output_type == "logit":
            evaluation.output_profile.update(outputs, has_class_axis=has_class_axis)
        outputs = _convert_for_template(outputs, output_type, schema, has_class_axis=has_class_axis)
        evaluation.accumulator.update(labels, outputs)

    def _require_logits(self, profile: OutputProfile) -> None:
        """Refuse outputs that were read as logits but look like probabilities, if that changes any key."""
        schema, keys = self._selection.schema, self._selection.keys
        if not profile.looks_like_probabilities() or schema.score_type == "raw":
            return
        # The class with the highest score is the same either way.
        needs_only_top_class = "y_pred" in schema.arguments or bool(
            schema.columns and keys and ConfusionMatrix().compute().keys() >= set(keys)
        )
        if not (profile.has_class_axis and needs_only_top_class):
            raise InputError(
                "The Trainer's predictions look like probabilities already, and compute_metrics takes logits "
                'by default.\nPass it output_type="probability". For predicted classes pass "label", and if '
                'they really are logits, "logit".'
            )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_unfinished": None}  # Its weak reference to the loader cannot be pickled.


@dataclass
class _ComputeHeads:
    """The function that `compute_metrics` returns for a `Collection`.

    Each head has a function of its own, since each may leave out other rows as padding.
    """

    selection: KeySelection
    heads: Mapping[str, _ComputeMetrics]

    def __call__(self, prediction: EvalPrediction, compute_result: bool = True) -> dict[str, float]:
        outputs, labels = _by_head(prediction[0]), _by_head(prediction[1])
        if not len(outputs) >= len(labels) == len(self.heads):
            raise InputError(
                f"The Collection has {pluralize(len(self.heads), 'member')}, but the Trainer gives "
                f"{pluralize(len(labels), 'column')} of labels and {pluralize(len(outputs), 'output')}.\n"
                "List one column for each member in label_names, and return their logits in the same order."
            )
        values = Report()
        for (name, head), *pair in zip(self.heads.items(), outputs, labels, strict=False):
            values.update({f"{name}/{key}": value for key, value in head(pair, compute_result).items()})
        return self.selection.values(values) if compute_result else {}


def _by_head(values: Any) -> list[Any]:
    """Return the Trainer's labels or outputs as a list with an entry for each head."""
    if isinstance(values, Mapping):
        return list(values.values())
    if isinstance(values, list) and not hasattr(values[0], "shape"):  # With eval_do_concat_batches=False.
        return [*map(list, zip(*map(_by_head, values), strict=True))]
    return list(values) if isinstance(values, tuple | list) else [values]


def _convert_for_template(
    outputs: ArrayOrTensor, output_type: OutputType, schema: Schema, *, has_class_axis: bool
) -> ArrayOrTensor:
    """Return the model's outputs as the predicted labels, probabilities or logits that the template takes."""
    if "y_pred" in schema.arguments:
        if output_type == "label":
            return outputs
        threshold = 0 if output_type == "logit" else 0.5
        return outputs.argmax(-1) if has_class_axis else outputs >= threshold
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
            values[values == PADDING] = 0.5  # Any probability will do, since the row's label is ignored.
            return np.log(values) if has_class_axis else np.log(values) - np.log1p(-values)
        if not has_class_axis:
            return 1 / (1 + np.exp(-values))
        odds = np.exp(values - values.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)


def _refuse_causal_model(model: Module | None) -> None:
    """Raise if the model is a causal language model, for which the user must set `shift`."""
    if model is None or not hasattr(model, "can_generate"):
        return
    if model.can_generate() and not model.config.is_encoder_decoder:
        problem = "The model is a causal language model, which predicts the next token."
        raise InputError(f"{problem}\n{_SET_SHIFT}")


def _require_no_repeated_rows(loader: DataLoader | None) -> None:
    """Refuse a stream that each rank reads for itself, since Accelerate cannot drop the padding it adds."""
    shard = getattr(loader, "dataset", None)
    if shard is None or type(shard).__name__ != "IterableDatasetShard":
        return
    if shard.num_processes > 1 and not shard.drop_last:
        raise InputError(
            "With dispatch_batches=False, the Trainer repeats rows of an iterable dataset to make the ranks "
            "even, and they would count twice.\nLeave dispatch_batches at its default, or evaluate on a "
            "dataset that has a length and an index."
        )


def _only_label_column(labels: Any) -> ArrayOrTensor:
    """Return the one array of labels, which the Trainer may have wrapped in tuples, lists or dicts."""
    if not isinstance(labels, tuple | list | Mapping):
        return labels
    if len(labels) > 1:
        raise InputError(
            "The Trainer gives several columns of labels, and this template scores one.\nPass a Collection "
            "with a member for each head, in the order of label_names."
        )
    return _only_label_column(next(iter(labels.values() if isinstance(labels, Mapping) else labels)))


def _main_output(outputs: Any) -> ArrayOrTensor:
    """Return a model's first output. Its logits come first, and then such things as its hidden states."""
    return _main_output(outputs[0]) if isinstance(outputs, tuple | list) else outputs


def _are_floats(outputs: ArrayOrTensor) -> bool:
    return "float" in str(outputs.dtype)


def _active_loader() -> DataLoader | None:
    """Return the loader that Accelerate is iterating over now, if there is one."""
    accelerate = sys.modules.get("accelerate.state")
    return None if accelerate is None else accelerate.GradientState().active_dataloader
