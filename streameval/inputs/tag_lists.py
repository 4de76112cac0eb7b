"""`TagLists`: a list of tags for each sentence, from any container."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from functools import reduce
from itertools import count
from operator import iconcat
from typing import Any

import numpy as np

from streameval._types import Array
from streameval.errors import Fault, InputError, bad_value
from streameval.inputs.arrays import concatenated_ranges, is_missing, is_tensor, to_array
from streameval.inputs.labels import factorize
from streameval.inputs.rows import Categorical

NO_LIST = -1  # The length of a sentence whose list of tags is missing.
_ONE_LIST_EACH = 'Pass a list of tags for each sentence, such as [["B-PER", "O"], ["O"]].'


@dataclass(frozen=True)
class TagLists:
    """The tags of many sentences, end to end and not yet checked.

    Attributes:
        tags: Each token's tag, as it was given.
        lengths: The number of tokens in each sentence, or `NO_LIST`.
        is_single: Whether the caller passed one sentence's tags, and not a list of sentences.
    """

    tags: Categorical
    lengths: Array
    is_single: bool = False

    @classmethod
    def of(cls, data: Any, name: str) -> "TagLists":
        """Read the argument `name`: nested lists, a padded array or tensor, or a column of lists."""
        if isinstance(data, TagLists):
            return data
        if hasattr(type(data), "combine_chunks") and not hasattr(data, "columns"):
            data = data.combine_chunks()
        if hasattr(type(data), "value_lengths"):  # An Arrow column of lists.
            lengths = np.array(data.value_lengths().cast("int64").fill_null(NO_LIST).to_pylist(), np.int64)
            return cls(_arrow_tags(data.flatten()), lengths)
        is_array = isinstance(data, np.ndarray) or is_tensor(data) or hasattr(data, "__array_namespace__")
        if (is_array and str(data.dtype) != "object") or hasattr(data, "columns"):
            return cls._of_array(to_array(data, name), name)
        is_column = not isinstance(data, list | tuple | np.ndarray)
        sentences = _as_list(data, name, ())
        if is_column or not sentences or any(map(_is_sentence, sentences)) or all(map(is_missing, sentences)):
            return cls._of_sentences(sentences, name)
        return cls(_encode(sentences), np.array([len(sentences)]), is_single=True)

    @classmethod
    def _of_array(cls, array: Array, name: str) -> "TagLists":
        if array.ndim not in (1, 2):
            advice = " For a score for each tag, pass their argmax." if array.ndim > 2 else ""
            raise InputError(f"{name} has shape {array.shape}.\n{_ONE_LIST_EACH}{advice}")
        values, codes = factorize(array.ravel())
        is_single = array.ndim == 1 and array.size > 0
        lengths = np.full(1 if is_single else len(array), array.shape[-1])
        return cls(Categorical(codes, values), lengths, is_single)

    @classmethod
    def _of_sentences(cls, sentences: list[Any], name: str) -> "TagLists":
        if {*map(type, sentences)} <= {list, tuple}:
            lengths = np.fromiter(map(len, sentences), np.int64, len(sentences))
        else:
            lists = [
                _as_list(tags, name, (row,)) if _is_sentence(tags) or not is_missing(tags) else None
                for row, tags in enumerate(sentences)
            ]
            lengths = np.array([NO_LIST if tags is None else len(tags) for tags in lists], np.int64)
            sentences = [tags or () for tags in lists]
        return cls(_encode(reduce(iconcat, sentences, [])), lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: Array | slice) -> "TagLists":
        counts = self.token_counts
        tokens = concatenated_ranges((counts.cumsum() - counts)[rows], counts[rows])
        return TagLists(self.tags[tokens], self.lengths[rows])

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        """Return one text for each sentence, by which a copy of a file is recognized."""
        return np.array([" ".join(map(str, tags or ())) for tags in self.to_pylist()], object)

    def to_pylist(self) -> list[list[Any] | None]:
        """Return each sentence's tags as a list, or None where they are missing."""
        tags = [*map(self.tags.values.__getitem__, self.tags.codes.tolist())]
        ends = zip(self.token_counts.cumsum().tolist(), self.lengths.tolist(), strict=True)
        return [None if length == NO_LIST else tags[stop - length : stop] for stop, length in ends]

    @property
    def token_counts(self) -> Array:
        """The number of tags in each sentence, which is 0 if its list is missing."""
        return np.maximum(self.lengths, 0)

    def without(self, sentences: Array) -> "TagLists":
        """Return the lists with those missing for which this mask is true."""
        tokens = np.flatnonzero(~sentences.repeat(self.token_counts))
        return TagLists(self.tags[tokens], np.where(sentences, NO_LIST, self.lengths), self.is_single)

    def position(self, token: int) -> tuple[int, ...]:
        """Return the index of a token in the caller's argument."""
        if self.is_single:
            return (token,)
        stops = self.token_counts.cumsum()
        sentence = int(stops.searchsorted(token, "right"))
        return sentence, int(token - stops[sentence] + self.lengths[sentence])


def _encode(tags: list[Any]) -> Categorical:
    """Number the distinct tags. This takes most of an update's time, so it makes one pass and that in C."""
    if tags and hasattr(tags[0], "tolist"):  # A tensor hashes by identity.
        tags = [tag.tolist() if hasattr(tag, "tolist") else tag for tag in tags]
    code_of: defaultdict[Any, int] = defaultdict(count().__next__)
    try:
        return Categorical(np.frombuffer(bytearray(map(code_of.__getitem__, tags)), np.uint8), list(code_of))
    except (TypeError, ValueError):  # A tag is unhashable, or there are more than a byte can number.
        values, codes = factorize(np.fromiter(tags, object, len(tags)))
        return Categorical(codes, values)


def _arrow_tags(tags: Any) -> Categorical:
    """Encode a flat Arrow column, without importing Arrow."""
    if tags.type.num_fields or hasattr(tags, "dictionary") or tags.null_count:
        return _encode(tags.to_pylist())
    encoded = tags.dictionary_encode()
    return Categorical(np.asarray(encoded.indices), encoded.dictionary.to_pylist())


def _is_sentence(item: Any) -> bool:
    """Return whether an item is a collection of tags, and not one tag."""
    return not isinstance(item, str | bytes) and isinstance(item, Iterable) and getattr(item, "ndim", 1) > 0


def _as_list(items: Any, name: str, position: tuple[int, ...]) -> list[Any]:
    """Return an ordered collection as a list. `name` and `position` locate it in an error message."""
    if not _is_sentence(items) or isinstance(items, Mapping | Set):
        raise bad_value(Fault(name, position, "where a list belongs", _ONE_LIST_EACH, value=items))
    for method in ("to_pylist", "as_py", "to_list", "tolist"):
        if hasattr(items, method):
            return list(getattr(items, method)())
    return list(items)
