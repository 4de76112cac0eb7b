"""Finds which rows of a file without ids an earlier file has brought already.

Two servers' logs often share rows by chance, so a match alone shows nothing. An *overlap* is a run of equal
rows that is too long for chance, and that goes on until one of the two files ends, in both directions. A file
that *resembles* an earlier one far beyond chance in any other way is left for the user to decide on.
docs/methods/overlaps.md has the method.
"""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from streameval._types import Array
from streameval.monitoring.store.row_hashes import NOT_STORED, RowHashes, mix

_BITS_BEYOND_CHANCE = 22  # Chance gives a run with this much information once in four million tries.
_ROWS_OF_EVIDENCE = 1 << 17  # How common each row is, is estimated from about this many around a run.
_POLYNOMIAL_BASE = np.uint64(0xD1342543DE82EF95)
_MIN_SHARE, _MIN_Z_SCORE = 0.25, 6.0  # Of the rows that chance leaves unmatched, and in standard deviations.
_SHUFFLES, _ROWS_PER_SHUFFLE, _ROWS_PER_TEST = 24, 16, 20_000
_MIN_DISTINCT_ROWS, _MIN_EXCESS_OF_FULL_MATCH = 20, 6
_MAX_ROWS_OF_SMALL_FILE, _MIN_ROWS_IN_ORDER = 64, 16
# The ways in which two rows can be versions of one: by the fields that agree, beside the time.
_WHOLE_ROW: tuple[str, ...] = "slices", "truth", "output"
_RELABELLED, _RESCORED, _RESLICED = ("slices", "output"), ("slices", "truth"), ("truth", "output")
_WAYS: dict[tuple[str, ...], str] = {
    _WHOLE_ROW: "but they do not line up",
    _RELABELLED: "with other labels",
    _RESCORED: "with other scores",
    _RESLICED: "with other slice values",
}
_MAX_PIECES = 8  # Replacing some labels can leave a file in thousands of pieces.
_ROTATED = r"([.-]\d[\d_-]*)?(\.(gz|zstd?|xz|bz2))?"  # What rotating a log adds to its name.


class File(NamedTuple):
    """A file's name and all its rows."""

    name: str
    rows: RowHashes


class Resemblance(NamedTuple):
    """How a new file resembles earlier ones."""

    names: list[str]
    matching_rows: int
    how: str


@dataclass
class Plan:
    """What to do with each row of a new file.

    Attributes:
        repeats: The arrival of the stored row that each row repeats, or `NOT_STORED`.
        rivals: The arrival of the stored row of which each row is another version, or `NOT_STORED`.
        resemblance: Set if the file resembles an earlier one, in which case the user must say what counts.
    """

    repeats: Array
    rivals: Array
    resemblance: Resemblance | None = None

    @classmethod
    def for_new_rows(cls, count: int) -> "Plan":
        return cls(np.full(count, NOT_STORED), np.full(count, NOT_STORED))


def make_plan(
    new: File, committed: int, earlier: Iterable[File], of_same_source: Array, *, only_overlaps: bool = False
) -> Plan:
    """Compare a file with the earlier ones of the same period.

    Its first `committed` rows are stored already, as the rows whose arrivals are in `of_same_source`.
    """
    plan, earlier = Plan.for_new_rows(len(new.rows)), list(earlier)
    if not earlier:
        return plan
    columns = set.intersection(*(file.rows.slice_columns() for file in (new, *earlier)))
    _mark_overlaps(plan.repeats, new, earlier, columns)
    if only_overlaps:
        return plan

    # What the overlaps leave unexplained is compared with each earlier file, and what is then left with all
    # of them together. In the other order, a copy could be paired with the rows of an independent log.
    for is_pooled in (False, True):
        is_open = (plan.repeats == NOT_STORED) & (plan.rivals == NOT_STORED)
        open_rows = committed + np.flatnonzero(is_open[committed:])
        explained = np.unique(np.concatenate([plan.repeats, plan.rivals, of_same_source, [NOT_STORED]]))
        others = [File(name, rows[~_is_in_sorted(rows.arrived, explained)]) for name, rows in earlier]
        others = [file for file in others if len(file.rows)]
        if not len(open_rows) or not others or (is_pooled and len(others) == 1):
            break
        rest = File(new.name, new.rows[open_rows])
        if is_pooled:
            found = _resemblance(rest, File("", _pooled(others)), columns)
            resembling = [(file, found) for file in others if found]
        else:
            resembling = [(file, found) for file in others if (found := _resemblance(rest, file, columns))]
        if resembling:
            files = [file for file, _ in resembling]
            names = [*dict.fromkeys(file.name for file in files)]
            plan.resemblance = plan.resemblance or resembling[0][1]._replace(names=names)
            _pair_off(plan, open_rows, rest.rows, _pooled(files), columns)
    return plan


