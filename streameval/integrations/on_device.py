"""`OnDevice`, a wrapper that queues batches of tensors on their device, and moves many to the host at once.

This module imports torch only when it is given a tensor, so that a saved `OnDevice` opens without torch.
"""

from __future__ import annotations

import copy
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np

from streameval._types import Array
from streameval.core.accumulator import Accumulator
from streameval.core.atomic import Assignment, assign_atomically
from streameval.core.engine import Draft, Engine
from streameval.core.evaluator import Evaluator, read_state
from streameval.core.user_adapter import task_of
from streameval.core.wrapping import checked_template, group_accumulator
from streameval.errors import InputError, fault_of
from streameval.inputs import times
from streameval.inputs.arrays import SCALAR_TYPES, is_tensor, require_local, to_array
from streameval.inputs.wide_scores import ReducedScores

if TYPE_CHECKING:
    from torch import Tensor

# The queue is flushed at either limit. PyTorch rounds each small tensor's memory up, so their number matters.
_MAX_QUEUED_BYTES = 64 << 20
_MAX_QUEUED_BATCHES = 4096
_MAX_REMEMBERED_SHAPES = 1024
_MAX_ERRORS_SHOWN = 3

_Arguments: TypeAlias = dict[str | int, Any]  # The arguments of one `update`, by name or by position.


class _QueuedBatch(NamedTuple):
    """A batch on the device. It is the head of a linked list of all the batches since the last flush."""

    previous: _QueuedBatch | None
    arguments: _Arguments
    tensors: list[Tensor]  # All the tensors in `arguments`.
    total_batches: int  # These two totals include the previous batches.
    total_bytes: int


