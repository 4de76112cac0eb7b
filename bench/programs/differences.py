"""Find the differences between two recordings, and print them in groups."""

import difflib
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

NUMBER = re.compile(r"(?<![\w.])[-+]?(?:\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?|nan\b|inf\b)")
ABSENT = "(absent)"


class Difference(NamedTuple):
    """One place at which two recordings differ."""

    category: str  # "numbers", "wording", or "structure" for keys, lengths, types and exit statuses.
    path: tuple
    old: Any
    new: Any
    relative: float = 0.0


def relative_difference(old: float, new: float) -> float:
    if repr(old) == repr(new) or old == new:
        return 0.0
    if not (math.isfinite(old) and math.isfinite(new)):
        return math.inf
    return abs(old - new) / max(abs(old), abs(new))


def find_differences(old: Any, new: Any, path: tuple) -> Iterator[Difference]:
    """Yield the differences between two JSON values. Key order, -0.0 and 1 against 1.0 all count."""
    if repr(old) == repr(new):
        return
    if type(old) is not type(new) or isinstance(old, bool) or path[-1] in ("exit status", "raises"):
        yield Difference("structure", path, old, new)
    elif isinstance(old, dict):
        for key in old | new:
            if key in old and key in new:
                yield from find_differences(old[key], new[key], (*path, key))
            else:
                yield Difference("structure", (*path, key), old.get(key, ABSENT), new.get(key, ABSENT))
        old_order, new_order = [key for key in old if key in new], [key for key in new if key in old]
        if old_order != new_order:
            yield Difference("structure", (*path, "key order"), old_order, new_order)
    elif isinstance(old, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from find_differences(*pair, (*path, index))
    elif isinstance(old, list):
        yield Difference("structure", (*path, "length"), old, new)
    elif isinstance(old, str):
        yield from find_text_differences(old, new, path)
    else:
        relative = 0.0 if path[-1] == "checksum" else relative_difference(old, new)
        yield Difference("numbers", path, old, new, relative)


def find_text_differences(old: str, new: str, path: tuple) -> Iterator[Difference]:
    """Yield the lines that differ. A line counts as wording only if its numbers are all the same."""
    old_lines, new_lines = old.split("\n"), new.split("\n")
    pairs = zip(old_lines, new_lines, strict=False)
    if len(old_lines) != len(new_lines):
        edits = difflib.SequenceMatcher(None, old_lines, new_lines).get_opcodes()
        pairs = [("\n".join(old_lines[a:b]), "\n".join(new_lines[c:d])) for _, a, b, c, d in edits]
    found = []
    for old_line, new_line in pairs:
        old_numbers, new_numbers = NUMBER.findall(old_line), NUMBER.findall(new_line)
        if len(old_numbers) != len(new_numbers):
            found.append(Difference("structure", path, old_line, new_line))
        elif old_numbers != new_numbers:
            values = ([float(text.replace(",", "")) for text in side] for side in (old_numbers, new_numbers))
            found.append(
                Difference("numbers", path, old_line, new_line, max(map(relative_difference, *values)))
            )
        elif old_line != new_line:
            found.append(Difference("wording", path, old_line, new_line))
    yield from found or [Difference("wording", path, old, new)]  # Only empty lines came or went.


def group_name(difference: Difference) -> str:
    """Return what like differences share: the words that changed, or else the last key of the path."""
    if difference.category == "wording":
        return " ".join(sorted(set(difference.old.split()) ^ set(difference.new.split())))
    return re.sub(r"\d+", "", next(key for key in reversed(difference.path) if isinstance(key, str)))


def print_example(difference: Difference, description: str) -> None:
    seed, *path = difference.path
    old, new = repr(difference.old), repr(difference.new)
    mismatches = (index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    start = max(next(mismatches, 0) - 60, 0)
    print(f"    {seed}: {description[:300]}\n    at {' / '.join(map(str, path))}")
    print(f"    - {old[start : start + 160]}\n    + {new[start : start + 160]}")


def print_differences(old: dict, new: dict, limit: int) -> int:
    """Print an example from each of the largest groups, and return the number of differences."""
    programs, differences = old | new, []
    for seed in programs:
        sides = (side[seed]["results"] if seed in side else ABSENT for side in (old, new))
        differences += find_differences(*sides, (seed,))

    for category in ("numbers", "structure", "wording"):
        found = [difference for difference in differences if difference.category == category]
        groups = defaultdict(list)
        for difference in found:
            groups[group_name(difference)].append(difference)
        print(f"{category.upper()}: {len(found)} differences in {len(groups)} groups.")
        for group in sorted(groups.values(), key=len, reverse=True)[:limit]:
            print(f"  {len(group)} in {len({difference.path[0] for difference in group})} programs, such as")
            print_example(group[0], programs[group[0].path[0]]["description"])
        if len(groups) > limit:
            print(f"  Pass --limit to see {len(groups) - limit} more groups.")
        if found and category == "numbers":
            largest = max(found, key=lambda difference: difference.relative)
            print(f"  The largest relative difference is {largest.relative:.3g}:")
            print_example(largest, programs[largest.path[0]]["description"])
    print(f"{len({difference.path[0] for difference in differences})} of {len(programs)} programs differ.")
    return len(differences)
