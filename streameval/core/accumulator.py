"""`Accumulator`: everything that follows from being empty, taking a batch, merging and computing."""

import copy
import inspect
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import islice
from numbers import Number
from pathlib import Path
from typing import IO, Any, Literal, Self, TypeVar

import numpy as np

from streameval._text import in_words, show
from streameval._types import State
from streameval.core import checkpoints
from streameval.core.atomic import Assignment, assign
from streameval.errors import FormatError, InputError, MergeError, damaged, expect
from streameval.saving import archive
from streameval.saving.encoding import Stored
from streameval.saving.replacing import replacing
from streameval.summaries.base import array_bytes

A = TypeVar("A", bound="Accumulator")

_KINDS: dict[str, type["Accumulator"]] = {}
_COMPARABLE = Number, list, dict, set, np.ndarray


class Accumulator(ABC):
    """Takes batches, merges with its own kind, and computes.

    A subclass passes its constructor's arguments to `super().__init__` by name, keeps its state in
    attributes, and defines `update`, `compute` and `_merge`. Copying, resetting and saving follow.

    >>> class Rows(Accumulator):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.count = 0
    ...     def update(self, y_true):
    ...         self.count += len(y_true)
    ...     def _merge(self, other):
    ...         self.count += other.count
    ...     def compute(self):
    ...         return {"count": self.count}
    >>> rows = Rows()
    >>> rows.update([0, 1, 1])
    >>> from_bytes((rows + rows).to_bytes()).compute()
    {'count': 6}
    """

    _kind: str  # Its name in stored state. An attribute, since cloudpickle loses a class's qualified name.
    _settings: Mapping[str, Any] = {}
    _wrapper_role: Literal["intervals", "slices", "windows"] | None = None  # What it adds to its template.
    _local_settings: tuple[str, ...] = ()  # They change no result, so they never block a merge.
    # These may differ in a merge or a load, where ours hold. Stored state does not say if they were chosen.
    _free_settings: tuple[str, ...] = ()
    _machinery: tuple[str, ...] = ("_settings",)  # The attributes that are no user's.

    def __init__(self, **settings: Any) -> None:
        self._settings = settings

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # In a spawned worker, the main script goes by another name.
        module = "__main__" if cls.__module__ == "__mp_main__" else cls.__module__
        cls._kind = cls.__name__ if is_built_in(cls) else f"{module}.{cls.__qualname__}"
        _KINDS[cls._kind] = cls

    @abstractmethod
    def update(self, *batch: Any, **named: Any) -> None:
        """Add a batch, or raise and change nothing."""

    @abstractmethod
    def compute(self) -> Any:
        """The result so far. Call it at any time, any number of times."""

    @abstractmethod
    def _merge(self, other: Self) -> None:
        """Add in `other`, which has the same kind and settings. Share nothing mutable with it."""

    def _dump(self) -> State:
        return {name: value for name, value in vars(self).items() if name != "_settings"}

    def _restore(self, state: State) -> None:
        """Fill this new accumulator with what `_dump` gave."""
        expect(self._dump().keys() <= state.keys(), f"it lacks some attributes of {type(self).__name__}")
        vars(self).update(state)

    def step(self, *batch: Any, **named: Any) -> Any:
        """`update`, and return that batch's own result."""
        alone = self.fresh()
        alone.update(*batch, **named)
        result = alone.compute()
        self.update(*batch, **named)
        return result

    def merge(self, other: Self) -> Self:
        """Add `other` into this one and return this one. `other` stays as it is."""
        require_same(self, other)
        self._merge(other.copy() if other is self else other)
        return self

    def __add__(self, other: Self) -> Self:
        return self.copy().merge(other)

    def __radd__(self, start: int) -> Self:
        # sum() starts from 0.
        return self.copy() if type(start) is int and start == 0 else NotImplemented

    def fresh(self) -> Self:
        """An empty one with the same settings."""
        settings = self._complete_settings()
        rule = f"{type(self).__name__} must pass exactly its arguments, unchanged, to super().__init__"
        try:
            empty = type(self)(**copy.deepcopy(constructor_arguments(type(self), settings)))
        except TypeError as error:
            raise TypeError(f"{rule}: {error}") from error
        if any(_differences("", settings, empty._settings)):
            raise TypeError(f"{rule}: {show(settings)} became {show(empty._settings)}.")
        return empty

    def copy(self) -> Self:
        """An independent copy."""
        return restored(self, copy.deepcopy(self._dump()))

    def reset(self) -> None:
        """Forget every row, and keep the settings."""
        self._become(self.fresh())
        checkpoints.set_origin(self, None)

    def _become(self, other: Self) -> None:
        assign(self._takeover(other))

    def _takeover(self, other: Self) -> list[Assignment]:
        """What gives this one the state of `other`, which nobody will use again."""
        return [(self, "__dict__", vars(other))]

    @property
    def nbytes(self) -> int:
        """The bytes of the arrays that it holds now."""
        return array_bytes(self._dump())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state for `load`. A crash on the way leaves the old file or the new one."""
        with replacing(path) as stream:
            self._write(stream)

    def to_bytes(self) -> bytes:
        """What `save` would write, for `from_bytes`."""
        stream = io.BytesIO()
        self._write(stream)
        return stream.getvalue()

    def state_dict(self) -> dict[str, bytes]:
        """This process's state, for a training checkpoint. `torch.load(weights_only=True)` accepts it."""
        origin = checkpoints.origin_of(self)
        return checkpoints.packed(self.to_bytes(), of_all_ranks=origin is not None and origin.is_synced)

    def load_state_dict(self, state_dict: Mapping[str, bytes]) -> None:
        """Replace the state with a `state_dict()` of the same kind and settings."""
        loaded = from_bytes(state := checkpoints.unpacked(state_dict))
        require_same(self, loaded, verb="load")
        origin = checkpoints.origin_in(bytes(state), empty=loaded.fresh().to_bytes())
        if any(loaded._settings.get(name) != self._settings.get(name) for name in self._local_settings):
            loaded = self.fresh().merge(loaded)
        self._become(restated(loaded, like=self))
        checkpoints.set_origin(self, origin)

    def __reduce__(self) -> tuple[Any, ...]:
        stream = io.BytesIO()
        # Users' classes travel in the pickle, so that unpickling imports them.
        if foreign := [kind for kind in self._write(stream) if not is_built_in(kind)]:
            return Accumulator._unpickle, (stream.getvalue(), *foreign)
        return from_bytes, (stream.getvalue(),)

    @staticmethod
    def _unpickle(data: bytes, *kinds: type["Accumulator"]) -> Any:
        _KINDS.update({kind._kind: kind for kind in kinds})
        return from_bytes(data)

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={show(value)}" for name, value in self._settings.items())
        return f"{type(self).__name__}({settings})"

    def _write(self, stream: IO[bytes]) -> list[type["Accumulator"]]:
        """Returns the classes of the accumulators written."""
        kinds: dict[type[Accumulator], None] = {type(self): None}

        def take_apart(value: object) -> Stored | None:
            if not isinstance(value, Accumulator):
                return None
            kinds[type(value)] = None
            return value._stored()

        archive.write(stream, self._stored(), take_apart)
        return list(kinds)

    def _stored(self) -> Stored:
        if not is_built_in(type(self)):
            self.fresh()  # Find out now, not on loading, if the settings cannot rebuild it.
        return Stored(self._kind, self._complete_settings(), self._dump())

    def _complete_settings(self) -> State:
        """A setting that was left out would fall back to its default in every copy, in silence."""
        if forgotten := [name for name in parameters_of(type(self)) if name not in self._settings]:
            call = ", ".join(f"{name}={name}" for name in forgotten)
            raise TypeError(f"{type(self).__name__} must pass its settings on: super().__init__({call}).")
        return dict(self._settings)

    def _shared_settings(self) -> State:
        return {
            name: value
            for name, value in self._complete_settings().items()
            if name not in self._local_settings and name not in self._free_settings
        }


