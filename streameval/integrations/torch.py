"""Evaluation on PyTorch's devices, and across the ranks of `torch.distributed`."""

import os
import zlib
from collections.abc import Iterator, Mapping, Sized
from typing import Any, NamedTuple

from streameval._extras import needs_extra
from streameval.core.accumulator import A, Accumulator, from_bytes
from streameval.core.checkpoints import Origin, origin_of, rank_and_ranks, set_origin
from streameval.errors import Error, InputError, MergeError, warn
from streameval.inputs import settings
from streameval.integrations.on_device import OnDevice
from streameval.integrations.shares import Share, doubts, require_count, require_not_prepared

with needs_extra("torch"):
    import torch
    import torch.distributed as dist
    from torch.utils.data import DistributedSampler

__all__ = ["AllRanks", "EvalSampler", "OnDevice", "sync"]


class _Message(NamedTuple):
    """Of a run of neighbouring ranks. A failure travels on, so that no rank hangs."""

    state: bytes | Error
    shares: list[Share]


def sync(ev: A, group: Any = None, expect_count: int | None = None) -> A:
    """The merge of every rank's accumulator, on every rank. `ev` stays as it is.

    Every rank of `group` must call it, with or without data. Without a process group it returns a copy.
    If the ranks hold a number of rows other than `expect_count`, each raises `InputError`.
    """
    _require_accumulator(ev)
    expected = None if expect_count is None else settings.whole("expect_count", expect_count, 0)
    if not (dist.is_available() and dist.is_initialized()):
        if os.environ.get("WORLD_SIZE", "1") not in ("", "1"):
            problem = (
                "WORLD_SIZE is set but there is no process group, so sync returns this rank's rows alone."
            )
            warn(f"{problem} Call init_process_group first.")
        require_count(total := ev.copy(), [Share(0, None, None)], expected)
        return total
    if dist.get_rank(group) < 0:
        raise InputError("This rank is not in the group.\nCall sync only on the group's members.")
    with torch.inference_mode(False):  # gloo's own threads cannot write to inference tensors.
        state, shares = _exchanged(ev, group, expected)
    if isinstance(state, Error):
        raise state
    for doubt in doubts(shares) if expected is None else ():
        warn(doubt)
    total = ev.fresh().merge(from_bytes(state))
    has_rows = any(share.checksum is not None for share in shares)
    set_origin(total, Origin(0, 1, zlib.crc32(state) if has_rows else None, is_synced=True))
    return total


def _exchanged(ev: Accumulator, group: Any, expected: int | None) -> _Message:
    """Up a binomial tree to the first rank, whose verdict then goes to all."""
    ranks = dist.get_process_group_ranks(dist.group.WORLD if group is None else group)
    place, total, shares, reach = ranks.index(dist.get_rank()), _attempt(ev.copy), [], 1
    state = _sendable(total)
    if isinstance(state, bytes):
        checksum = None if state == ev.fresh().to_bytes() else zlib.crc32(state)
        shares.append(Share(dist.get_rank(), checksum, origin_of(ev)))
    else:
        total = state
    while not place & reach and reach < len(ranks):
        if place + reach < len(ranks):
            dist.recv_object_list(received := [None], src=ranks[place + reach], group=group)
            theirs: Any = received[0]
            total, state = _merged(total, theirs.state, ranks[place + reach]), None
            shares += theirs.shares
        reach *= 2
    if not place and not isinstance(total, Error):
        state = _attempt(require_count, total, shares, expected) or state
    message = [_Message(_sendable(total) if state is None else state, shares)]
    if place:
        dist.send_object_list(message, dst=ranks[place - reach], group=group)
    dist.broadcast_object_list(message, src=ranks[0], group=group)
    return message[0]


def _attempt(call: Any, *arguments: Any) -> Any:
    """Its result, or an error that every rank can raise."""
    try:
        return call(*arguments)
    except InputError as error:
        return InputError(str(error) if arguments else f"On rank {dist.get_rank()}: {error}")
    except Exception as error:
        return MergeError(f"Rank {dist.get_rank()} could not send its state: {error!r}")


def _sendable(total: Accumulator | Error) -> Any:
    return total if isinstance(total, Error) else _attempt(total.to_bytes)


def _merged(ours: Accumulator | Error, theirs: bytes | Error, rank: int) -> Accumulator | Error:
    if isinstance(ours, Error):
        return ours
    try:
        return theirs if isinstance(theirs, Error) else ours.merge(from_bytes(theirs))
    except Exception as error:
        return MergeError(f"The state of rank {rank} does not fit. {error}")


def _require_accumulator(ev: object) -> None:
    if not isinstance(ev, Accumulator):
        raise InputError(f"ev is a {type(ev).__name__}.\nPass the accumulator itself, not its result.")


class AllRanks:
    """Stands for `ev` in a checkpoint, which then holds every row once and resumes on any number of ranks.

    Pass it to Accelerate's `register_for_checkpointing`, or to `torch.distributed.checkpoint`. Every rank of
    `group` must call its methods, as those two do. It is for ranks that hold rows of their own.
    """

    def __init__(self, ev: Accumulator, group: Any = None) -> None:
        _require_accumulator(ev)
        self._ev, self._group = ev, group

    def state_dict(self) -> dict[str, bytes]:
        """The merge of all ranks."""
        return sync(self._ev, self._group).state_dict()

    def load_state_dict(self, state_dict: Mapping[str, bytes]) -> None:
        """The first rank takes all the saved rows, and the others start empty."""
        self._ev.load_state_dict(state_dict)  # On every rank, so that all refuse a wrong one.
        if rank_and_ranks()[1] > 1 and dist.get_rank(self._group):
            self._ev.reset()


class EvalSampler(DistributedSampler):  # type: ignore[misc]
    """Gives each rank every n-th index, in order, with no padding: ranks may differ by one row.

    It is a `DistributedSampler`, so that Lightning does not shard it a second time. Under tensor or pipeline
    parallelism, pass the `rank` and `num_replicas` of the data-parallel group.
    """

    _given: tuple[int, int] | None = None

    def __init__(self, dataset: Sized, num_replicas: int | None = None, rank: int | None = None) -> None:
        if num_replicas is not None or rank is not None:
            self._given = settings.whole("rank", rank, 0), settings.whole("num_replicas", num_replicas, 1)
            if self._given[0] >= self._given[1]:
                raise settings.refusal("rank", rank, f"a number below num_replicas, which is {num_replicas}")
        self.dataset = dataset
        self.shuffle = self.drop_last = False
        self.seed = self.epoch = 0

    # Looked up on use, since a sampler may be made before the process group.
    @property
    def rank(self) -> int:
        return (self._given or rank_and_ranks())[0]

    @property
    def num_replicas(self) -> int:
        return (self._given or rank_and_ranks())[1]

    def __iter__(self) -> Iterator[int]:
        if self.num_replicas > 1:
            require_not_prepared(self)
        return iter(self._indices())

    def __len__(self) -> int:
        return len(self._indices())

    def _indices(self) -> range:
        return range(self.rank, len(self.dataset), self.num_replicas)