class OnDevice(Evaluator):
    """A wrapper that gives its template an `update` that does not make the host wait for the device.

    It checks shapes at once, and keeps a detached copy of the batch where it is. The copies go to the host
    in one transfer: on any read, and in the `update` that follows 64 MB or 4,096 batches. Rows with a score
    for each of many classes are first reduced to a few numbers, if the template keeps no curves.

    A bad value is refused late. The call that makes the transfer drops that batch whole, counts the others,
    and raises `InputError` with the batch's number. The template's other methods work here too.
    """

    _internal_attributes = ("_settings", "_host_engine", "_queue", "_flushed_batches", "_checked_shapes")
    _queue: _QueuedBatch | None = None
    _flushed_batches = 0  # The number of batches before the queued ones, by which an error numbers a batch.
    _checked_shapes: frozenset[tuple[object, ...]] = frozenset()

    def __init__(self, template: Accumulator) -> None:
        template = checked_template(template, "OnDevice", None)
        Accumulator.__init__(self, template=template)
        task = task_of(template)
        self._engine = Engine(task, task.empty)

    @property
    def _engine(self) -> Engine[Any]:
        """The engine, with every queued batch in it. Whatever reads, merges or saves comes through here."""
        if self._queue is not None:
            self._flush()
        return self._host_engine

    @_engine.setter
    def _engine(self, engine: Engine[Any]) -> None:
        self._host_engine = engine

    def update(self, *batch: Any, **named: Any) -> None:
        """Queue a batch, given as for the template's `update`. A batch with no tensor is checked at once."""
        if self._host_engine.task.schema.times is not None and named.get("time") is None:
            named["time"] = times.now()  # The default time is that of this call, and not of the flush.
        arguments: _Arguments = dict(enumerate(batch))
        arguments.update(named.items())
        given_tensors = _tensors_in(arguments)
        if not given_tensors:
            self._engine.update(self._bind(arguments))
            self._flushed_batches += 1
            return
        for tensor in given_tensors:
            require_local(tensor, "An argument of update")
        copies = {
            name: _map_nested(_detached_copy, value) for name, value in self._reduce_scores(arguments).items()
        }
        shapes = (*arguments, *[tensor.shape for tensor in given_tensors])
        if shapes not in self._checked_shapes:
            self._check_shapes(copies)
            is_full = len(self._checked_shapes) >= _MAX_REMEMBERED_SHAPES
            self._checked_shapes = frozenset() if is_full else self._checked_shapes | {shapes}
        tensors = _tensors_in(copies)
        nbytes = sum([tensor.nbytes for tensor in tensors])
        with self._host_engine.writing():
            previous = self._queue
            earlier_batches = previous.total_batches if previous else 0
            earlier_bytes = previous.total_bytes if previous else 0
            self._queue = _QueuedBatch(previous, copies, tensors, earlier_batches + 1, earlier_bytes + nbytes)
        if earlier_bytes >= _MAX_QUEUED_BYTES or earlier_batches >= _MAX_QUEUED_BATCHES:
            self._flush()

    def compute(self, **named: Any) -> Any:
        """Return what the template's `compute` gives for all the rows so far."""
        return self.to_host().compute(**named)

    def to_host(self) -> Any:
        """Return a copy of the template that holds the rows, for `plots`, `drift` and the like."""
        return group_accumulator(self, read_state(self))

    def __getattr__(self, name: str) -> Any:
        """Offer the template's public methods, except those that add rows, which only a copy would get."""
        if name.startswith(("_", "update")) or not hasattr(self._settings["template"], name):
            raise AttributeError(f"'OnDevice' object has no attribute {name!r}")
        return getattr(self.to_host(), name)

    @property
    def nbytes(self) -> int:
        """The size in bytes of the arrays that are held now, on the host and on the device."""
        return self._host_engine.nbytes + (self._queue.total_bytes if self._queue else 0)

    def _replace_state(self, other: Self) -> None:
        with self._host_engine.writing():  # Going through `_engine` would flush rows that are to be dropped.
            assign_atomically(self._takeover_assignments(other))

    def _takeover_assignments(self, other: Self) -> list[Assignment]:
        engine_changes = self._host_engine.takeover_assignments(other._engine)
        return [*engine_changes, (self, "_queue", None), (self, "_flushed_batches", 0)]

    def _bind(self, arguments: _Arguments) -> object:
        """Pack the arguments of `update` in the form that the engine takes."""
        batch = [value for name, value in arguments.items() if type(name) is int]
        named = {name: value for name, value in arguments.items() if type(name) is str}
        return self._host_engine.reader.bind(batch, named)

    def _reduce_scores(self, arguments: _Arguments) -> _Arguments:
        """Replace each tensor of class scores with a few numbers for each row, if the template allows it."""
        schema = self._host_engine.task.schema
        reduction = schema.reduction
        labels: Tensor = arguments.get(0, arguments.get("y_true"))
        if reduction is None or not is_tensor(labels):
            return arguments

        def reduce(scores: Any) -> Any:
            if not is_tensor(scores) or not scores.is_floating_point() or not scores.numel():
                return scores
            from streameval.integrations.device_sums import reduce_scores

            class_count = len(schema.columns)
            axis = reduction.class_axis if scores.ndim > 1 else 0
            has_class_axis = -scores.ndim <= axis < scores.ndim and scores.shape[axis] == class_count
            if not has_class_axis or labels.numel() * class_count != scores.numel():
                return scores  # `_check_shapes` will refuse them.
            return reduce_scores(labels, scores, schema.score_type, reduction)

        return {
            name: _map_nested(reduce, value) if name in (1, "y_score") else value
            for name, value in arguments.items()
        }

    def _check_shapes(self, arguments: _Arguments) -> None:
        """Run the template's input checks on zeros of the same shapes, without waiting for the device."""
        try:
            self._host_engine.reader.read(self._bind(_map_tensors(_zeros_like, arguments)))
        except InputError as error:
            if fault_of(error) is None:  # An error with a fault is about a value, and these are made up.
                raise

    def _flush(self) -> None:
        """Move the queued batches into the engine, and then raise if any of them had to be dropped."""
        engine = self._host_engine
        errors: dict[int, Exception] = {}  # By the batch's number.
        with engine.writing():
            batches, queued = [], self._queue
            while queued is not None:
                batches.append(queued)
                queued = queued.previous
            batches.reverse()
            draft: Draft | None = None
            for number, arguments in enumerate(_copy_to_host(batches), start=self._flushed_batches + 1):
                try:
                    draft = engine.prepare(self._bind(arguments), draft)
                except (MemoryError, OSError):  # The batch is not at fault, so the queue stays for a retry.
                    raise
                except Exception as error:
                    errors[number] = error
            # One atomic step adds the rows and empties the queue, so an interrupt loses and repeats nothing.
            engine_changes = [] if draft is None else engine.commit_assignments(draft)
            flushed = self._flushed_batches + len(batches)
            assign_atomically([*engine_changes, (self, "_queue", None), (self, "_flushed_batches", flushed)])
        if errors:
            raise InputError(_describe_dropped_batches(errors))


