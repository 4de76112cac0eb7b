"""Evaluation on PyTorch's devices, and across the ranks of `torch.distributed`."""

import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sized
from functools import partial
from typing import Any, NamedTuple

from streameval._extras import needs_extra
from streameval.core.accumulator import A, Accumulator, from_bytes
from streameval.core.checkpoints import Origin, origin_of, rank_and_ranks, set_origin
from streameval.core.duplicates import fingerprint
from streameval.errors import Error, InputError, MergeError, warn
from streameval.inputs import settings
from streameval.integrations.on_device import OnDevice
from streameval.integrations.shares import (
    IF_THE_SAME_ROWS,
    Share,
    all_have_twins,
    repeating_ranks,
    require_distinct_ranks,
    require_each_row_once,
    require_not_prepared,
    require_whole_checkpoint,
)

with needs_extra("torch"):
    import torch
    import torch.distributed as dist
    from torch.utils.data import DistributedSampler

__all__ = ["AllRanks", "EvalSampler", "OnDevice", "sync"]

_Check = Callable[[Accumulator, list[Share]], None]


class _Message(NamedTuple):
    """Of a run of neighbouring ranks. A failure travels on, so that no rank hangs."""

    state: bytes | Error
    shares: list[Share]


def sync(ev: A, group: Any = None, expect_count: int | None = None) -> A:
    """The merge of every rank's accumulator, on every rank. `ev` stays as it is.

    Every rank of `group` must call it, with or without data. Without a process group it returns a copy.
    Each raises `InputError` if rows are missing or would count twice, as when ranks hold the same rows. With
    `expect_count`, the only check is that the ranks hold that many rows.
    """
    _require_accumulator(ev)
    expected = None if expect_count is None else settings.whole("expect_count", expect_count, 0)
    if expected is None:
        _require_process_group()
    check = partial(require_each_row_once, expected=expected, may_be_training=torch.is_grad_enabled())
    total, shares = _merged_ranks(ev, group, check)
    if expected is None:
        _warn_of_twins(shares)
    return total


def sync_distinct(ev: A) -> A:
    """Return the merge of all ranks, in which ranks that hold the same rows count as one.

    It is for frameworks that own the ranks, where the user can pass neither a group nor a count.
    """
    _require_process_group()
    total, shares = _merged_ranks(ev, None, lambda _, shares: require_whole_checkpoint(shares))
    if repeats := {rank for ranks in repeating_ranks(shares) for rank in ranks[1:]}:
        total, shares = _merged_ranks(ev.fresh() if dist.get_rank() in repeats else ev, None, lambda *_: None)
    _warn_of_twins(shares)
    return total


def _has_process_group() -> bool:
    return bool(dist.is_available() and dist.is_initialized())


def _require_process_group() -> None:
    if not _has_process_group() and os.environ.get("WORLD_SIZE", "1") not in ("", "1"):
        raise InputError(
            "WORLD_SIZE is set but there is no process group, so the other ranks' rows are out of reach.\n"
            "Sync between init_process_group and destroy_process_group. If this process holds all the rows, "
            "pass their number as expect_count."
        )


def _warn_of_twins(shares: list[Share]) -> None:
    if all_have_twins(shares):
        warn(f"The ranks' states are equal, but too small to show if their rows are. {IF_THE_SAME_ROWS}")


def _merged_ranks(ev: A, group: Any, check: _Check) -> tuple[A, list[Share]]:
    if not _has_process_group():
        check(total := ev.copy(), shares := [Share(0, None, origin_of(ev))])
        return total, shares
    if dist.get_rank(group) < 0:
        raise InputError("This rank is not in the group.\nCall sync only on the group's members.")
    with torch.inference_mode(False):  # gloo's own threads cannot write to inference tensors.
        state, shares = _exchanged(ev, group, check)
    if isinstance(state, Error):
        raise state
    total = ev.fresh().merge(from_bytes(state))
    has_rows = any(share.fingerprint is not None for share in shares)
    set_origin(total, Origin(0, 1, zlib.crc32(state) if has_rows else None, is_synced=True))
    return total, shares


def _exchanged(ev: Accumulator, group: Any, check: _Check) -> _Message:
    """Merge up a binomial tree to the first rank, which checks the total and sends it or its error to all."""
    ranks = dist.get_process_group_ranks(dist.group.WORLD if group is None else group)
    place, total, shares, reach = ranks.index(dist.get_rank()), _attempt(ev.copy), [], 1
    state = _sendable(total)
    if isinstance(state, bytes):
        has_rows = state != ev.fresh().to_bytes()
        shares.append(Share(dist.get_rank(), fingerprint(total) if has_rows else None, origin_of(ev)))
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
        state = _attempt(check, total, shares) or state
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

        # Padding is left for sync to find, since a refusal here would cost the user a checkpoint.
        def check(_: Accumulator, shares: list[Share]) -> None:
            require_whole_checkpoint(shares)
            require_distinct_ranks(shares)

        _require_process_group()
        return _merged_ranks(self._ev, self._group, check)[0].state_dict()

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
