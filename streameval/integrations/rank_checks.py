"""Checks that the ranks of a PyTorch job hold every row exactly once, before their merge is trusted.

The evidence is indirect: the ranks' fingerprints, the checkpoints they loaded, and their loaders' sizes.
"""

from __future__ import annotations

import gc
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from streameval._text import join_with_and
from streameval.core.accumulator import Accumulator
from streameval.core.checkpoints import USE_ALL_RANKS, Origin, rank_and_world_size
from streameval.core.duplicates import Fingerprint, duplicate_groups
from streameval.errors import InputError, warn
from streameval.registry.metrics import size_key
from streameval.report import first_report

if TYPE_CHECKING:
    from torch.utils.data import Sampler

_USUAL_CAUSES = (
    "Too many usually means a sampler that pads the ranks (use EvalSampler), rows that were already gathered "
    "(then skip sync), a missing reset(), or one rank's checkpoint loaded on all. Too few usually means "
    "drop_last=True, a loader that is sharded twice, or rows that have the ignore_label."
)
_IF_THE_SAME_ROWS = (
    "If every rank gets all the rows, as from gather_for_metrics, skip sync. Under tensor parallelism, pass "
    "the data-parallel group. If they only look alike, pass expect_count."
)
_IF_RIGHT = "If this total is right, pass it to sync as expect_count."
_UNDER_ACCELERATE = (
    "Either update with accelerator.gather_for_metrics(...) and skip sync, or sync after a loader that has "
    f"an EvalSampler and is not prepared. {_IF_RIGHT}"
)


class RankInfo(NamedTuple):
    """The facts about its rows that a rank sends along with its state."""

    rank: int
    fingerprint: Fingerprint | None  # None if the rank has no rows.
    origin: Origin | None  # The checkpoint or sync that the rank's rows began from, if any.


class _LoaderSize(NamedTuple):
    """The size of a dataset, and the number of rows that its loader serves to all ranks together."""

    dataset_rows: int
    served_rows: int  # This includes the rows that are repeated as padding. It is 0 if it is unknown.


def ranks_with_same_rows(infos: Sequence[RankInfo]) -> list[list[int]]:
    """Return each group of ranks whose states are equal, and too detailed to be so by chance."""
    fingerprints = {info.rank: info.fingerprint for info in infos if info.fingerprint is not None}
    ranks = list(fingerprints)
    return [[ranks[position] for position in group] for group in duplicate_groups(fingerprints.values())]


def _every_state_is_repeated(infos: Sequence[RankInfo]) -> bool:
    copies = Counter(info.fingerprint.digest for info in infos if info.fingerprint is not None)
    return min(copies.values(), default=0) > 1


def warn_of_equal_states(infos: Sequence[RankInfo]) -> None:
    """Warn if each rank's state equals another's, which for small states is no proof of the same rows."""
    if _every_state_is_repeated(infos):
        warn(f"The ranks' states are equal, but too small to show if their rows are. {_IF_THE_SAME_ROWS}")


def require_count(total: Accumulator, expected: int) -> None:
    """Raise unless the merge of the ranks has the expected number of rows, with or without skipped ones."""
    count, skipped = _count_rows(total)
    if count is None:
        raise InputError("This accumulator's result has no count to check.\nLeave expect_count out.")
    if expected not in (count, count + skipped):
        raise InputError(f"There are {count:,} rows, but expect_count is {expected:,}.\n{_USUAL_CAUSES}")


def require_each_row_once(total: Accumulator, infos: Sequence[RankInfo], *, may_be_training: bool) -> None:
    """Raise if there is evidence that the merge of the ranks repeats or lacks rows."""
    require_whole_checkpoint(infos)
    if len(infos) > 1:
        _require_no_padding(total, infos, may_be_training=may_be_training)
    require_distinct_ranks(infos)


def require_distinct_ranks(infos: Sequence[RankInfo]) -> None:
    if groups := ranks_with_same_rows(infos):
        ranks = join_with_and([str(rank) for rank in groups[0]])
        problem = f"Ranks {ranks} hold the same rows, which would count more than once."
        raise InputError(f"{problem}\n{_IF_THE_SAME_ROWS}")