def _describe_dropped_batches(errors: dict[int, Exception]) -> str:
    batch_numbers = list(errors)
    shown, others = batch_numbers[:_MAX_ERRORS_SHOWN], batch_numbers[_MAX_ERRORS_SHOWN:]
    lines = [f"Batch {number:,} was dropped whole: {errors[number]}" for number in shown]
    if others:
        lines.append(f"So were {len(others):,} more, from batch {others[0]:,} to {others[-1]:,}.")
    return "\n".join([*lines, "Every other batch is counted. The first is batch 1."])


def _map_nested(function: Callable[[Any], object], value: Any) -> Any:
    """Apply a function to a value, or to each entry if it is a dict (as of slices) or a list of tensors."""
    if not hasattr(value, "shape") and isinstance(value, Mapping):
        return {key: _map_nested(function, item) for key, item in value.items()}
    if type(value) in (list, tuple) and value and is_tensor(value[0]):
        return type(value)(_map_nested(function, item) for item in value)
    return function(value)


def _map_tensors(function: Callable[[Tensor], object], value: Any) -> Any:
    """Apply a function to every tensor in a nested value, and leave all else as it is."""

    def apply(item: object) -> object:
        if type(item) is ReducedScores:
            return item._replace(sums=function(item.sums))
        return function(item) if is_tensor(item) else item

    return _map_nested(apply, value)


def _tensors_in(arguments: _Arguments) -> list[Tensor]:
    tensors: list[Tensor] = []
    for value in arguments.values():
        if is_tensor(value):  # This shortcut is for speed.
            tensors.append(value)
        else:
            _map_tensors(tensors.append, value)
    return tensors


def _detached_copy(value: Any) -> Any:
    """Return a copy that keeps no autograd graph alive, and that the caller cannot change later."""
    if is_tensor(value):
        value = value.detach() if value.requires_grad else value
        return value.to_dense() if value.is_sparse else value.clone()
    return value if type(value) in SCALAR_TYPES or type(value) is ReducedScores else copy.deepcopy(value)


def _zeros_like(tensor: Tensor) -> Array:
    return np.zeros(tuple(tensor.shape), np.float32 if tensor.is_floating_point() else np.int8)


def _copy_to_host(batches: list[_QueuedBatch]) -> Iterator[_Arguments]:
    """Return each batch's arguments with arrays in place of tensors, by one transfer from each device."""
    torch = sys.modules["torch"]
    by_device: dict[object, dict[Any, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
    for batch in batches:
        for tensor in batch.tensors:
            by_device[tensor.device][tensor.dtype].append(tensor)
    arrays: dict[int, Array] = {}  # By the tensor's id.
    for by_dtype in by_device.values():
        # All dtypes travel in one buffer of bytes. The widest go first, so that each stays aligned.
        dtypes = sorted(by_dtype, key=lambda dtype: -dtype.itemsize)
        sections = [
            torch.cat([tensor.flatten() for tensor in by_dtype[dtype]]).view(torch.uint8) for dtype in dtypes
        ]
        host_sections = torch.cat(sections).cpu().split([len(section) for section in sections])
        for dtype, section in zip(dtypes, host_sections, strict=True):
            values, start = to_array(section.view(dtype), "A tensor"), 0
            for tensor in by_dtype[dtype]:
                stop = start + tensor.numel()
                arrays[id(tensor)] = values[start:stop].reshape(tensor.shape)
                start = stop
    return (_map_tensors(lambda tensor: arrays[id(tensor)], batch.arguments) for batch in batches)
