"""A state in a training checkpoint, which remembers the rank that saved it.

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
_KEY = "streameval"
_STAMP = re.compile(rb"rank (\d+) of (\d+)\Z")


class Origin(NamedTuple):
    """Where an accumulator's rows came from, if not through its own `update` alone."""

    rank: int
    ranks: int
    checksum: int | None  # None if there were no rows.
    is_synced: bool = False


# By id, since an attribute would be stored with a user's state, and their class may have no hash.
_ORIGINS: dict[int, tuple[Any, Origin]] = {}


def origin_of(owner: object) -> Origin | None:
    return _ORIGINS.get(id(owner), (None, None))[1]


def set_origin(owner: object, origin: Origin | None) -> None:
    key, origins = id(owner), _ORIGINS
    if origin is None:
        origins.pop(key, None)
    else:
        origins[key] = weakref.ref(owner, lambda _: origins.pop(key, None)), origin


def rank_and_ranks() -> tuple[int, int]:
    dist = sys.modules.get("torch.distributed")
    if dist is None or not dist.is_available() or not dist.is_initialized():
        return 0, 1
    return dist.get_rank(), dist.get_world_size()


def packed(state: bytes, *, of_all_ranks: bool) -> dict[str, Any]:
    rank, ranks = rank_and_ranks()
    if ranks > 1 and not of_all_ranks:
        # The archive's comment, since torch.distributed.checkpoint would miss a second key in older saves.
        with Archive(stream := io.BytesIO(state), "a") as archive:
            archive.comment = b"rank %d of %d" % (rank, ranks)
        state = stream.getvalue()
    # Before 2.5, torch.load(weights_only=True) takes text and refuses bytes.
    takes_bytes = (torch := sys.modules.get("torch")) is None or torch.__version__ >= (2, 5)
    return {_KEY: state if takes_bytes else state.decode("latin-1")}


def unpacked(state_dict: object) -> Any:
    if not isinstance(state_dict, Mapping) or _KEY not in state_dict:
        raise FormatError("This is not an accumulator's state.\nPass the dict that state_dict() returned.")
    state = state_dict[_KEY]
    return state.encode("latin-1", "replace") if isinstance(state, str) else state


def origin_in(state: bytes, empty: bytes) -> Origin:
    """It warns if too few ranks are left to hold what was saved."""
    stamp = _STAMP.search(state[-40:])
    rank, ranks = map(int, stamp.groups()) if stamp else (0, 1)
    is_empty = state[: len(empty) - 2] == empty[:-2]  # The last two bytes give the comment's length.
    if ranks > rank_and_ranks()[1] and not is_empty:
        warn(
            f"This state was saved by rank {rank} of {ranks}, and there are fewer ranks now. Unless each "
            f"held all the rows, or you merge their states, the others' rows are missing. {USE_ALL_RANKS}"
        )
    return Origin(rank, ranks, None if is_empty else zlib.crc32(state))