def has_predictions_of(new: RowHashes, old: RowHashes) -> bool:
    """Return whether rows that come without labels match those of an earlier file far beyond chance."""
    old = old[old.arrived != NOT_STORED]
    if not len(old):
        return False
    columns = new.slice_columns() & old.slice_columns()
    return _resemblance(File("new", new), File("old", old), columns, ways=[_RELABELLED]) is not None


def are_one_log(old_name: str, new_name: str) -> bool:
    """Return whether a file has the name of an earlier one, or a name that rotating that one would give it.

    >>> [are_one_log("web.csv", name) for name in ("web.csv.2.gz", "web.1.csv", "web-2026-03-01.csv")]
    [True, True, True]
    >>> are_one_log("web.csv", "web-2.csv"), are_one_log("log.1.csv", "log.2.csv")
    (False, False)
    """
    old, new = PurePath(old_name), PurePath(new_name)
    current = PurePath(re.sub(rf"(\.[A-Za-z]+){_ROTATED}$", r"\1", old.name, count=1))
    stem, suffix = re.escape(current.stem), re.escape(current.suffix)
    rotated = rf"{stem}(\.\d+|[._-]\d{{4}}[\d_-]*)?{suffix}{_ROTATED}"
    return old.parent == new.parent and bool(re.fullmatch(rotated, new.name))


def _mark_overlaps(repeats: Array, new: File, earlier: list[File], columns: set[str]) -> None:
    """Fill in `repeats` for each run of rows that a new file has in common with an earlier one."""
    new_keys, short_files = _keys(new.rows, columns), []

    def mark(start: int, arrived: Array) -> None:
        np.copyto(repeats[start : start + len(arrived)], arrived, where=arrived != NOT_STORED)

    for file in earlier:
        for piece in _pieces(file.rows):
            start, old_start, length = _longest_alignment(new_keys, _keys(piece, columns))
            is_whole = length == len(file.rows)
            has_grown = start == 0 and is_whole and are_one_log(file.name, new.name)
            if has_grown or _is_overlap(new.rows, start, piece, old_start, length, _WHOLE_ROW):
                mark(start, piece.arrived[old_start : old_start + length])
                if piece is file.rows:
                    break
            elif is_whole:
                short_files.append((start, piece.arrived))
    # A file that is too short to stand out alone still counts if it directly follows or precedes an overlap,
    # as it does when logs are concatenated.
    short_files.sort(key=lambda short: short[0])
    for start, arrived in [*short_files, *short_files[::-1]]:
        stop = start + len(arrived)
        is_free = (repeats[start:stop] == NOT_STORED).all()
        if is_free and (repeats[max(start - 1, 0) : stop + 1] != NOT_STORED).any():
            mark(start, arrived)


def _is_overlap(
    new: RowHashes, start: int, old: RowHashes, old_start: int, length: int, fields: tuple[str, ...]
) -> bool:
    """Return whether a run in which two files agree on these fields is beyond chance for the longer one."""
    longer, first = (new, start) if len(new) >= len(old) else (old, old_start)
    return is_beyond_chance(longer, first, length, fields)


