"""Whether the ranks' accumulators hold every row once, as far as can be told from outside them."""

import gc
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from streameval._text import in_words
from streameval.core.accumulator import Accumulator
from streameval.core.checkpoints import USE_ALL_RANKS, Origin, rank_and_ranks
from streameval.core.duplicates import Fingerprint, duplicate_groups
from streameval.errors import InputError
from streameval.keys import size_key
from streameval.report import first_report

_USUAL_CAUSES = (
    "Too many usually means a sampler that pads the ranks (use EvalSampler), rows that were already gathered "
    "(then skip sync), a missing reset(), or one rank's checkpoint loaded on all. Too few usually means "
    "drop_last=True, a loader that is sharded twice, or rows that have the ignore_label."
)
IF_THE_SAME_ROWS = (
    "If every rank gets all the rows, as from gather_for_metrics, skip sync. Under tensor parallelism, pass "
    "the data-parallel group. If they only look alike, pass expect_count."
)
_IF_RIGHT = "If this total is right, pass it to sync as expect_count."
_UNDER_ACCELERATE = (
    "Either update with accelerator.gather_for_metrics(...) and skip sync, or sync after a loader that has "
    f"an EvalSampler and is not prepared. {_IF_RIGHT}"
)


class Share(NamedTuple):
    """What a rank tells the others beside its state."""

    rank: int
    fingerprint: Fingerprint | None  # None if it has no rows.
    origin: Origin | None


def repeating_ranks(shares: Sequence[Share]) -> list[list[int]]:
    """Return each group of ranks that hold the same rows, beyond chance."""
    fingerprints = {share.rank: share.fingerprint for share in shares if share.fingerprint is not None}
    ranks = [*fingerprints]
    return [[ranks[position] for position in group] for group in duplicate_groups(fingerprints.values())]


def all_have_twins(shares: Sequence[Share]) -> bool:
    """Return whether each state equals another. Small states can do so by chance."""
    copies = Counter(share.fingerprint.digest for share in shares if share.fingerprint is not None)
    return min(copies.values(), default=0) > 1


def require_each_row_once(
    total: Accumulator, shares: Sequence[Share], expected: int | None, may_be_training: bool
) -> None:
    """Raise if the merge of the ranks repeats or lacks rows. A count that the user expects settles it."""
    if expected is not None:
        count, skipped = _count(total)
        if count is None:
            raise InputError("This accumulator's result has no count to check.\nLeave expect_count out.")
        if expected not in (count, count + skipped):
            raise InputError(f"There are {count:,} rows, but expect_count is {expected:,}.\n{_USUAL_CAUSES}")
        return
    require_whole_checkpoint(shares)
    if len(shares) > 1:
        _require_no_padding(total, shares, may_be_training)
    require_distinct_ranks(shares)


def require_distinct_ranks(shares: Sequence[Share]) -> None:
    if groups := repeating_ranks(shares):
        raise InputError(
            f"Ranks {in_words([*map(str, groups[0])])} hold the same rows, which would count more than "
            f"once.\n{IF_THE_SAME_ROWS}"
        )


def require_whole_checkpoint(shares: Sequence[Share]) -> None:
    """Raise unless the ranks that resumed have loaded every part of their checkpoint, and each part once."""
    origins = [share.origin for share in shares if share.origin is not None]
    with_rows = [(origin.rank, origin.checksum) for origin in origins if origin.checksum is not None]
    if not with_rows:
        return
    saved_ranks = max(origin.ranks for origin in origins)
    if len(set(with_rows)) < len(with_rows):
        problem = (
            "Several ranks began from one checkpoint's rows, or from one result of sync, so those would "
            "count more than once."
        )
    elif saved_ranks > rank_and_ranks()[1]:
        problem = f"This state is one of {saved_ranks} that the ranks saved, and there are fewer ranks now."
    elif len(origins) < min(len(shares), saved_ranks):
        problem = "Only some ranks loaded the state that they had saved, so the others' rows are missing."
    else:
        return
    raise InputError(f"{problem}\n{USE_ALL_RANKS} {_IF_RIGHT}")


def _require_no_padding(total: Accumulator, shares: Sequence[Share], may_be_training: bool) -> None:
    """Raise if the total is what one of this process's loaders serves, and more than its dataset has."""
    loaders, samplers = [*_prepared_loaders()], [*_evaluation_samplers(len(shares), may_be_training)]
    count = _count(total)[0] if loaders or samplers else None
    if not count or any(count == rows for rows, _ in loaders + samplers):
        return
    for rows, served in loaders:
        gathered = count == rows * len(shares) and all_have_twins(shares)
        if gathered or rows < count == served:
            cause = "Each rank holds them all" if gathered else "It repeats rows to fill the last batches"
            raise InputError(
                f"The ranks hold {count:,} rows, but a loader that Accelerate prepared has {rows:,}. "
                f"{cause}.\n{_UNDER_ACCELERATE}"
            )
    for rows, served in samplers:
        if rows < count == served:
            raise InputError(
                f"The ranks hold {count:,} rows, but the dataset has {rows:,}. DistributedSampler repeats "
                f"rows to make the ranks even.\nUse streameval.integrations.torch.EvalSampler. {_IF_RIGHT}"
            )


def _count(total: Accumulator) -> tuple[int | None, int]:
    """The rows that were counted, and those that were skipped."""
    result = total.compute()
    result = getattr(result, "overall", result)
    report: Any = first_report(result)
    return report.get(size_key(report)), report.get("skipped", 0)


def _prepared_loaders() -> Iterator[tuple[int, int]]:
    """The rows that each has, and those that it serves. Accelerate lists them only while they run."""
    if (accelerate := sys.modules.get("accelerate.data_loader")) is None:
        return
    if accelerate.PartialState._shared_state.get("num_processes", 1) == 1:
        return
    kinds = accelerate.DataLoaderShard, accelerate.DataLoaderDispatcher
    for loader in gc.get_referrers(*kinds):
        if type(loader) in kinds and hasattr(loader.dataset, "__len__") and loader.batch_sampler is not None:
            batch = getattr(loader.batch_sampler, "batch_size", None) and loader.total_batch_size
            yield len(loader.dataset), len(loader) * (batch or 0)


def _evaluation_samplers(ranks: int, may_be_training: bool) -> Iterator[tuple[int, int]]:
    """Yield the rows that each `DistributedSampler` has, and those that it serves.

    During training, one that shuffles is left out, since the model does train on the repeated rows.
    """
    base = sys.modules["torch.utils.data"].DistributedSampler
    kinds = base, *base.__subclasses__()
    for sampler in gc.get_referrers(*kinds):
        if type(sampler) not in kinds or not hasattr(sampler, "dataset"):
            continue
        if not (may_be_training and getattr(sampler, "shuffle", True)):
            rows = len(sampler.dataset)
            yield rows, getattr(sampler, "total_size", rows) if sampler.num_replicas == ranks else 0


def require_not_prepared(sampler: object) -> None:
    accelerate = sys.modules.get("accelerate.data_loader")
    loader = accelerate and accelerate.GradientState().active_dataloader
    batches = getattr(loader, "batch_sampler", None)
    if getattr(getattr(batches, "batch_sampler", batches), "sampler", None) is sampler:
        raise InputError(
            "Accelerate shards a prepared loader itself, so with an EvalSampler rows would be left out.\n"
            "Do not prepare this loader, and move its batches to accelerator.device yourself."
        )
