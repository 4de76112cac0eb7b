"""Lists the files that the user's paths stand for, and refuses folders whose rows would be miscounted."""

import glob
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import unquote

from streameval._passwords import hide_passwords
from streameval._text import show
from streameval.errors import InputError
from streameval.files.delta import DELTA_LOG, is_delta_table, open_delta_table
from streameval.files.remote import Url, find_urls, is_url, without_secrets
from streameval.files.source import FRAME, STDIN, Source, open_source

_Location: TypeAlias = Path | Url
_HIVE_NULL, _SPARK_LOG = "__HIVE_DEFAULT_PARTITION__", "_spark_metadata"
# Each marker is a glob pattern for something that only such a folder holds.
_TABLE_FORMAT_MARKERS = {
    "a Delta": DELTA_LOG,
    "a Hudi": ".hoodie",
    "an Iceberg": "metadata/*.metadata.json*",
    "a Paimon": "snapshot/snapshot-[0-9]*",
}
_UNFINISHED_JOB_MARKERS = "_temporary/", ".spark-staging-*/"


class Part(NamedTuple):
    """One input: a file, a pipe, a frame or a Delta table. Spark's tables are folders of such parts."""

    path: Path  # For a URL or a frame, it is only the name that messages show.
    partition: dict[str, str]  # The columns that folders such as `country=DE` stand for.
    size: int | None  # In bytes. None for a frame or a pipe.
    copy: Path | None = None  # A temporary file with a pipe's bytes, which is read in its place.
    may_grow: bool = False  # Whether its last line may be half written.
    in_folder: bool = False  # Whether it was found in a folder, and not named by the user.
    frame: Any = None  # The user's table in memory, or a Delta table, in place of a file.
    url: Url | None = None  # Where a remote file is.

    @property
    def can_repeat(self) -> bool:
        """Whether the input can be read more than once, as a pipe or a stream of batches cannot."""
        is_file = self.size is not None or self.url is not None
        return is_file or hasattr(self.frame, "shape") or is_delta_table(self.frame)

    def open(self, encoding: str | None = None) -> AbstractContextManager[Source]:
        """Open the file or the pipe."""
        return open_source(self.path, self.copy or self.url, encoding)


def list_parts(
    paths: Any, *, may_be_empty: bool = False, local_only: bool = False, argument: str = "paths"
) -> list[Part]:
    """Return the inputs that a path, a URL, a list of those or a frame stands for.

    A folder with no rows is refused, unless it `may_be_empty`. With `local_only`, so are URLs and Delta
    tables. Errors call the input `argument`.
    """
    if isinstance(paths, Mapping):
        raise InputError(
            f"{argument} is a dict.\nMake a data frame of it, as with pandas.DataFrame({argument})."
        )
    if is_frame(paths):
        return [Part(FRAME, {}, None, frame=paths)]
    given = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str | bytes) else [paths]
    if not given or not all(isinstance(path, str | os.PathLike) for path in given):
        shown = show([without_secrets(path) if is_url(path) else path for path in given])
        raise InputError(
            f"{argument} is {shown if any(map(is_url, given)) else show(paths)}.\n"
            "Pass the path of a file or a folder, a list of them, or a frame."
        )
    if local_only and (url := next(filter(is_url, given), None)):
        raise InputError(
            f"{without_secrets(url)!r} is a URL, and this takes local files.\nDownload it first."
        )
    parts: dict[_Location, Part] = {}
    locations = [location for path in given for location in _locations_of(path)]
    for location in locations:
        found = _parts_at(location, local_only)
        if not found and not may_be_empty:
            raise InputError(
                f"The folder {str(location)!r} holds no rows.\nPass a folder of prediction files."
            )
        for part in found:
            if parts.setdefault(real_location(part), part) is not part:
                name = str(part.url or part.path)
                raise InputError(f"{name!r} is given twice.\nPass it once, so that it counts once.")
    named_files = [part.url or part.path for part in parts.values() if part.size and not part.in_folder]
    _refuse_files_picked_from_a_table(named_files)
    return _with_distinct_names([*parts.values()])


def single_file(path: str | os.PathLike[str]) -> Part:
    """Return the one file or pipe at a path or a URL."""
    if not is_url(path):
        return Part(Path(path), {}, None)
    first, *others = find_urls(path)
    if others or first.is_dir():
        raise InputError(f"{without_secrets(path)!r} is not one file.\nPass the URL of a file.")
    return _file_part(first, {})


def path_for_messages(path: str | os.PathLike[str]) -> Path:
    """Return a path as it is, and a URL as the path that names it in messages, which holds no secret."""
    return Path(without_secrets(path) if is_url(path) else path)