# For the rest of the package, since a public method would be promised to users for good.


def settings_of(accumulator: Accumulator) -> Mapping[str, Any]:
    return accumulator._settings


def attributes_of(accumulator: Accumulator) -> State:
    """Those that a user's class adds to one of ours."""
    if is_built_in(type(accumulator)):
        return {}
    return {name: own for name, own in vars(accumulator).items() if name not in accumulator._machinery}


def refuse_unmerged(kind: type, added: State, at_first: State) -> None:
    """Refuse a merge that would drop the attributes which a subclass has changed since its constructor."""
    plain = {name: own for name, own in added.items() if isinstance(own, _COMPARABLE)}
    if changed := [name for name, own in plain.items() if any(_differences("", own, at_first.get(name)))]:
        raise MergeError(
            f"This merge would leave out the other {kind.__name__}'s {in_words(changed)}.\n"
            "Override _merge: call super()._merge(other), and then add in any attributes that count rows."
        )


def dumped(accumulator: Accumulator) -> State:
    return accumulator._dump()


def restored(template: A, state: State) -> A:
    accumulator = template.fresh()
    accumulator._restore(state)
    return accumulator


def restated(accumulator: A, *, like: A) -> A:
    """Return the same rows under the other's free settings. The rest of their settings already agree."""
    if _free_values(accumulator) == _free_values(like):
        return accumulator
    return restored(like, accumulator._dump())


def _free_values(accumulator: Accumulator) -> list[Any]:
    """List the values of its free settings, and those of any templates inside it."""
    settings = accumulator._settings
    nested = [_free_values(value) for value in settings.values() if isinstance(value, Accumulator)]
    return [*map(settings.get, accumulator._free_settings), *nested]


def takeover(accumulator: A, other: A) -> list[Assignment]:
    return accumulator._takeover(other)


def require_same(ours: Accumulator, theirs: object, verb: str = "merge") -> None:
    if not isinstance(theirs, Accumulator) or theirs._kind != ours._kind:
        raise MergeError(
            f"Cannot {verb} a {type(theirs).__name__} into a {type(ours).__name__}.\n"
            "Both must be accumulators of one kind."
        )
    if details := "; ".join(_differences("", ours, theirs)):
        raise MergeError(f"Cannot {verb} other settings: {details}.\nCreate both with the same settings.")