def require_whole_checkpoint(infos: Sequence[RankInfo]) -> None:
    """Raise unless the ranks that resumed have loaded every part of their checkpoint, and each part once."""
    origins = [info.origin for info in infos if info.origin is not None]
    loaded_parts = [(origin.rank, origin.checksum) for origin in origins if origin.checksum is not None]
    if not loaded_parts:
        return
    saved_ranks = max(origin.ranks for origin in origins)
    _, world_size = rank_and_world_size()
    if len(set(loaded_parts)) < len(loaded_parts):
        problem = (
            "Several ranks began from one checkpoint's rows, or from one result of sync, so those would "
            "count more than once."
        )
    elif saved_ranks > world_size:
        problem = f"This state is one of {saved_ranks} that the ranks saved, and there are fewer ranks now."
    elif len(origins) < min(len(infos), saved_ranks):
        problem = "Only some ranks loaded the state that they had saved, so the others' rows are missing."
    else:
        return
    raise InputError(f"{problem}\n{USE_ALL_RANKS} {_IF_RIGHT}")


def _require_no_padding(total: Accumulator, infos: Sequence[RankInfo], *, may_be_training: bool) -> None:
    """Raise if the total is what one of this process's loaders serves, and more than its dataset has."""
    loaders = list(_accelerate_loader_sizes())
    samplers = list(_distributed_sampler_sizes(len(infos), may_be_training=may_be_training))
    if not loaders and not samplers:
        return
    count, _ = _count_rows(total)
    if not count or any(count == size.dataset_rows for size in loaders + samplers):
        return
    for dataset_rows, served_rows in loaders:
        is_gathered = count == dataset_rows * len(infos) and _every_state_is_repeated(infos)
        if is_gathered or dataset_rows < count == served_rows:
            cause = "Each rank holds them all" if is_gathered else "It repeats rows to fill the last batches"
            raise InputError(
                f"The ranks hold {count:,} rows, but a loader that Accelerate prepared has {dataset_rows:,}. "
                f"{cause}.\n{_UNDER_ACCELERATE}"
            )
    for dataset_rows, served_rows in samplers:
        if dataset_rows < count == served_rows:
            raise InputError(
                f"The ranks hold {count:,} rows, but the dataset has {dataset_rows:,}. DistributedSampler "
                "repeats rows to make the ranks even.\n"
                f"Use streameval.integrations.torch.EvalSampler. {_IF_RIGHT}"
            )


def _count_rows(total: Accumulator) -> tuple[int | None, int]:
    """Return the number of rows that were counted (None if the result does not say), and of those skipped."""
    result = total.compute()
    result = getattr(result, "overall", result)
    report: Any = first_report(result)
    return report.get(size_key(report)), report.get("skipped", 0)


def _live_instances(*classes: type) -> list[Any]:
    """Return this process's objects of exactly these classes. No framework lists its idle loaders."""
    return [referrer for referrer in gc.get_referrers(*classes) if type(referrer) in classes]


def _accelerate_loader_sizes() -> Iterator[_LoaderSize]:
    """Yield the size of each loader that Accelerate has prepared for several processes."""
    accelerate = sys.modules.get("accelerate.data_loader")
    if accelerate is None or accelerate.PartialState._shared_state.get("num_processes", 1) == 1:
        return
    for loader in _live_instances(accelerate.DataLoaderShard, accelerate.DataLoaderDispatcher):
        if hasattr(loader.dataset, "__len__") and loader.batch_sampler is not None:
            has_batch_size = getattr(loader.batch_sampler, "batch_size", None)
            rows_per_step = loader.total_batch_size if has_batch_size else None
            yield _LoaderSize(len(loader.dataset), len(loader) * (rows_per_step or 0))


def _distributed_sampler_sizes(world_size: int, *, may_be_training: bool) -> Iterator[_LoaderSize]:
    """Yield the size of each `DistributedSampler`.

    During training, one that shuffles is left out, since the model does train on the repeated rows.
    """
    base = sys.modules["torch.utils.data"].DistributedSampler
    for sampler in _live_instances(base, *base.__subclasses__()):
        if not hasattr(sampler, "dataset") or (may_be_training and getattr(sampler, "shuffle", True)):
            continue
        dataset_rows = len(sampler.dataset)
        served_rows = getattr(sampler, "total_size", dataset_rows)
        yield _LoaderSize(dataset_rows, served_rows if sampler.num_replicas == world_size else 0)


def require_not_prepared(sampler: Sampler) -> None:
    """Raise if Accelerate is iterating over a loader with this sampler, and so shards its rows again."""
    accelerate = sys.modules.get("accelerate.data_loader")
    if accelerate is None:
        return
    batch_sampler = getattr(accelerate.GradientState().active_dataloader, "batch_sampler", None)
    batch_sampler = getattr(batch_sampler, "batch_sampler", batch_sampler)  # Accelerate may have wrapped it.
    if getattr(batch_sampler, "sampler", None) is sampler:
        raise InputError(
            "Accelerate shards a prepared loader itself, so with an EvalSampler rows would be left out.\n"
            "Do not prepare this loader, and move its batches to accelerator.device yourself."
        )