def is_beyond_chance(rows: RowHashes, start: int, length: int, fields: tuple[str, ...] = _WHOLE_ROW) -> bool:
    """Return whether another log is very unlikely to have this run of a file's rows by chance."""
    if length < 2:
        return False
    first = max(start - _ROWS_OF_EVIDENCE // 2, 0)
    # A long run may begin with a dull stretch, so each part of it gets its turn.
    for part_start in range(first, start + length, _ROWS_OF_EVIDENCE):
        part = rows[part_start : part_start + _ROWS_OF_EVIDENCE]
        bits = _information(part, fields)[max(start - part_start, 0) : start + length - part_start].sum()
        # A run that neither begins nor ends the file had a chance at each row with its first time.
        is_inside = start > 0 and start + length < len(rows)
        tries = np.count_nonzero(part.time == rows.time[start]) if is_inside else 1
        if bits >= _BITS_BEYOND_CHANCE + math.log2(max(tries, 1)):
            return True
    return False


def _information(rows: RowHashes, fields: tuple[str, ...]) -> Array:
    """Return how surprising each row is in bits, judging by the other rows and by the one before it."""
    gaps = np.diff(rows.time, prepend=rows.time[0])
    contents = mix(*(rows.slices.codes if name == "slices" else getattr(rows, name) for name in fields), gaps)
    counts, row_count = _multiplicities(contents), len(rows)
    singles, pairs = int((counts == 1).sum()), int((counts == 2).sum())
    # A row that occurs once is rarer than it seems, by the estimate of Good and Turing.
    chances = np.where(counts == 1, min((pairs + 1) / max(singles, 1), 1), counts) / row_count
    previous = np.roll(contents, 1)
    after_previous = (_multiplicities(mix(previous, contents)) - 1 + chances) / _multiplicities(previous)
    return np.asarray(-np.log2(np.maximum(chances, after_previous)))


def _multiplicities(keys: Array) -> Array:
    """Return how many rows have each row's key."""
    _, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[codes]


def _keys(rows: RowHashes, columns: set[str], fields: tuple[str, ...] = _WHOLE_ROW) -> Array:
    """Return a hash of each row's time and these fields."""
    return mix(rows.time, _contents(rows, columns, fields))


def _contents(rows: RowHashes, columns: set[str], fields: tuple[str, ...]) -> Array:
    """Return a hash of these fields of each row, without its time."""
    return mix(*(rows.slice_hashes(columns) if name == "slices" else getattr(rows, name) for name in fields))


def _pieces(rows: RowHashes) -> Iterator[RowHashes]:
    """Yield a whole file and, if some of its rows were deleted, the longest stretches of the others."""
    yield rows
    edges = np.flatnonzero(np.diff(rows.arrived != NOT_STORED, prepend=False, append=False))
    starts, stops = edges[::2], edges[1::2]
    for piece in np.argsort(starts - stops, kind="stable")[:_MAX_PIECES]:
        if stops[piece] - starts[piece] < len(rows):
            yield rows[starts[piece] : stops[piece]]


def _longest_alignment(new: Array, old: Array) -> tuple[int, int, int]:
    """Slide two sequences past each other, and find where all the keys that face each other are equal.

    It returns the start in `new`, the start in `old` and the length of the longest such run, which may be 0.
    """
    in_new, in_old = np.flatnonzero(new == old[0]), np.flatnonzero(old == new[0])
    if not len(in_new) and not len(in_old):
        return 0, 0, 0
    new_starts = np.concatenate([in_new, np.zeros_like(in_old)])
    old_starts = np.concatenate([np.zeros_like(in_new), in_old])
    lengths = np.minimum(len(new) - new_starts, len(old) - old_starts)
    if len(lengths) > 2:  # Polynomial hashes, modulo 2**64, test all the candidates at once.
        powers = np.cumprod(np.full(max(len(new), len(old)), _POLYNOMIAL_BASE))
        new_sums, old_sums = (
            np.append(np.uint64(0), np.cumsum(keys * powers[: len(keys)])) for keys in (new, old)
        )
        of_new = (new_sums[new_starts + lengths] - new_sums[new_starts]) * powers[old_starts]
        lengths[of_new != (old_sums[old_starts + lengths] - old_sums[old_starts]) * powers[new_starts]] = 0
    for best in np.argsort(-lengths, kind="stable"):
        start, old_start, length = int(new_starts[best]), int(old_starts[best]), int(lengths[best])
        if np.array_equal(new[start : start + length], old[old_start : old_start + length]):
            return start, old_start, length
    return 0, 0, 0


def _pooled(files: list[File]) -> RowHashes:
    """Return the stored rows of several files, each once."""
    rows = RowHashes.concatenate([file.rows for file in files])
    return rows[np.unique(rows.arrived, return_index=True)[1]]


def _resemblance(
    new: File, old: File, columns: set[str], ways: Iterable[tuple[str, ...]] = _WAYS
) -> Resemblance | None:
    """Return how two files match far beyond chance in the period that they share, if they do."""
    earliest, latest = (
        max(new.rows.time.min(), old.rows.time.min()),
        min(new.rows.time.max(), old.rows.time.max()),
    )
    sides = [rows[(rows.time >= earliest) & (rows.time <= latest)] for rows in (new.rows, old.rows)]
    if not (possible := min(map(len, sides))):
        return None
    # A few rows can pass no test of chance, but one name and one period do not make two logs.
    is_small_copy = new.name == old.name and earliest < latest and possible <= _MAX_ROWS_OF_SMALL_FILE
    rows, is_new = RowHashes.concatenate(sides), np.arange(sum(map(len, sides))) < len(sides[0])
    sample = _sample_in_time_order(rows.time)
    rows, is_new_in_sample = rows[sample], is_new[sample]
    for fields in ways:
        if fields == _RESLICED and all(np.ptp(side.slices.codes) == 0 for side in sides):
            continue  # The files are partitions, such as one for each country, so their rows differ.
        contents, how = _contents(rows, columns, fields), _WAYS[fields]
        if is_small_copy and _count_matches(mix(rows.time, contents), is_new_in_sample) == possible:
            return Resemblance([old.name], possible, how)
        if _matches_beyond_chance(rows.time, contents, is_new_in_sample):
            keys = np.concatenate([_keys(side, columns, fields) for side in sides])
            return Resemblance([old.name], _count_matches(keys, is_new), how)
        # Rows that have kept their order stand out much sooner, above all where few labels are positive.
        start, old_start, length = _longest_alignment(*(_keys(side, columns, fields) for side in sides))
        if length >= max(_MIN_ROWS_IN_ORDER, _MIN_SHARE * possible) and _is_overlap(
            sides[0], start, sides[1], old_start, length, fields
        ):
            return Resemblance([old.name], length, how)
    return None


def _sample_in_time_order(ticks: Array) -> Array:
    """Return the indexes of all the rows at some evenly spread times, which are enough for a test."""
    _, codes = np.unique(ticks, return_inverse=True)
    sample = np.flatnonzero(codes % max(len(ticks) // _ROWS_PER_TEST, 1) == 0)
    return sample[np.argsort(ticks[sample], kind="stable")]


def _matches_beyond_chance(ticks: Array, contents: Array, is_new: Array) -> bool:
    """Test whether far more rows match than do once the contents of rows that are close in time are shuffled.

    The shuffle mixes the two files. So it keeps whatever two independent logs share, such as an outage.
    """
    possible = min(np.count_nonzero(is_new), np.count_nonzero(~is_new))
    if not (observed := _count_matches(mix(ticks, contents), is_new)) or observed < _MIN_SHARE * possible:
        return False
    blocks = np.searchsorted(ticks, ticks) // _ROWS_PER_SHUFFLE  # The rows of one time stay in one block.
    random, by_chance = np.random.default_rng(0), []
    for _ in range(_SHUFFLES):
        shuffled = contents[np.argsort(blocks + random.random(len(blocks)))]
        by_chance.append(_count_matches(mix(ticks, shuffled), is_new))
        if by_chance[-1] >= observed:
            return False
    expected = float(np.mean(by_chance))
    # Two independent logs hardly ever have each of many different rows equally often, so less will do.
    if 2 * observed == len(ticks) and len(np.unique(mix(ticks, contents))) >= _MIN_DISTINCT_ROWS:
        return observed - expected >= _MIN_EXCESS_OF_FULL_MATCH
    deviation = max(float(np.std(by_chance, ddof=1)), math.sqrt(expected * (1 - expected / possible) + 1))
    return observed - expected >= max(_MIN_SHARE * (possible - expected), _MIN_Z_SCORE * deviation)


def _count_matches(keys: Array, is_new: Array) -> int:
    """Return how many new rows can each be given an old row of their own with the same key."""
    _, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
    new_counts = np.bincount(codes[is_new], minlength=len(counts))
    return int(np.minimum(new_counts, counts - new_counts).sum())


def _pair_off(plan: Plan, positions: Array, new: RowHashes, old: RowHashes, columns: set[str]) -> None:
    """Give each new row at most one old row: an equal one if there is one, or else another version of it."""
    changed: list[tuple[str, ...]] = [_RELABELLED, _RESCORED, _RESLICED]
    for partners, ways in ((plan.repeats, [_WHOLE_ROW]), (plan.rivals, changed), (plan.rivals, changed)):
        # The way that pairs more rows goes first, since pairs that the other finds by chance would spoil it.
        in_new, in_old = max((_pairs(new, old, columns, way) for way in ways), key=lambda both: len(both[0]))
        partners[positions[in_new]] = old.arrived[in_old]
        left = np.delete(np.arange(len(new)), in_new)
        positions, new, old = positions[left], new[left], old[np.delete(np.arange(len(old)), in_old)]


def _pairs(new: RowHashes, old: RowHashes, columns: set[str], fields: tuple[str, ...]) -> tuple[Array, Array]:
    """Return the indexes in `new` and in `old` of as many pairs of rows as can agree on these fields."""
    new_keys, old_keys = (_numbered(_keys(rows, columns, fields)) for rows in (new, old))
    _, in_new, in_old = np.intersect1d(new_keys, old_keys, return_indices=True)
    return in_new, in_old


def _numbered(keys: Array) -> Array:
    """Return keys that are all different, by mixing in how many earlier rows have the same one."""
    order = np.argsort(keys, kind="stable")
    ranks = np.empty(len(keys), np.intp)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return mix(keys, ranks)


def _is_in_sorted(values: Array, ascending: Array) -> Array:
    return np.asarray(ascending[np.searchsorted(ascending, values) % len(ascending)] == values)
