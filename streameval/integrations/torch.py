"""Evaluation on PyTorch's devices, and across the ranks of `torch.distributed`."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sized
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

from streameval._extras import needs_extra
from streameval.core.accumulator import A, Accumulator, from_bytes
from streameval.core.checkpoints import Origin, origin_of, rank_and_world_size, set_origin
from streameval.core.duplicates import fingerprint
from streameval.errors import Error, InputError, MergeError
from streameval.inputs import settings
from streameval.integrations import rank_checks
from streameval.integrations.on_device import OnDevice
from streameval.integrations.rank_checks import RankInfo

with needs_extra("torch"):
    import torch
    import torch.distributed as dist
    from torch.utils.data import DistributedSampler

__all__ = ["AllRanks", "EvalSampler", "OnDevice", "sync"]

_T = TypeVar("_T")
# A function that raises if the merge of the ranks is wrong. Only the first rank runs it.
_Check: TypeAlias = Callable[[Accumulator, list[RankInfo]], None]


class _Message(NamedTuple):
    """The merged state of some neighbouring ranks. An error travels in its place, so that no rank hangs."""

    state: bytes | Error
    infos: list[RankInfo]


def sync(ev: A, group: dist.ProcessGroup | None = None, expect_count: int | None = None) -> A:
    """Return the merge of every rank's accumulator, on every rank. `ev` stays as it is.

    Every rank of `group` must call it, with or without data. Without a process group it returns a copy.
    Every rank raises `InputError` if rows are missing or would count twice, as when ranks hold the same rows.
    With `expect_count`, the only check is that the ranks hold that many rows.
    """
    _require_accumulator(ev)
    if expect_count is not None:
        expected = settings.whole_number("expect_count", expect_count, 0)
        total, _ = _merge_ranks(ev, group, lambda merged, _: rank_checks.require_count(merged, expected))
        return total
    _require_process_group()
    check = partial(rank_checks.require_each_row_once, may_be_training=torch.is_grad_enabled())
    total, infos = _merge_ranks(ev, group, check)
    rank_checks.warn_of_equal_states(infos)
    return total


def sync_distinct(accumulator: A) -> A:
    """Return the merge of all ranks, in which ranks that hold the same rows count as one.

    This is for frameworks that manage the ranks, where the user can pass neither a group nor a count.
    """
    _require_process_group()
    total, infos = _merge_ranks(
        accumulator, None, lambda _, infos: rank_checks.require_whole_checkpoint(infos)
    )
    duplicates = {rank for ranks in rank_checks.ranks_with_same_rows(infos) for rank in ranks[1:]}
    if duplicates:
        contribution = accumulator.fresh() if dist.get_rank() in duplicates else accumulator
        total, infos = _merge_ranks(contribution, group=None, check=lambda *_: None)
    rank_checks.warn_of_equal_states(infos)
    return total


def _require_accumulator(ev: object) -> None:
    if not isinstance(ev, Accumulator):
        raise InputError(f"ev is a {type(ev).__name__}.\nPass the accumulator itself, not its result.")


def _has_process_group() -> bool:
    return bool(dist.is_available() and dist.is_initialized())


def _require_process_group() -> None:
    """Raise if this process was launched as one of several ranks, but cannot reach the others."""
    if not _has_process_group() and os.environ.get("WORLD_SIZE", "1") not in ("", "1"):
        raise InputError(
            "WORLD_SIZE is set but there is no process group, so the other ranks' rows are out of reach.\n"
            "Sync between init_process_group and destroy_process_group. If this process holds all the rows, "
            "pass their number as expect_count."
        )


def _merge_ranks(accumulator: A, group: dist.ProcessGroup | None, check: _Check) -> tuple[A, list[RankInfo]]:
    """Return the checked merge of the group's accumulators and each rank's info, or raise on every rank."""
    if not _has_process_group():
        total, infos = accumulator.copy(), [RankInfo(rank=0, fingerprint=None, origin=origin_of(accumulator))]
        check(total, infos)
        return total, infos
    if dist.get_rank(group) < 0:
        raise InputError("This rank is not in the group.\nCall sync only on the group's members.")
    with torch.inference_mode(False):  # gloo's threads cannot write to inference tensors.
        state, infos = _reduce_and_broadcast(accumulator, group, check)
    if isinstance(state, Error):
        raise state
    total = accumulator.fresh().merge(from_bytes(state))
    # Mark the result, so that a later sync notices if several ranks go on from it.
    has_rows = any(info.fingerprint is not None for info in infos)
    set_origin(total, Origin(0, 1, zlib.crc32(state) if has_rows else None, is_synced=True))
    return total, infos


def _reduce_and_broadcast(
    accumulator: Accumulator, group: dist.ProcessGroup | None, check: _Check
) -> _Message:
    """Merge up a binomial tree to the first rank, which checks the total and sends it or an error to all."""
    ranks = dist.get_process_group_ranks(dist.group.WORLD if group is None else group)
    position = ranks.index(dist.get_rank())
    total = _result_or_error(accumulator.copy)
    state = _serialize(total)
    infos = []
    if isinstance(state, Error):
        total = state
    if not isinstance(total, Error):
        has_rows = state != accumulator.fresh().to_bytes()
        infos = [RankInfo(dist.get_rank(), fingerprint(total) if has_rows else None, origin_of(accumulator))]

    # A rank's children lie 1, 2, 4, ... after it, up to the lowest set bit of its position. That bit is the
    # distance back to its parent.
    distance, has_merged = 1, False
    while not position & distance and distance < len(ranks):
        if position + distance < len(ranks):
            child = ranks[position + distance]
            received: list[Any] = [None]
            dist.recv_object_list(received, src=child, group=group)
            child_state, child_infos = received[0]
            total = _merge_child(total, child_state, child)
            infos += child_infos
            has_merged = True
        distance *= 2

    error = None
    if position == 0 and not isinstance(total, Error):
        error = _result_or_error(partial(check, total, infos), name_the_rank=False)
    if error is not None:
        state = error
    elif has_merged:
        state = _serialize(total)
    messages = [_Message(state, infos)]
    if position > 0:
        dist.send_object_list(messages, dst=ranks[position - distance], group=group)
    dist.broadcast_object_list(messages, src=ranks[0], group=group)
    return messages[0]


def _result_or_error(call: Callable[[], _T], *, name_the_rank: bool = True) -> _T | Error:
    """Return the result of a call, or else an error that can be sent to every rank and raised there."""
    try:
        return call()
    except InputError as error:
        return InputError(f"On rank {dist.get_rank()}: {error}" if name_the_rank else str(error))
    except Exception as error:
        return MergeError(f"Rank {dist.get_rank()} could not send its state: {error!r}")


def _serialize(total: Accumulator | Error) -> bytes | Error:
    return total if isinstance(total, Error) else _result_or_error(total.to_bytes)


def _merge_child(total: Accumulator | Error, state: bytes | Error, child: int) -> Accumulator | Error:
    """Merge the state that the rank `child` sent into the total. The first error takes the total's place."""
    if isinstance(total, Error):
        return total
    if isinstance(state, Error):
        return state
    try:
        return total.merge(from_bytes(state))
    except Exception as error:
        return MergeError(f"The state of rank {child} does not fit. {error}")


