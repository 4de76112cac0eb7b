"""The named keys of a JSON Lines file, a block at a time."""

import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from streameval._text import show
from streameval.errors import InputError
from streameval.files.cells import decoded, folded, spelled
from streameval.files.chunks import Chunk, find_columns, parsed_ahead
from streameval.files.source import fault_at, whole_lines
from streameval.files.typed import Steps, dotted, field_of, positions_in
from streameval.inputs.arrays import LARGEST_EXACT_INTEGER

_ONE_PER_LINE = "Write one JSON object per line, and remove any line that is cut off or holds something else."
_TYPES = {
    bool: pa.bool_(),
    int: pa.float64(),
    float: pa.float64(),
    str: pa.string(),
}
_RECORDS_TO_SAMPLE, _DEEPEST = 200, 16


def read(
    path: Path,
    pieces: Iterator[bytes],
    names: Sequence[str],
    elsewhere: Callable[[], Iterable[Steps]],
    unit: str,
) -> Iterator[Chunk]:
    """`elsewhere` gives other files' keys, for one that no record here has. `unit` is what a line was."""
    runs = (run for run in whole_lines(path, pieces) if any(map(bytes.strip, run[1])))
    return parsed_ahead(_Parser(path, names, elsewhere, unit).parse, runs)


def first_keys(data: bytes, names: Sequence[str]) -> list[Steps]:
    found: dict[Steps, None] = {}
    for line in data.splitlines()[:_RECORDS_TO_SAMPLE]:
        with suppress(ValueError, RecursionError):
            found |= dict.fromkeys(
                _keys_in(json.loads(decoded(line), object_pairs_hook=tuple), positions_in(names))
            )
    return [*found]


def _keys_in(value: Any, positions: list[int], above: Steps = ()) -> Iterator[Steps]:
    """Yield the steps to each key within a value, and to the items of its lists at these positions.

    Objects are tuples of pairs here, which shows a repeated key.
    """
    if isinstance(value, list) and above:
        value = tuple((position, value[position]) for position in positions if position < len(value))
    for key, inner in value if isinstance(value, tuple) and len(above) < _DEEPEST else ():
        yield (*above, key)
        yield from _keys_in(inner, positions, (*above, key))


