"""`Accumulator` is the base of all evaluators. It derives copying, merging and saving from three methods."""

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

from streameval._text import join_with_and, show
from streameval._types import State
from streameval.core import checkpoints
from streameval.core.atomic import Assignment, assign_atomically
from streameval.errors import FormatError, InputError, MergeError, damaged_state_error, expect
from streameval.saving import archive
from streameval.saving.atomic_write import atomic_write
from streameval.saving.encoding import StoredAccumulator
from streameval.summaries.base import array_bytes

A = TypeVar("A", bound="Accumulator")

_CLASSES_BY_KIND: dict[str, type["Accumulator"]] = {}  # Every subclass, by its name in saved state.


class Accumulator(ABC):
    """An object that takes rows in batches, merges with others of its class, and computes a result.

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

    # The class's name in saved state. It is an attribute, since cloudpickle loses a qualified name.
    _kind: str
    # The arguments of the constructor.
    _settings: Mapping[str, Any] = {}
    # What a wrapper adds to its template.
    _wrapper_role: Literal["intervals", "slices", "windows"] | None = None
    # Settings that change no result, such as a memory budget. They never block a merge.
    _local_settings: tuple[str, ...] = ()
    # Settings that are free to differ in a merge or a load, because saved state does not say whether the user
    # chose them. The receiving accumulator keeps its values.
    _free_settings: tuple[str, ...] = ()
    # The attributes that belong to the library, as opposed to those that a user's subclass adds.
    _internal_attributes: tuple[str, ...] = ("_settings",)

    def __init__(self, **settings: Any) -> None:
        self._settings = settings

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # In a spawned worker, the main script goes by another name.
        module = "__main__" if cls.__module__ == "__mp_main__" else cls.__module__
        cls._kind = cls.__name__ if is_built_in(cls) else f"{module}.{cls.__qualname__}"
        _CLASSES_BY_KIND[cls._kind] = cls

    @abstractmethod
    def update(self, *batch: Any, **named: Any) -> None:
        """Add a batch, or raise and change nothing."""

    @abstractmethod
    def compute(self) -> Any:
        """Return the result so far. Call it at any time, any number of times."""

    @abstractmethod
    def _merge(self, other: Self) -> None:
        """Add in `other`, which has the same kind and settings. Share nothing mutable with it."""

    def _dump(self) -> State:
        """Return the state to copy or save, which by default is every attribute but the settings."""
        return {name: value for name, value in vars(self).items() if name != "_settings"}

    def _restore(self, state: State) -> None:
        """Fill this new accumulator with the state that `_dump` returned."""
        expect(self._dump().keys() <= state.keys(), f"it lacks some attributes of {type(self).__name__}")
        vars(self).update(state)

    def step(self, *batch: Any, **named: Any) -> Any:
        """Add a batch as `update` does, and return the result of that batch alone."""
        batch_only = self.fresh()
        batch_only.update(*batch, **named)
        result = batch_only.compute()
        self.update(*batch, **named)
        return result

    def merge(self, other: Self) -> Self:
        """Add the rows of `other` to this accumulator, and return this one. `other` stays as it is."""
        require_same_settings(self, other)
        self._merge(other.copy() if other is self else other)
        return self

    def __add__(self, other: Self) -> Self:
        return self.copy().merge(other)

    def __radd__(self, start: int) -> Self:
        # sum() starts from 0.
        return self.copy() if type(start) is int and start == 0 else NotImplemented

    def fresh(self) -> Self:
        """Return an empty accumulator with the same settings."""
        settings = self._complete_settings()
        rule = f"{type(self).__name__} must pass exactly its arguments, unchanged, to super().__init__"
        try:
            empty = type(self)(**copy.deepcopy(_constructor_arguments(type(self), settings)))
        except TypeError as error:
            raise TypeError(f"{rule}: {error}") from error
        if any(_differences("", settings, empty._settings)):
            raise TypeError(f"{rule}: {show(settings)} became {show(empty._settings)}.")
        return empty

    def copy(self) -> Self:
        """Return an independent copy."""
        return restore_state(self, copy.deepcopy(self._dump()))

    def reset(self) -> None:
        """Forget every row, and keep the settings."""
        self._replace_state(self.fresh())
        checkpoints.set_origin(self, None)

    def _replace_state(self, other: Self) -> None:
        """Replace this accumulator's state in one step with that of `other`, which nobody uses again."""
        assign_atomically(self._takeover_assignments(other))

    def _takeover_assignments(self, other: Self) -> list[Assignment]:
        """Return the assignments that give this accumulator the state of `other`."""
        return [(self, "__dict__", vars(other))]

    @property
    def nbytes(self) -> int:
        """The number of bytes in the arrays that this accumulator holds now."""
        return array_bytes(self._dump())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state for `load`. A crash on the way leaves the old file or the new one."""
        with atomic_write(path) as stream:
            self._write(stream)

    def to_bytes(self) -> bytes:
        """Return the bytes that `save` would write, for `from_bytes`."""
        stream = io.BytesIO()
        self._write(stream)
        return stream.getvalue()

    def state_dict(self) -> dict[str, bytes]:
        """Return this process's state for a checkpoint. `torch.load(weights_only=True)` accepts it."""
        origin = checkpoints.origin_of(self)
        is_synced = origin is not None and origin.is_synced
        return checkpoints.pack_state_dict(self.to_bytes(), has_all_ranks=is_synced)

    def load_state_dict(self, state_dict: Mapping[str, bytes]) -> None:
        """Replace the state with a `state_dict()` of the same kind and settings."""
        state = checkpoints.unpack_state_dict(state_dict)
        loaded = from_bytes(state)
        require_same_settings(self, loaded, verb="load")
        origin = checkpoints.read_origin(bytes(state), empty_state=loaded.fresh().to_bytes())
        if any(loaded._settings.get(name) != self._settings.get(name) for name in self._local_settings):
            loaded = self.fresh().merge(loaded)  # This puts the rows under our memory budget.
        self._replace_state(with_free_settings_of(self, loaded))
        checkpoints.set_origin(self, origin)

    def __reduce__(self) -> tuple[Any, ...]:
        stream = io.BytesIO()
        # Users' classes travel in the pickle, so that unpickling imports them.
        if user_classes := [cls for cls in self._write(stream) if not is_built_in(cls)]:
            return Accumulator._unpickle, (stream.getvalue(), *user_classes)
        return from_bytes, (stream.getvalue(),)

    @staticmethod
    def _unpickle(data: bytes, *user_classes: type["Accumulator"]) -> Any:
        """Load saved state that needs users' classes. Pickles name this method, so it keeps its name."""
        _CLASSES_BY_KIND.update({cls._kind: cls for cls in user_classes})
        return from_bytes(data)

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={show(value)}" for name, value in self._settings.items())
        return f"{type(self).__name__}({settings})"

    def _write(self, stream: IO[bytes]) -> list[type["Accumulator"]]:
        """Write the archive, and return the classes of this accumulator and of any nested in it."""
        classes: dict[type[Accumulator], None] = {type(self): None}

        def store_nested(value: object) -> StoredAccumulator | None:
            if not isinstance(value, Accumulator):
                return None
            classes[type(value)] = None
            return value._stored()

        archive.write(stream, self._stored(), store_nested)
        return list(classes)

    def _stored(self) -> StoredAccumulator:
        """Return what an archive keeps of this accumulator: its kind, its settings and its state."""
        if not is_built_in(type(self)):
            self.fresh()  # Find out now, not on loading, if the settings cannot rebuild it.
        return StoredAccumulator(self._kind, self._complete_settings(), self._dump())

    def _complete_settings(self) -> State:
        """Return the settings, or raise if one is missing, since every copy would get its default."""
        if missing := [name for name in _parameter_names(type(self)) if name not in self._settings]:
            call = ", ".join(f"{name}={name}" for name in missing)
            raise TypeError(f"{type(self).__name__} must pass its settings on: super().__init__({call}).")
        return dict(self._settings)

    def _shared_settings(self) -> State:
        """Return the settings that two accumulators must share in order to merge."""
        may_differ = *self._local_settings, *self._free_settings
        return {name: value for name, value in self._complete_settings().items() if name not in may_differ}


