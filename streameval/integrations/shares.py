"""Whether the ranks' accumulators hold every row once, as far as can be told from outside them."""

import gc
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from streameval.comparison.differences import Comparison
from streameval.core.accumulator import Accumulator
from streameval.core.checkpoints import USE_ALL_RANKS, Origin
from streameval.errors import InputError
from streameval.keys import size_key
from streameval.report import as_report

_USUAL_CAUSES = (
    "Too many usually means a sampler that pads the ranks (use EvalSampler), rows that were already gathered "
    "(then skip sync), a missing reset(), or one rank's checkpoint loaded on all. Too few usually means "
    "drop_last=True, a loader that is sharded twice, or rows that have the ignore_label."
)
_UNDER_ACCELERATE = (
    "Either update with accelerator.gather_for_metrics(...) and skip sync, or sync after a loader that has "
    "an EvalSampler and is not prepared. If this total is right, pass it as expect_count."
)


class Share(NamedTuple):
    """What a rank tells the others beside its state."""

    rank: int
    checksum: int | None  # None if it has no rows.
    origin: Origin | None


def doubts(shares: Sequence[Share]) -> Iterator[str]:
    if _all_have_twins(shares):
        yield (
            "The ranks hold the same rows, so sync counts each more than once. If every rank gets all the "
            "rows, as from gather_for_metrics, skip sync. Under tensor parallelism, pass the data-parallel "
            "group. If they only look alike, pass expect_count."
        )
    origins = [share.origin for share in shares if share.origin is not None]
    with_rows = [(own.rank, own.checksum) for own in origins if own.checksum is not None]
    if len(set(with_rows)) < len(with_rows):
        yield (
            "Several ranks began from one checkpoint's rows, or from one result of sync, so those count more "
            f"than once, and any that other ranks held are lost. {USE_ALL_RANKS}"
        )
    elif with_rows and len(origins) < min(len(shares), max(own.ranks for own in origins)):
        yield f"Only some ranks loaded the state that they had saved, so rows may be lost. {USE_ALL_RANKS}"


def _all_have_twins(shares: Sequence[Share]) -> bool:
    """Two small states can be equal by chance, so one pair among many ranks says little."""
    copies = Counter(share.checksum for share in shares if share.checksum is not None)
    return min(copies.values(), default=0) > 1


def require_count(total: Accumulator, shares: Sequence[Share], expected: int | None) -> None:
    if expected is not None:
        count, skipped = _count(total)
        if count is None:
            raise InputError("This accumulator's result has no count to check.\nLeave expect_count out.")
        if expected not in (count, count + skipped):
            raise InputError(f"There are {count:,} rows, but expect_count is {expected:,}.\n{_USUAL_CAUSES}")
    elif len(shares) > 1 and (loaders := [*_prepared_loaders()]) and (count := _count(total)[0]):
        if any(count == rows for rows, _ in loaders):
            return
        for rows, served in loaders:
            gathered = count == rows * len(shares) and _all_have_twins(shares)
            if gathered or rows < count == served:
                cause = "Each rank holds them all" if gathered else "It repeats rows to fill the last batches"
                raise InputError(
                    f"The ranks hold {count:,} rows, but a loader that Accelerate prepared has {rows:,}. "
                    f"{cause}.\n{_UNDER_ACCELERATE}"
                )


def _count(total: Accumulator) -> tuple[int | None, int]:
    """The rows that were counted, and those that were skipped."""
    result = total.compute()
    result = getattr(result, "overall", result)
    report: Any = as_report(next(iter(result.values())) if isinstance(result, Comparison) else result)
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


def require_not_prepared(sampler: object) -> None:
    accelerate = sys.modules.get("accelerate.data_loader")
    loader = accelerate and accelerate.GradientState().active_dataloader
    batches = getattr(loader, "batch_sampler", None)
    if getattr(getattr(batches, "batch_sampler", batches), "sampler", None) is sampler:
        raise InputError(
            "Accelerate shards a prepared loader itself, so with an EvalSampler rows would be left out.\n"
            "Do not prepare this loader, and move its batches to accelerator.device yourself."
        )
