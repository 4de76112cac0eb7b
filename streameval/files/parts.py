"""Lists the files that the user's paths stand for, and refuses folders whose rows would be miscounted."""

import glob
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from streameval._text import show
from streameval.errors import InputError
from streameval.files.source import FRAME, STDIN

_HIVE_NULL, _SPARK_LOG = "__HIVE_DEFAULT_PARTITION__", "_spark_metadata"
# Each marker is a glob pattern for something that only such a folder holds.
_TABLE_FORMAT_MARKERS = {
    "a Delta": "_delta_log",
    "a Hudi": ".hoodie",
    "an Iceberg": "metadata/*.metadata.json*",
    "a Paimon": "snapshot/snapshot-[0-9]*",
}
_UNFINISHED_JOB_MARKERS = "_temporary/", ".spark-staging-*/"


class Part(NamedTuple):
    """One input: a file, a pipe or a frame. The name is Spark's, whose tables are folders of part files."""

    path: Path
    partition: dict[str, str]  # The columns that folders such as `country=DE` stand for.
    size: int | None  # In bytes. None for a frame or a pipe.
    copy: Path | None = None  # A temporary file with a pipe's bytes, which is read in its place.
    may_grow: bool = False  # Whether its last line may be half written.
    in_folder: bool = False  # Whether it was found in a folder, and not named by the user.
    frame: Any = None  # The user's table in memory, in place of a file.

    @property
    def can_repeat(self) -> bool:
        """Whether the input can be read more than once, as a pipe or a stream of batches cannot."""
        return self.size is not None or hasattr(self.frame, "shape")


def list_parts(paths: Any, *, may_be_empty: bool = False, argument: str = "paths") -> list[Part]:
    """Return the inputs that a path, a list of paths or a frame stands for.

    A folder with no rows is refused, unless it `may_be_empty`. Errors call the input `argument`.
    """
    if isinstance(paths, Mapping):
        raise InputError(
            f"{argument} is a dict.\nMake a data frame of it, as with pandas.DataFrame({argument})."
        )
    if _is_frame(paths):
        return [Part(FRAME, {}, None, frame=paths)]
    given = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str | bytes) else [paths]
    if not given or not all(isinstance(path, str | os.PathLike) for path in given):
        raise InputError(
            f"{argument} is {show(paths)}.\nPass the path of a file or a folder, a list of them, or a frame."
        )
    parts: dict[Path, Part] = {}
    for path in map(Path, given):
        if path != STDIN and not path.exists():
            raise InputError(f"{str(path)!r} does not exist.\nCheck its spelling, and the working folder.")
        found = _parts_of_folder(path) if path != STDIN and path.is_dir() else [_file_part(path, {})]
        if not found and not may_be_empty:
            raise InputError(f"The folder {str(path)!r} holds no rows.\nPass a folder of prediction files.")
        for part in found:
            real_path = STDIN if part.path == STDIN else part.path.resolve()
            if parts.setdefault(real_path, part) is not part:
                raise InputError(f"{str(part.path)!r} is given twice.\nPass it once, so that it counts once.")
    named_files = [part.path for part in parts.values() if part.size and not part.in_folder]
    _refuse_files_picked_from_a_table(named_files)
    return list(parts.values())


def _is_frame(data: Any) -> bool:
    """Return whether an object is a table. A column of paths is not, though it gives an Arrow stream too."""
    kind = type(data)
    is_column = hasattr(kind, "__len__") and (hasattr(kind, "dtype") or hasattr(kind, "num_chunks"))
    attributes = ("__arrow_c_stream__", "iloc", "collect_schema", "to_arrow_reader", "fetch_record_batch")
    return not is_column and any(hasattr(kind, name) for name in attributes)


def _parts_of_folder(folder: Path) -> list[Part]:
    """Return a folder's files. If Spark Structured Streaming wrote it, return only those in its log."""
    parts = list(_walk_folder(folder, {}))
    _refuse_if_within_a_table(folder.resolve(), [part.path for part in parts])
    if (root := _streaming_root(folder.resolve())) is None:
        return parts
    listed = _committed_names(root / _SPARK_LOG)
    absent = listed - {part.path.name for part in parts}
    if absent and root == folder.resolve():
        absent -= {path.name for path in root.rglob("*")}  # An empty file exists, though it is not a part.
        if absent:
            raise InputError(
                f"The log in {str(root / _SPARK_LOG)!r} lists {show(min(absent))}, which is not there.\n"
                "Copy the folder again, or pass a copy of the files without the log."
            )
    return [part for part in parts if part.path.name in listed]


