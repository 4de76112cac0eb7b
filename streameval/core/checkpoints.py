"""The `state_dict` of a training checkpoint, which records the rank of the process that saved it.

Frameworks tend to write one rank's checkpoint and load it on every rank. That is right if each rank held all
the rows, and wrong if they go on to `sync`. So a load only notes the origin, and `sync` compares the origins.
"""

import io
import re
import sys
import weakref
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from streameval.errors import FormatError, warn
from streameval.saving.archive import Archive

USE_ALL_RANKS = "Checkpoint streameval.integrations.torch.AllRanks(ev), which resumes on any number of ranks."
_STATE_DICT_KEY = "streameval"
_RANK_COMMENT = re.compile(rb"rank (\d+) of (\d+)\Z")
_MAX_COMMENT_BYTES = 40


class Origin(NamedTuple):
    """Where an accumulator's rows came from, if they were loaded from a checkpoint or gathered by `sync`."""

    rank: int
    ranks: int  # The world size when the state was saved.
    checksum: int | None  # None if there were no rows.
    is_synced: bool = False  # Whether `sync` gathered them, so that they are the rows of all ranks.


# The key is the accumulator's id. An attribute would be saved with a user's state, and a user's class may
# have no hash. The weak reference removes the entry when the accumulator is freed.
_ORIGINS: dict[int, tuple[weakref.ref[object], Origin]] = {}


def origin_of(accumulator: object) -> Origin | None:
    """Return the origin of an accumulator's rows, or None if they all came through its `update`."""
    _, origin = _ORIGINS.get(id(accumulator), (None, None))
    return origin


def set_origin(accumulator: object, origin: Origin | None) -> None:
    """Record the origin of an accumulator's rows, or with None, forget it."""
    key, origins = id(accumulator), _ORIGINS  # At exit, the callback may run after the globals are gone.
    if origin is None:
        origins.pop(key, None)
    else:
        origins[key] = weakref.ref(accumulator, lambda _: origins.pop(key, None)), origin


def rank_and_world_size() -> tuple[int, int]:
    """Return this process's rank and the number of ranks, which are 0 and 1 without torch.distributed."""
    dist = sys.modules.get("torch.distributed")
    if dist is None or not dist.is_available() or not dist.is_initialized():
        return 0, 1
    return dist.get_rank(), dist.get_world_size()


def pack_state_dict(state: bytes, *, has_all_ranks: bool) -> dict[str, Any]:
    """Wrap saved state in a dict, and mark it with this rank unless it holds the rows of all ranks."""
    rank, world_size = rank_and_world_size()
    if world_size > 1 and not has_all_ranks:
        # The mark is the archive's comment. torch.distributed.checkpoint would fail to find a second key
        # in older checkpoints.
        stream = io.BytesIO(state)
        with Archive(stream, "a") as archive:
            archive.comment = b"rank %d of %d" % (rank, world_size)
        state = stream.getvalue()
    # Before 2.5, torch.load(weights_only=True) takes text and refuses bytes.
    torch = sys.modules.get("torch")
    takes_bytes = torch is None or torch.__version__ >= (2, 5)
    return {_STATE_DICT_KEY: state if takes_bytes else state.decode("latin-1")}


def unpack_state_dict(state_dict: object) -> bytes:
    """Return the saved state that `pack_state_dict` wrapped."""
    if not isinstance(state_dict, Mapping) or _STATE_DICT_KEY not in state_dict:
        raise FormatError("This is not an accumulator's state.\nPass the dict that state_dict() returned.")
    state: bytes | str = state_dict[_STATE_DICT_KEY]
    return state.encode("latin-1", "replace") if isinstance(state, str) else state


def read_origin(state: bytes, empty_state: bytes) -> Origin:
    """Return the origin of saved state, and warn if there are now fewer ranks than when it was saved."""
    comment = _RANK_COMMENT.search(state[-_MAX_COMMENT_BYTES:])
    rank, saved_world_size = map(int, comment.groups()) if comment else (0, 1)
    is_empty = state.startswith(empty_state[:-2])  # A zip ends with its comment's length, in two bytes.
    _, world_size = rank_and_world_size()
    if saved_world_size > world_size and not is_empty:
        warn(
            f"This state was saved by rank {rank} of {saved_world_size}, and there are fewer ranks now. "
            "Unless each held all the rows, or you merge their states, the others' rows are missing. "
            f"{USE_ALL_RANKS}"
        )
    return Origin(rank, saved_world_size, None if is_empty else zlib.crc32(state))
