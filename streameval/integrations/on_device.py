"""`OnDevice`. It imports torch only when given a tensor, so that its stored state opens anywhere."""

import copy
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from streameval.core.accumulator import Accumulator
from streameval.core.atomic import Assignment, assign
from streameval.core.engine import Draft, Engine
from streameval.core.evaluator import Evaluator, read
from streameval.core.user_adapter import task_of
from streameval.core.wrapping import checked_template, part_of
from streameval.errors import InputError, fault_of
from streameval.inputs import times
from streameval.inputs.arrays import PLAIN, is_tensor, require_local, to_array
from streameval.inputs.wide_scores import Reduced

# A drain is due at either. The caching allocator rounds each small tensor up, so their number matters too.
_MOST_BYTES, _MOST_BATCHES = 64 << 20, 4096
_MOST_SHAPES, _MOST_TOLD = 1024, 3


class Queued(NamedTuple):
    """A batch on the device, and through `earlier`, all that came since the last drain."""

    earlier: "Queued | None"
    arguments: dict[str | int, Any]  # By name or place.
    tensors: list[Any]  # Those among the arguments.
    batches: int
    nbytes: int


_NOTHING = Queued(None, {}, [], 0, 0)


class OnDevice(Evaluator):
    """The template, with an `update` that does not make the host wait for the device.

    It checks shapes at once, and keeps a detached copy of the batch where it is. The copies go to the host
    in one transfer: on any read, and in the `update` that follows 64 MB or 4,096 batches. Rows with a score
    for each of many classes are first reduced to a few numbers, if the template keeps no curves.

    A bad value is refused late. The call that makes the transfer drops that batch whole, counts the others,
    and raises `InputError` with the batch's number. The template's other methods work here too.
    """

    _machinery = ("_settings", "_host", "_queued", "_drained", "_shapes")
    _queued: Queued | None = None
    _drained = 0  # The calls of `update` before those that are queued.
    _shapes: frozenset[Any] = frozenset()  # Those that have passed the check.

    def __init__(self, template: Accumulator) -> None:
        template = checked_template(template, "OnDevice", None)
        Accumulator.__init__(self, template=template)
        self._engine = Engine(task := task_of(template), task.empty)

    @property
    def _engine(self) -> Engine[Any]:
        """Whatever reads, merges or saves comes through here."""
        if self._queued is not None:
            self._drain()
        return self._host

    @_engine.setter
    def _engine(self, engine: Engine[Any]) -> None:
        self._host = engine

    def update(self, *batch: Any, **named: Any) -> None:
        """The template's `update`. A batch with no tensor in it is checked at once."""
        schema = self._host.task.schema
        if schema.times is not None and named.get("time") is None:
            named["time"] = times.now()
        arguments: dict[str | int, Any] = {**dict(enumerate(batch)), **named}  # type: ignore[dict-item]
        if not (tensors := _tensors(arguments)):
            self._engine.update(self._bound(arguments))
            self._drained += 1
            return
        for tensor in tensors:
            require_local(tensor, "An argument of update")
        kept = {name: _mapped(_detached_copy, own) for name, own in self._reduced(arguments).items()}
        if (shapes := (*arguments, *[own.shape for own in tensors])) not in self._shapes:
            self._check_shapes(kept)
            self._shapes = {shapes} | self._shapes if len(self._shapes) < _MOST_SHAPES else frozenset()  # type: ignore[assignment]
        tensors = _tensors(kept)
        nbytes = sum([own.nbytes for own in tensors])
        with self._host.writing():
            _, _, _, batches, held = earlier = self._queued or _NOTHING
            self._queued = Queued(earlier if batches else None, kept, tensors, batches + 1, held + nbytes)
        if held >= _MOST_BYTES or batches >= _MOST_BATCHES:
            self._drain()

    def compute(self, **named: Any) -> Any:
        """The template's `compute`."""
        return self.to_host().compute(**named)

    def to_host(self) -> Any:
        """A copy of the template that holds the rows, for `plots`, `drift` and the like."""
        return part_of(self, read(self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name.startswith("update") or not hasattr(self._settings["template"], name):
            raise AttributeError(f"'OnDevice' object has no attribute {name!r}")
        return getattr(self.to_host(), name)

    @property
    def nbytes(self) -> int:
        """The bytes of the arrays that it holds now, on the host and on the device."""
        return self._host.nbytes + (self._queued.nbytes if self._queued else 0)

    def _become(self, other: Self) -> None:
        with self._host.writing():
            assign(self._takeover(other))

    def _takeover(self, other: Self) -> list[Assignment]:
        return [*self._host.taking_over(other._engine), (self, "_queued", None), (self, "_drained", 0)]

    def _bound(self, arguments: dict[str | int, Any]) -> Any:
        batch = [own for name, own in arguments.items() if type(name) is int]
        return self._host.reader.bind(
            batch, {name: own for name, own in arguments.items() if type(name) is str}
        )

    def _reduced(self, arguments: dict[str | int, Any]) -> dict[str | int, Any]:
        schema = self._host.task.schema
        labels: Any = arguments.get(0, arguments.get("y_true"))
        if (how := schema.reduction) is None or not is_tensor(labels):
            return arguments

        def reduce(scores: Any) -> Any:
            if not is_tensor(scores) or not scores.is_floating_point() or not scores.numel():
                return scores
            from streameval.integrations.device_sums import reduced

            width, axis = len(schema.columns), how.class_axis if scores.ndim > 1 else 0
            fits = -scores.ndim <= axis < scores.ndim and scores.shape[axis] == width
            if not fits or labels.numel() * width != scores.numel():  # The check of shapes will say so.
                return scores
            return reduced(labels, scores, schema.score_type, how)

        return {
            name: _mapped(reduce, own) if name in (1, "y_score") else own for name, own in arguments.items()
        }

    def _check_shapes(self, arguments: dict[str | int, Any]) -> None:
        """The reader's own checks, on zeros. What it says of their values does not count."""
        try:
            self._host.reader.read(self._bound(_on_tensors(_zeros_like, arguments)))
        except InputError as error:
            if fault_of(error) is None:
                raise

    def _drain(self) -> None:
        engine, refusals = self._host, []
        with engine.writing():
            batches, queued = [], self._queued
            while queued is not None:
                batches.append(queued)
                queued = queued.earlier
            draft: Draft | None = None
            for number, arguments in enumerate(_on_host(batches[::-1]), self._drained + 1):
                try:
                    draft = engine.prepare(self._bound(arguments), draft)
                except (MemoryError, OSError):  # Not the batch's fault, so it stays for the next try.
                    raise
                except Exception as error:
                    refusals.append((number, error))
            counted = [] if draft is None else engine.keeping(draft)
            assign([*counted, (self, "_queued", None), (self, "_drained", self._drained + len(batches))])
        if refusals:
            told = [f"Batch {number:,} was dropped whole: {error}" for number, error in refusals[:_MOST_TOLD]]
            if others := [f"{number:,}" for number, _ in refusals[_MOST_TOLD:]]:
                told.append(f"So were {len(others):,} more, from batch {others[0]} to {others[-1]}.")
            told.append("Every other batch is counted. The first is batch 1.")
            raise InputError("\n".join(told))


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """Through dicts, as of models or slices, and through lists of tensors."""
    if not hasattr(value, "shape") and isinstance(value, Mapping):
        return {key: _mapped(change, own) for key, own in value.items()}
    if type(value) in (list, tuple) and value and is_tensor(value[0]):
        return [_mapped(change, own) for own in value]
    return change(value)


def _on_tensors(change: Callable[[Any], Any], value: Any) -> Any:
    def changed(own: Any) -> Any:
        if type(own) is Reduced:
            return own._replace(sums=change(own.sums))
        return change(own) if is_tensor(own) else own

    return _mapped(changed, value)


def _tensors(arguments: dict[str | int, Any]) -> list[Any]:
    found: list[Any] = []
    for own in arguments.values():
        if is_tensor(own):
            found.append(own)
        else:
            _on_tensors(found.append, own)
    return found


def _detached_copy(value: Any) -> Any:
    if is_tensor(value):
        value = value.detach() if value.requires_grad else value
        return value.to_dense() if value.is_sparse else value.clone()
    return value if type(value) in PLAIN or type(value) is Reduced else copy.deepcopy(value)


def _zeros_like(tensor: Any) -> Any:
    return np.zeros(tuple(tensor.shape), np.float32 if tensor.is_floating_point() else np.int8)


def _on_host(batches: list[Queued]) -> Iterator[dict[str | int, Any]]:
    """With arrays for tensors, by one transfer from each device."""
    torch, arrays = sys.modules["torch"], {}
    by_device: dict[Any, dict[Any, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for tensor in (tensor for batch in batches for tensor in batch.tensors):
        by_device[tensor.device][tensor.dtype].append(tensor)
    for by_type in by_device.values():
        kinds = sorted(by_type, key=lambda kind: -kind.itemsize)  # Widest first, so that all stay aligned.
        joined = [torch.cat([own.flatten() for own in by_type[kind]]).view(torch.uint8) for kind in kinds]
        for kind, raw in zip(kinds, torch.cat(joined).cpu().split([*map(len, joined)]), strict=True):
            flat, start = to_array(raw.view(kind), "A tensor"), 0
            for own in by_type[kind]:
                arrays[id(own)] = flat[start : (start := start + own.numel())].reshape(own.shape)
    return (_on_tensors(lambda tensor: arrays[id(tensor)], batch.arguments) for batch in batches)