def merge(parts: Iterable[A]) -> A:
    """Return a new accumulator with the rows of all `parts`. A generator is read one part at a time."""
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
    """Return the accumulator that `save` wrote. Loading runs no code from the file."""
    if isinstance(path, bytes):
        raise InputError("load() takes a path.\nFor what to_bytes() gave, use from_bytes().")
    with Path(path).open("rb") as stream:
        try:
            return archive.read(stream if stream.seekable() else io.BytesIO(stream.read()), _rebuild)
        except FormatError as error:
            raise FormatError(f"Cannot load {os.fspath(path)!r}. {error}") from error


def from_bytes(data: bytes) -> Any:
    """Return the accumulator whose `to_bytes` gave this data."""
    expect(isinstance(data, bytes | bytearray | memoryview), f"it is a {type(data).__name__}, not bytes")
    return archive.read(io.BytesIO(data), _rebuild)


# These are functions for the rest of the package. As methods, they would become part of the public API.


def is_built_in(cls: type) -> bool:
    """Return whether a class belongs to this library, rather than to a user."""
    return cls.__module__.startswith("streameval.")


def settings_of(accumulator: Accumulator) -> Mapping[str, Any]:
    """Return the arguments of an accumulator's constructor."""
    return accumulator._settings


def templates_in(accumulator: Accumulator) -> list[Accumulator]:
    """Return the accumulators among the settings, such as a wrapper's template or a collection's members."""
    found: list[object] = []
    for value in accumulator._settings.values():
        found += [value[name] for name in sorted(value, key=str)] if isinstance(value, dict) else [value]
    return [value for value in found if isinstance(value, Accumulator)]