def real_location(part: Part) -> _Location:
    """Return where an input is, in a form that is the same however the user spelled it."""
    return STDIN if part.path == STDIN else (part.url or part.path).resolve()


def _locations_of(given: str | os.PathLike[str]) -> list[_Location]:
    """Return the files and folders that a path or a URL names, all of which exist."""
    if is_url(given):
        return find_urls(given)
    if (path := Path(given)) != STDIN and not path.exists():
        name = hide_passwords(str(path))  # It may be a mistyped URL.
        raise InputError(f"{name!r} does not exist.\nCheck its spelling, and the working folder.")
    return [path]


def _parts_at(location: _Location, local_only: bool) -> list[Part]:
    """Return the one input that a file or a Delta table is, or all those in a folder."""
    if location == STDIN or not location.is_dir():
        return [_file_part(location, {})]
    if local_only or not (location / DELTA_LOG).is_dir():
        return _parts_of_folder(location)
    if isinstance(location, Path):
        return [Part(location, {}, None, frame=open_delta_table(location))]
    if "*" in location.given.rpartition("@")[2]:
        raise InputError(f"{str(location)!r} is a Delta table.\nPass its own URL, with no *.")
    return [Part(Path(str(location)), {}, None, frame=open_delta_table(location.given), url=location)]


def _with_distinct_names(parts: list[Part]) -> list[Part]:
    """Number the URLs that differ only in what messages hide, since readers know an input by its name."""
    counts: Counter[Path] = Counter()
    for index, part in enumerate(parts):
        counts[part.path] += 1
        if counts[part.path] > 1:
            parts[index] = part._replace(path=Path(f"{part.path} #{counts[part.path]}"))
    return parts


def is_frame(data: Any) -> bool:
    """Return whether an object is a table. A column of paths is not, though it gives an Arrow stream too."""
    kind = type(data)
    is_column = hasattr(kind, "__len__") and (hasattr(kind, "dtype") or hasattr(kind, "num_chunks"))
    attributes = ("__arrow_c_stream__", "iloc", "collect_schema", "to_arrow_reader", "fetch_record_batch")
    return is_delta_table(data) or (not is_column and any(hasattr(kind, name) for name in attributes))


def _parts_of_folder(folder: _Location) -> list[Part]:
    """Return a folder's files. If Spark Structured Streaming wrote it, return only those in its log."""
    parts = list(_walk_folder(folder, {}))
    _refuse_if_within_a_table(folder.resolve(), [part.url or part.path for part in parts])
    if (root := _streaming_root(folder.resolve())) is None:
        return parts
    listed = _committed_names(root / _SPARK_LOG)
    absent = listed - {part.path.name for part in parts}
    if absent and root == folder.resolve():
        absent -= {*_names_under(root)}  # An empty file exists, though it is not a part.
        if absent:
            raise InputError(
                f"The log in {str(root / _SPARK_LOG)!r} lists {show(min(absent))}, which is not there.\n"
                "Copy the folder again, or pass a copy of the files without the log."
            )
    return [part for part in parts if part.path.name in listed]


def _refuse_files_picked_from_a_table(paths: list[_Location]) -> None:
    """Check files that were named one by one, as by a shell's glob, as if their folders had been named."""
    if len(paths) < 2:  # One file alone stands for itself, and not for a table.
        return
    by_folder: dict[_Location, list[_Location]] = {}
    for path in (path.resolve() for path in paths):
        by_folder.setdefault(path.parent, []).append(path)
    for folder, files in by_folder.items():
        _refuse_if_within_a_table(folder, files)
        root = _streaming_root(folder)
        if root and (unlisted := {path.name for path in files} - _committed_names(root / _SPARK_LOG)):
            raise InputError(
                f"The log in {str(root / _SPARK_LOG)!r} does not list {show(min(unlisted))}, so its rows "
                "may repeat others.\nPass the folder, and only the files in its log will be read."
            )


def _refuse_if_within_a_table(folder: _Location, files: list[_Location]) -> None:
    """Refuse files that lie within the output of an unfinished job, or within a table such as Delta's."""
    for above in _partition_folders(folder):
        _refuse_unfinished_job(above)
    if any(path.suffix == ".parquet" for path in files):  # Such tables keep their rows in Parquet.
        for above in (folder, *folder.parents):
            _refuse_table_format(above)