def merge(parts: Iterable[A]) -> A:
    """A new accumulator that holds all of `parts`. From a generator, it keeps one part at a time."""
    if isinstance(parts, Accumulator):
        raise MergeError("merge() takes all the parts in one argument.\nPass a list, such as [a, b].")
    total = None
    for part in parts:
        if not isinstance(part, Accumulator):
            raise MergeError(f"Cannot merge {show(part)}.\nPass accumulators; open saved ones with load().")
        total = part.copy() if total is None else total.merge(part)
    if total is None:
        raise MergeError("There is nothing to merge.\nPass at least one accumulator.")
    return total


def load(path: str | os.PathLike[str]) -> Any:
    """The accumulator that `save` wrote. Loading runs no code from the file."""
    if isinstance(path, bytes):
        raise InputError("load() takes a path.\nFor what to_bytes() gave, use from_bytes().")
    with Path(path).open("rb") as stream:
        try:
            return _read(stream if stream.seekable() else io.BytesIO(stream.read()))
        except FormatError as error:
            raise FormatError(f"Cannot load {os.fspath(path)!r}. {error}") from error


def from_bytes(data: bytes) -> Any:
    """The accumulator that `to_bytes` wrote."""
    expect(isinstance(data, bytes | bytearray | memoryview), f"it is a {type(data).__name__}, not bytes")
    return _read(io.BytesIO(data))


def _read(stream: IO[bytes]) -> Any:
    return archive.read(stream, _assemble)


def _assemble(stored: Stored) -> Accumulator:
    kind = _KINDS.get(str(stored.kind))
    if kind is None:
        raise FormatError(
            f"This state belongs to {show(stored.kind)}, which is unknown here.\n"
            "Import the module that defines it, or upgrade streameval."
        )
    try:
        if is_built_in(kind) and (unknown := set(stored.settings) - set(parameters_of(kind))):
            raise FormatError(
                f"This state has settings from a newer release: {show(unknown)}.\nUpgrade streameval."
            )
        arguments = constructor_arguments(kind, stored.settings)
        accumulator = kind(**_fitted(kind, arguments))
        for name in sorted(stored.settings.keys() - {*arguments, *kind._local_settings}):
            if any(_differences(name, stored.settings[name], accumulator._settings.get(name, ...))):
                raise FormatError(
                    f"This state was saved with {name}={show(stored.settings[name])}, which {kind.__name__} "
                    "does not take.\nAdd that argument to its constructor."
                )
        accumulator._restore(stored.state)
    except (ArithmeticError, AttributeError, InputError, LookupError, TypeError, ValueError) as error:
        raise damaged(f"its contents do not fit {kind.__name__} ({error!r})") from error
    return accumulator


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("streameval.")


@cache
def parameters_of(kind: type) -> list[str]:
    parameters = inspect.signature(kind).parameters.values()
    return [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def constructor_arguments(kind: type, settings: Mapping[str, Any]) -> State:
    """Return the settings that a class's constructor takes. A subclass may list only some of its parent's."""
    if _takes_any_keyword(kind):
        return dict(settings)
    return {name: settings[name] for name in parameters_of(kind) if name in settings}


@cache
def _takes_any_keyword(kind: type) -> bool:
    return any(
        parameter.kind is parameter.VAR_KEYWORD for parameter in inspect.signature(kind).parameters.values()
    )


def _fitted(kind: type[Accumulator], stored: State) -> State:
    """Stored settings, less a spill folder that this machine lacks."""
    folder = stored.get("spill_dir") if "spill_dir" in kind._local_settings else None
    return stored if folder is None or os.access(folder, os.W_OK) else stored | {"spill_dir": None}


def _differences(name: str, ours: Any, theirs: Any) -> Iterator[str]:
    """Each setting that differs, by its path through any templates. Settings may hold arrays and nan."""
    if isinstance(ours, Accumulator) and isinstance(theirs, Accumulator):
        if ours._kind != theirs._kind:
            yield f"{name} is a {type(ours).__name__} here and a {type(theirs).__name__} there"
        else:
            yield from _differences(name, ours._shared_settings(), theirs._shared_settings())
    elif isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours | theirs:
            path = f"{name}.{key}" if name else key
            yield from _differences(path, ours.get(key, ...), theirs.get(key, ...))
    else:
        ours, theirs = (value.tolist() if hasattr(value, "tolist") else value for value in (ours, theirs))
        if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple) and len(ours) == len(theirs):
            # Only the first entry that differs, which a long list would not show.
            pairs = enumerate(zip(ours, theirs, strict=True))
            yield from islice((own for at, pair in pairs for own in _differences(f"{name}[{at}]", *pair)), 1)
        elif not (ours == theirs or (ours != ours and theirs != theirs)):
            yield f"{name} is {show(ours)} here and {show(theirs)} there"