def user_attributes_of(accumulator: Accumulator) -> State:
    """Return the attributes that a user's subclass has added to a built-in accumulator."""
    if is_built_in(type(accumulator)):
        return {}
    internal = accumulator._internal_attributes
    return {name: value for name, value in vars(accumulator).items() if name not in internal}


def dump_state(accumulator: Accumulator) -> State:
    """Return an accumulator's state in the form that is saved."""
    return accumulator._dump()


def restore_state(template: A, state: State) -> A:
    """Return a new accumulator like the template, with a state that `dump_state` returned."""
    accumulator = template.fresh()
    accumulator._restore(state)
    return accumulator


def takeover_assignments(accumulator: A, other: A) -> list[Assignment]:
    """Return the assignments that give an accumulator the state of `other`, which nobody uses again."""
    return accumulator._takeover_assignments(other)


def with_free_settings_of(template: A, accumulator: A) -> A:
    """Return an accumulator's rows under the template's `_free_settings`. The other settings must agree."""
    if _free_setting_values(accumulator) == _free_setting_values(template):
        return accumulator
    return restore_state(template, accumulator._dump())


def require_same_settings(ours: Accumulator, theirs: object, verb: str = "merge") -> None:
    """Raise `MergeError` unless two accumulators have the same class and compatible settings."""
    if not isinstance(theirs, Accumulator) or theirs._kind != ours._kind:
        raise MergeError(
            f"Cannot {verb} a {type(theirs).__name__} into a {type(ours).__name__}.\n"
            "Both must be accumulators of one kind."
        )
    if details := "; ".join(_differences("", ours, theirs)):
        raise MergeError(f"Cannot {verb} other settings: {details}.\nCreate both with the same settings.")


def require_unchanged_attributes(accumulator: Accumulator) -> None:
    """Refuse a merge that would drop the attributes which a subclass has changed since its constructor."""
    initial = user_attributes_of(accumulator.fresh())
    changed = [
        name
        for name, value in user_attributes_of(accumulator).items()
        if isinstance(value, Number | list | dict | set | np.ndarray)  # Other types may compare by identity.
        and any(_differences("", value, initial.get(name)))
    ]
    if changed:
        raise MergeError(
            f"This merge would leave out the other {type(accumulator).__name__}'s {join_with_and(changed)}.\n"
            "Override _merge: call super()._merge(other), and then add in any attributes that count rows."
        )


