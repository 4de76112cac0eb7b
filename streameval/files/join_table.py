"""`JoinTable`: one of the tables in a join by id, such as the labels or one model's predictions."""

import shutil
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streameval._text import show
from streameval.core.columns import ColumnMapping
from streameval.errors import InputError
from streameval.files.arrow_readers import as_arrow_stream
from streameval.files.cells import CellError, cell_text, refuse_rows
from streameval.files.chunks import AbsentColumnError, Chunk
from streameval.files.duplicates import Batch
from streameval.files.feed import Feed, ParsedChunk
from streameval.files.id_matching import id_keys
from streameval.files.options import ReadOptions
from streameval.files.parts import Part
from streameval.files.spool import ColumnKey, Columns, columns_of
from streameval.files.tables import TableReader
from streameval.files.values import na_to_null
from streameval.inputs.schema import Role, Schema


@dataclass
class JoinTable:
    """The files of one table in a join, and what is to be read from them.

    Attributes:
        name: What messages call it, within a sentence.
        parts: Its inputs, all of which can be read more than once.
        id_columns: The columns that name a row: its id, after its query in a ranking.
        names: The other columns that are read.
        model: The model whose output it holds, if each model has a table of its own.
        holds_labels: Whether it is a table of labels, which has no model's output.
    """

    name: str
    parts: list[Part]
    id_columns: Sequence[str]
    names: list[str]
    model: str | None = None
    holds_labels: bool = False

    def reader(self, options: ReadOptions, *more_names: str) -> TableReader:
        """Return a reader of the table's columns."""
        return TableReader(
            self.parts, [*dict.fromkeys([*self.id_columns, *self.names, *more_names])], options
        )

    def absence_of(self, name: str, options: ReadOptions) -> AbsentColumnError | None:
        """Return the error that reading one more column would raise, or None if the table has it."""
        try:
            self.reader(options, name).first_chunk()
        except AbsentColumnError as error:
            return error
        return None


@dataclass
class JoinFeed:
    """The parsed rows of one `JoinTable`. It can say afterwards where in its files a row was."""

    table: JoinTable
    mapping: ColumnMapping
    feed: Feed
    reader: TableReader
    options: ReadOptions
    row_count: int = 0
    # For each chunk so far, the number of its first row, and its part with its own number in that part.
    _chunk_starts: list[int] = field(default_factory=list)
    _chunk_places: list[tuple[Part, int]] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        table: JoinTable,
        columns: Mapping[str, Any],
        schema: Schema,
        options: ReadOptions,
        joined_with: "JoinFeed | None",
    ) -> "JoinFeed":
        """Return the feed of a table whose `columns` give some of the arguments that `schema` describes."""
        arguments = {
            name: argument._replace(required=False)
            for name, argument in schema.arguments.items()
            if argument.role is not Role.TIME or columns.get(name) is not None
        }
        has_all_models = isinstance(columns.get(schema.model_argument), Mapping)
        partial = replace(schema, arguments=arguments, models=schema.models if has_all_models else ())
        mapping, reader = ColumnMapping(partial, **columns), table.reader(options)
        feed = Feed(mapping, table.parts, options, reader, joined_with.feed if joined_with else None)
        feed.has_labels = schema.takes("y_true")
        return cls(table, mapping, feed, reader, options)

    @cached_property
    def keys(self) -> dict[ColumnKey, str]:
        """The key of each array that `read` gives, with the name of its column, or of the first of those."""
        keys = columns_of(self._by_model(self.mapping.batch(lambda _, name: np.array([name], object))))
        return {key: names.flat[0] for key, names in keys.items()}

    def read(self, progress: Callable[[int, int], None]) -> Iterator[tuple[Chunk, Columns]]:
        """Yield each chunk with its parsed columns. `progress` gets the number of its bytes and its rows."""
        for part in self.table.parts:
            for number, parsed in enumerate(self.feed.parsed_chunks(part)):
                self._chunk_starts.append(self.row_count)
                self._chunk_places.append((part, number))
                self.row_count += parsed.chunk.row_count
                yield parsed.chunk, columns_of(self._by_model(parsed.batch))
                progress(parsed.size, parsed.chunk.row_count)

    def ids_in(self, chunk: Chunk) -> list[pa.Array]:
        """Return each column of a chunk's ids. A missing id is refused, unless such rows are skipped."""
        return [self._ids(chunk, name) for name in self.table.id_columns]

    def error_at(self, row: int, message: str) -> InputError:
        """Return an error that begins with the file and the line of one of the table's rows."""
        parsed, row_in_chunk = self.find(row)
        return parsed.chunk.error_at(row_in_chunk, message)

    def place_of(self, row: int) -> str:
        """Return the file and the line of one of the table's rows, for the middle of a sentence."""
        place = str(self.error_at(row, "")).removesuffix(": ")
        return place[0].lower() + place[1:]

    def find(self, row: int) -> tuple[ParsedChunk, int]:
        """Read again the chunk that has one of the table's rows, and return it with the row's place in it."""
        index = bisect_right(self._chunk_starts, row) - 1
        (part, number), row_in_chunk = self._chunk_places[index], row - self._chunk_starts[index]
        chunk = next(islice(self.reader.reread(part), number, None), None)
        if chunk is None or row_in_chunk >= chunk.row_count:
            raise InputError(f"The rows of {self.table.name} changed while they were read.\nRun again.")
        return ParsedChunk({}, 0, part, chunk), row_in_chunk

    def _by_model(self, batch: Batch) -> Batch:
        """Return a batch with its output under the name of the table's model, if it has one."""
        model, argument = self.table.model, self.mapping.schema.model_argument
        return batch if model is None else batch | {argument: {model: batch[argument]}}

    def _ids(self, chunk: Chunk, name: str) -> pa.Array:
        try:
            keys = id_keys(na_to_null(chunk.columns[name], self.options.na))
            if keys.null_count and not self.mapping.schema.skips_missing:
                is_missing = keys.is_null().to_numpy(zero_copy_only=False)
                refuse_rows(is_missing, "so the row cannot be joined", "Give every row an id.")
        except CellError as error:
            value = chunk.columns[name][error.row].as_py()
            shown = show(cell_text(value)) if cell_text(value).strip() else "empty"
            problem = f"column {show(name)} is {shown}, {error.problem}.\n"
            raise chunk.error_at(error.row, problem + error.remedy) from None
        return keys


def made_repeatable(part: Part, copy: Path) -> Part:
    """Return an input that can be read more than once. A pipe or a stream is first written to `copy`."""
    if part.can_repeat and not (part.url and part.url.is_stream):  # A download is made only once too.
        return part
    if part.frame is None:
        with part.open() as source, copy.open("wb") as file:
            shutil.copyfileobj(source, file)
    else:
        batches = as_arrow_stream(part.frame)
        with pa.ipc.new_stream(str(copy), batches.schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
    return part._replace(size=copy.stat().st_size, copy=copy, frame=None)