class _Parser:
    def __init__(
        self, path: Path, names: Sequence[str], elsewhere: Callable[[], Iterable[Steps]], unit: str
    ) -> None:
        self._path, self._names, self._elsewhere, self._unit = path, names, elsewhere, unit
        self._keys: dict[str, Steps] = {}
        self._header: list[str] = []

    def parse(self, run: tuple[int, list[bytes]]) -> Chunk:
        first_line, lines = run
        numbers = [number for number, line in enumerate(lines, first_line) if not line.isspace() and line]

        def records() -> Iterator[Any]:
            return (self._record(number, lines[number - first_line]) for number in numbers)

        self._keys = self._keys or self._find_keys(records())
        rows = (
            [self._value(number, record, steps) for steps in self._keys.values()]
            for number, record in zip(numbers, records(), strict=True)
        )
        first = next(rows)
        columns = self._by_arrow(b"".join(lines), first, len(numbers)) or {
            name: self._column(name, values, numbers)
            for name, values in zip(self._keys, zip(first, *rows, strict=True), strict=True)
        }
        return Chunk(
            columns,
            lambda row, message: fault_at(self._path, numbers[row], message, self._unit),
            self._header,
        )

    def _find_keys(self, records: Iterator[Any]) -> dict[str, Steps]:
        """A writer may leave out a null, so the first record need not have them all."""
        seen: dict[str, Steps] = {}
        lacking = set(map(folded, self._names))
        positions = positions_in(self._names)
        for keys in chain(
            (_keys_in(record, positions) for record in records), ([own] for own in self._elsewhere())
        ):
            for steps in keys:
                if (name := dotted(steps)) not in seen or len(steps) == 1:
                    seen[name] = steps
                    lacking.discard(folded(name))
            if not lacking:
                break
        every, self._header = list(seen.values()), list(seen)
        return {name: every[at] for name, at in find_columns(self._path, self._header, self._names).items()}

    def _by_arrow(self, data: bytes, first: list[Any], rows: int) -> dict[str, Any] | None:
        """None unless every record has the types of the first, and no item of a list is named."""
        if any(isinstance(step, int) for steps in self._keys.values() for step in steps):
            return None
        with suppress(pa.ArrowInvalid):
            schema = pa.schema(_fields(dict(zip(self._keys.values(), map(_type_of, first), strict=True))))
            table = arrow_json.read_json(
                io.BytesIO(data),
                arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
            )
            table.validate(full=True)
            columns = {
                name: reduce(field_of, steps[1:], table[steps[0]].combine_chunks())
                for name, steps in self._keys.items()
            }
            if len(table) == rows and not any(map(_may_be_rounded, columns.values())):
                return columns
        return None

    def _column(self, name: str, values: Sequence[Any], numbers: list[int]) -> Any:
        if not any(isinstance(value, list | tuple) for value in values):
            return pa.array([*map(_as_bytes, values)], pa.binary())
        for number, value in zip(numbers, values, strict=True):
            if isinstance(value, tuple) and value:
                remedy = f"Name a key within it, such as {show(f'{name}.{value[0][0]}')}."
                raise self._fault(number, f"column {show(name)} holds lists or objects", remedy)
            is_flat = isinstance(value, list) and not any(isinstance(own, list | tuple) for own in value)
            if value is not None and not is_flat:
                problem = f"column {show(name)} holds lists or objects, and this is no list of plain values"
                remedy = (
                    f"Give each row one value, or each a list. Or name an item, as in {show(f'{name}.0')}."
                )
                raise self._fault(number, problem, remedy)
        if all(_is_number(own) for value in values for own in value or ()):
            return pa.array(values, pa.list_(pa.float64()))
        return pa.array([value and [*map(_as_bytes, value)] for value in values], pa.list_(pa.binary()))

    def _record(self, number: int, line: bytes) -> Any:
        try:
            pairs = json.loads(decoded(line).removeprefix("\ufeff"), object_pairs_hook=tuple)
        except (ValueError, RecursionError):
            pairs = None
        if not isinstance(pairs, tuple):
            remedy = (
                _ONE_PER_LINE
                if self._unit == "line"
                else "Give each row an object, with the columns as keys."
            )
            raise self._fault(number, f"{show(decoded(line).strip())} is not a JSON object", remedy)
        return pairs

    def _value(self, number: int, value: Any, steps: Steps) -> Any:
        for step in steps:
            if isinstance(step, int):
                found = value[step : step + 1] if isinstance(value, list) else []
            else:
                found = [own for key, own in value if key == step] if isinstance(value, tuple) else []
            if any(own != found[0] for own in found[1:]):
                raise self._fault(number, f"the key {show(step)} has two values", "Keep one.")
            value = found[0] if found else None
        return value

    def _fault(self, number: int, problem: str, remedy: str) -> InputError:
        return fault_at(self._path, number, f"{problem}.\n{remedy}", self._unit)


def _type_of(value: Any) -> Any:
    if isinstance(value, list):
        return pa.list_(_TYPES.get(type(value[0] if value else None), pa.float64()))
    return _TYPES.get(type(value), pa.float64())


def _fields(types: dict[Steps, Any]) -> dict[str, Any]:
    within: dict[str, dict[Steps, Any]] = {}
    for steps, kind in types.items():
        within.setdefault(str(steps[0]), {})[steps[1:]] = kind
    # A key that is named both whole and by a part can be no plain value, which the slow way then says.
    return {
        key: own[()]
        if len(own) == 1 and () in own
        else pa.struct(_fields({k: v for k, v in own.items() if k}))
        for key, own in within.items()
    }


def _as_bytes(value: Any) -> bytes | None:
    return None if value is None else spelled(value).encode(errors="backslashreplace")


def _may_be_rounded(column: Any) -> bool:
    return column.type == pa.float64() and bool((np.abs(np.asarray(column)) >= LARGEST_EXACT_INTEGER).any())


def _is_number(value: Any) -> bool:
    return (
        value is None or type(value) is float or (type(value) is int and abs(value) <= LARGEST_EXACT_INTEGER)
    )