def _rebuild(stored: StoredAccumulator) -> Accumulator:
    """Return the accumulator that a saved file describes, or raise `FormatError`."""
    cls = _CLASSES_BY_KIND.get(str(stored.kind))
    if cls is None:
        raise FormatError(
            f"This state belongs to {show(stored.kind)}, which is unknown here.\n"
            "Import the module that defines it, or upgrade streameval."
        )
    try:
        if is_built_in(cls) and (unknown := set(stored.settings) - set(_parameter_names(cls))):
            raise FormatError(
                f"This state has settings from a newer release: {show(unknown)}.\nUpgrade streameval."
            )
        arguments = _constructor_arguments(cls, stored.settings)
        spill_dir = arguments.get("spill_dir") if "spill_dir" in cls._local_settings else None
        if spill_dir is not None and not os.access(spill_dir, os.W_OK):
            arguments["spill_dir"] = None  # The state may come from another machine, so use the default.
        accumulator = cls(**arguments)
        # A subclass may fix a setting of its parent, which must then have the saved value.
        for name in sorted(stored.settings.keys() - {*arguments, *cls._local_settings}):
            if any(_differences(name, stored.settings[name], accumulator._settings.get(name, ...))):
                raise FormatError(
                    f"This state was saved with {name}={show(stored.settings[name])}, which {cls.__name__} "
                    "does not take.\nAdd that argument to its constructor."
                )
        accumulator._restore(stored.state)
    except (ArithmeticError, AttributeError, InputError, LookupError, TypeError, ValueError) as error:
        raise damaged_state_error(f"its contents do not fit {cls.__name__} ({error!r})") from error
    return accumulator


def _constructor_arguments(cls: type, settings: Mapping[str, Any]) -> State:
    """Return the settings that a class's constructor takes. A subclass may list only some of its parent's."""
    if _takes_any_keyword(cls):
        return dict(settings)
    return {name: settings[name] for name in _parameter_names(cls) if name in settings}


@cache
def _parameter_names(cls: type) -> list[str]:
    parameters = inspect.signature(cls).parameters.values()
    return [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


@cache
def _takes_any_keyword(cls: type) -> bool:
    return any(p.kind is p.VAR_KEYWORD for p in inspect.signature(cls).parameters.values())


def _free_setting_values(accumulator: Accumulator) -> list[object]:
    """Return the values of an accumulator's `_free_settings`, and of those of any templates inside it."""
    nested = map(_free_setting_values, templates_in(accumulator))
    return [*map(accumulator._settings.get, accumulator._free_settings), *nested]


def _differences(path: str, ours: Any, theirs: Any) -> Iterator[str]:
    """Describe each setting that differs, by its path through any templates. Arrays and nan compare too."""
    if isinstance(ours, Accumulator) and isinstance(theirs, Accumulator):
        if ours._kind != theirs._kind:
            yield f"{path} is a {type(ours).__name__} here and a {type(theirs).__name__} there"
        else:
            yield from _differences(path, ours._shared_settings(), theirs._shared_settings())
    elif isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours | theirs:
            key_path = f"{path}.{key}" if path else key
            yield from _differences(key_path, ours.get(key, ...), theirs.get(key, ...))
    else:
        ours, theirs = (value.tolist() if hasattr(value, "tolist") else value for value in (ours, theirs))
        if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple) and len(ours) == len(theirs):
            # Name only the first entry that differs, which a message with the whole list might cut off.
            pairs = enumerate(zip(ours, theirs, strict=True))
            messages = (text for index, pair in pairs for text in _differences(f"{path}[{index}]", *pair))
            yield from islice(messages, 1)
        elif not (ours == theirs or (ours != ours and theirs != theirs)):  # Only nan differs from itself.
            yield f"{path} is {show(ours)} here and {show(theirs)} there"