class AllRanks:
    """A stand-in for `ev` in a checkpoint, which then holds each row once and resumes on any number of ranks.

    Pass it to Accelerate's `register_for_checkpointing`, or to `torch.distributed.checkpoint`. Every rank of
    `group` must call its methods, as those two do. It is for ranks that each hold different rows.
    """

    def __init__(self, ev: Accumulator, group: dist.ProcessGroup | None = None) -> None:
        _require_accumulator(ev)
        self._accumulator, self._group = ev, group

    def state_dict(self) -> dict[str, bytes]:
        """Return the `state_dict` of the merge of all ranks."""

        # Padding is left for sync to find, since a refusal here would cost the user a checkpoint.
        def check(_: Accumulator, infos: list[RankInfo]) -> None:
            rank_checks.require_whole_checkpoint(infos)
            rank_checks.require_distinct_ranks(infos)

        _require_process_group()
        total, _ = _merge_ranks(self._accumulator, self._group, check)
        return total.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, bytes]) -> None:
        """Give all the saved rows to the first rank, and start the other ranks empty."""
        self._accumulator.load_state_dict(state_dict)  # Every rank loads, so that all refuse a wrong state.
        _, world_size = rank_and_world_size()
        if world_size > 1 and dist.get_rank(self._group) != 0:
            self._accumulator.reset()


class EvalSampler(DistributedSampler):  # type: ignore[misc]
    """A sampler that gives each rank every n-th index, in order, with no padding.

    Ranks may therefore differ by one row. It is a `DistributedSampler`, so that Lightning does not shard it a
    second time. Under tensor or pipeline parallelism, pass the `rank` and `num_replicas` of the data-parallel
    group.
    """

    _rank_and_replicas: tuple[int, int] | None = None  # These are set only if the user has passed them.

    def __init__(self, dataset: Sized, num_replicas: int | None = None, rank: int | None = None) -> None:
        if num_replicas is not None or rank is not None:
            checked_rank = settings.whole_number("rank", rank, 0)
            checked_replicas = settings.whole_number("num_replicas", num_replicas, 1)
            if checked_rank >= checked_replicas:
                expected = f"a number below num_replicas, which is {num_replicas}"
                raise settings.setting_error("rank", rank, expected)
            self._rank_and_replicas = checked_rank, checked_replicas
        # The base's constructor is skipped, since it needs a process group, which may not exist yet.
        self.dataset = dataset
        self.shuffle = self.drop_last = False
        self.seed = self.epoch = 0

    @property
    def rank(self) -> int:
        """The rank that was passed, or else this process's rank at the time of asking."""
        rank, _ = self._rank_and_replicas or rank_and_world_size()
        return rank

    @property
    def num_replicas(self) -> int:
        """The number of ranks that was passed, or else the world size at the time of asking."""
        _, num_replicas = self._rank_and_replicas or rank_and_world_size()
        return num_replicas

    def __iter__(self) -> Iterator[int]:
        if self.num_replicas > 1:
            rank_checks.require_not_prepared(self)
        return iter(self._indices())

    def __len__(self) -> int:
        return len(self._indices())

    def _indices(self) -> range:
        return range(self.rank, len(self.dataset), self.num_replicas)