def _refuse_files_picked_from_a_table(paths: list[Path]) -> None:
    """Check files that were named one by one, as by a shell's glob, as if their folders had been named."""
    if len(paths) < 2:  # One file alone stands for itself, and not for a table.
        return
    by_folder: dict[Path, list[Path]] = {}
    for path in map(Path.resolve, paths):
        by_folder.setdefault(path.parent, []).append(path)
    for folder, files in by_folder.items():
        _refuse_if_within_a_table(folder, files)
        root = _streaming_root(folder)
        if root and (unlisted := {path.name for path in files} - _committed_names(root / _SPARK_LOG)):
            raise InputError(
                f"The log in {str(root / _SPARK_LOG)!r} does not list {show(min(unlisted))}, so its rows "
                "may repeat others.\nPass the folder, and only the files in its log will be read."
            )


def _refuse_if_within_a_table(folder: Path, files: list[Path]) -> None:
    """Refuse files that lie within the output of an unfinished job, or within a table such as Delta's."""
    for above in _partition_folders(folder):
        _refuse_unfinished_job(above)
    if any(path.suffix == ".parquet" for path in files):  # Such tables keep their rows in Parquet.
        for above in (folder, *folder.parents):
            _refuse_table_format(above)


def _refuse_table_format(folder: Path) -> None:
    """Refuse the folder of a Delta, Hudi, Iceberg or Paimon table, which keeps deleted rows too."""
    for kind, marker in _TABLE_FORMAT_MARKERS.items():
        if glob.glob(marker, root_dir=folder):  # noqa: PTH207  (Path.glob can raise PermissionError.)
            raise InputError(
                f"{str(folder)!r} is {kind} table, whose folder keeps deleted rows too.\n"
                "Export it to Parquet, or use streameval.integrations.spark."
            )


def _refuse_unfinished_job(folder: Path) -> None:
    for marker in _UNFINISHED_JOB_MARKERS:
        if found := glob.glob(marker, root_dir=folder):  # noqa: PTH207
            raise InputError(
                f"{str(folder)!r} still holds {found[0]!r}, so its job is running or has failed.\n"
                "Wait for the job or run it again. If the files are whole, delete that folder."
            )


def _partition_folders(folder: Path) -> Iterator[Path]:
    """Yield a folder and, while its name is a partition's such as `day=1`, the folder above it."""
    yield folder
    while "=" in folder.name:
        folder = folder.parent
        yield folder


def _streaming_root(folder: Path) -> Path | None:
    """Return the folder that holds the log of the Spark stream that wrote `folder`, if one did."""
    return next((root for root in _partition_folders(folder) if (root / _SPARK_LOG).is_dir()), None)


def _committed_names(log: Path) -> set[str]:
    """Return the names of the files that a Spark stream's log lists. Their paths may be out of date."""
    logs = [path for path in log.iterdir() if path.name.removesuffix(".compact").isdigit()]
    logs.sort(key=lambda path: (int(path.stem), path.suffix))
    # A log with the suffix .compact repeats all those before it.
    first = max((index for index, path in enumerate(logs) if path.suffix), default=0)
    is_present: dict[str, bool] = {}
    for path in logs[first:]:
        try:
            for entry in map(json.loads, path.read_bytes().splitlines()[1:]):
                is_present[unquote(entry["path"].rpartition("/")[2])] = entry.get("action") != "delete"
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"Spark's log {str(path)!r} is damaged.\nCopy the folder again.") from error
    return {name for name in is_present if is_present[name]}


def _refuse_hidden_rows(entries: list[Path]) -> None:
    """Refuse a file that is named both like the data beside it and like a marker such as _SUCCESS."""
    suffixes = {path.suffix for path in entries if not path.name.startswith((".", "_"))} - {""}
    for path in entries:
        if path.name.startswith("_") and path.suffix in suffixes and path.is_file() and path.stat().st_size:
            raise InputError(
                f"{str(path)!r} begins with _, which marks a file that holds no rows, but it ends as the "
                "others do.\nRename it if its rows should count. If not, move it, or name the other files."
            )


def _walk_folder(folder: Path, partition: dict[str, str]) -> Iterator[Part]:
    """Yield the data files under a folder. `partition` has the columns that the folders above stand for."""
    _refuse_table_format(folder)
    _refuse_unfinished_job(folder)
    entries = sorted(folder.iterdir())
    _refuse_hidden_rows(entries)
    for path in entries:
        column, is_partition, value = map(unquote, path.name.partition("="))
        if is_partition and path.is_dir():
            yield from _walk_folder(path, partition | {column: "" if value == _HIVE_NULL else value})
        elif path.name.startswith((".", "_", "~$")):  # Such as _SUCCESS, checksums, and Excel's locks.
            continue
        elif path.is_dir():
            yield from _walk_folder(path, partition)
        elif path.stat().st_size:  # Spark writes an empty file for an empty partition.
            yield _file_part(path, partition)._replace(in_folder=True)


def _file_part(path: Path, partition: dict[str, str]) -> Part:
    return Part(path, partition, path.stat().st_size if path != STDIN and path.is_file() else None)
