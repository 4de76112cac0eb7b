"""Parses cells that each hold the tags of one sentence: as a list, or as text such as `B-PER I-PER O`."""

import re
from dataclasses import replace

import pyarrow as pa

from streameval.files.cells import MISSING_TEXTS, CellError, cell_text, read_distinct
from streameval.files.labels import parse_label
from streameval.files.lists import NUMPY_SCALAR, has_brackets, is_list
from streameval.inputs.rows import Categorical
from streameval.inputs.tag_lists import TagLists

_TAG = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,;|]+)""")
_NEEDS_PATTERN = re.compile("""[,;|'"]""")


def parse_tag_lists(column: pa.Array) -> TagLists:
    """Return each cell's tags. A tag that spells a number becomes that number."""
    if is_list(column):
        lists = TagLists.of(column, "")
    else:
        distinct, codes = read_distinct(column, _split_tags)
        lists = TagLists.of(distinct, "")[codes]
    values = [_as_tag(cell_text(tag)) if isinstance(tag, str | bytes) else tag for tag in lists.tags.values]
    return replace(lists, tags=Categorical(lists.tags.codes, values))


def refuse_one_token_per_row(column: pa.Array, lists: TagLists) -> None:
    """Refuse the first rows of a file in which each row is a token, and so would count as a sentence."""
    if len(lists) > 1 and lists.lengths.max() == 1 and not (is_list(column) or has_brackets(column)):
        remedy = (
            "Give each sentence one row, with its tags in a list or parted by spaces. If each sentence is "
            "one token, put its tag in square brackets."
        )
        raise CellError(int(lists.lengths.argmax()), "and each row seems to be one token", remedy)


def _split_tags(text: str) -> list[str] | None:
    """Return the tags in a cell's text, or None if it marks a missing value.

    >>> [_split_tags(text) for text in ("B-PER O", "['B-work of art' 'O']", "[0, 3]", "[]", "")]
    [['B-PER', 'O'], ['B-work of art', 'O'], ['0', '3'], [], None]
    """
    if text.lower() in MISSING_TEXTS:
        return None
    if text[0] + text[-1] in ("[]", "()", "{}"):
        text = re.sub(NUMPY_SCALAR, r"\1", text[1:-1])
    return [*map("".join, _TAG.findall(text))] if _NEEDS_PATTERN.search(text) else text.split()


def _as_tag(text: str) -> str | int:
    number = parse_label(text := text.strip())
    return number if isinstance(number, int) and not text.isalpha() else text  # TRUE is no tag number.