def _refuse_table_format(folder: _Location) -> None:
    """Refuse the folder of a Delta, Hudi, Iceberg or Paimon table, which keeps deleted rows too."""
    for kind, marker in _TABLE_FORMAT_MARKERS.items():
        if _matching_names(folder, marker):
            remedy = "Export it to Parquet, or use streameval.integrations.spark."
            if marker == DELTA_LOG:
                remedy = "Pass that folder itself. For a monitor, export the table to Parquet."
            raise InputError(
                f"{str(folder)!r} is {kind} table, whose folder keeps deleted rows too.\n{remedy}"
            )


def _refuse_unfinished_job(folder: _Location) -> None:
    for marker in _UNFINISHED_JOB_MARKERS:
        if found := _matching_names(folder, marker):
            raise InputError(
                f"{str(folder)!r} still holds {found[0]!r}, so its job is running or has failed.\n"
                "Wait for the job or run it again. If the files are whole, delete that folder."
            )


def _matching_names(folder: _Location, pattern: str) -> list[str]:
    """Return the names that a glob pattern matches in a folder, or none if the folder may not be listed."""
    if isinstance(folder, Path):
        return glob.glob(pattern, root_dir=folder)  # noqa: PTH207  (Path.glob can raise PermissionError.)
    with suppress(InputError):
        return [match.name for match in folder.matches(pattern)]
    return []


def _names_under(folder: _Location) -> Iterator[str]:
    for path in folder.iterdir():
        yield from _names_under(path) if path.is_dir() else [path.name]


def _size_of(path: _Location) -> int | None:
    return path.size if isinstance(path, Url) else path.stat().st_size


def _partition_folders(folder: _Location) -> Iterator[_Location]:
    """Yield a folder and, while its name is a partition's such as `day=1`, the folder above it."""
    yield folder
    while "=" in folder.name and folder.parent != folder:
        folder = folder.parent
        yield folder


def _streaming_root(folder: _Location) -> _Location | None:
    """Return the folder that holds the log of the Spark stream that wrote `folder`, if one did."""
    return next((root for root in _partition_folders(folder) if (root / _SPARK_LOG).is_dir()), None)


def _committed_names(log: _Location) -> set[str]:
    """Return the names of the files that a Spark stream's log lists. Their paths may be out of date."""
    logs = [path for path in log.iterdir() if path.name.removesuffix(".compact").isdigit()]
    logs.sort(key=lambda path: (int(path.name.partition(".")[0]), path.suffix))
    # A log with the suffix .compact repeats all those before it.
    first = max((index for index, path in enumerate(logs) if path.suffix), default=0)
    is_present: dict[str, bool] = {}
    for path in logs[first:]:
        with path.open("rb") as file:
            lines = file.read().splitlines()
        try:
            for entry in map(json.loads, lines[1:]):
                is_present[unquote(entry["path"].rpartition("/")[2])] = entry.get("action") != "delete"
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"Spark's log {str(path)!r} is damaged.\nCopy the folder again.") from error
    return {name for name in is_present if is_present[name]}


def _refuse_hidden_rows(entries: list[_Location]) -> None:
    """Refuse a file that is named both like the data beside it and like a marker such as _SUCCESS."""
    suffixes = {path.suffix for path in entries if not path.name.startswith((".", "_"))} - {""}
    for path in entries:
        if path.name.startswith("_") and path.suffix in suffixes and path.is_file() and _size_of(path):
            raise InputError(
                f"{str(path)!r} begins with _, which marks a file that holds no rows, but it ends as the "
                "others do.\nRename it if its rows should count. If not, move it, or name the other files."
            )


def _walk_folder(folder: _Location, partition: dict[str, str]) -> Iterator[Part]:
    """Yield the data files under a folder. `partition` has the columns that the folders above stand for."""
    _refuse_table_format(folder)
    _refuse_unfinished_job(folder)
    entries: list[_Location] = sorted(folder.iterdir(), key=lambda path: path.name)
    _refuse_hidden_rows(entries)
    for path in entries:
        column, is_partition, value = map(unquote, path.name.partition("="))
        if is_partition and path.is_dir():
            yield from _walk_folder(path, partition | {column: "" if value == _HIVE_NULL else value})
        elif path.name.startswith((".", "_", "~$")):  # Such as _SUCCESS, checksums, and Excel's locks.
            continue
        elif path.is_dir():
            yield from _walk_folder(path, partition)
        elif _size_of(path) != 0:  # Spark writes an empty file for an empty partition.
            yield _file_part(path, partition)._replace(in_folder=True)


def _file_part(path: _Location, partition: dict[str, str]) -> Part:
    if isinstance(path, Url):
        return Part(Path(str(path)), partition, path.size, url=path)
    return Part(path, partition, path.stat().st_size if path != STDIN and path.is_file() else None)
