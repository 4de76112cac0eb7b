"""Every score, in its own precision, as sorted runs per class: in memory, and past a budget, on disk."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from streameval._tuning import TUNING
from streameval._types import Floats, State
from streameval.formulas.blocks import Ranking
from streameval.saving.encoding import Streamed
from streameval.summaries.base import array_bytes, expect_weights
from streameval.summaries.bins import DEFAULT_MAX_BINS
from streameval.summaries.exact_blocks import exact_blocks
from streameval.summaries.grouped_rows import GroupedRows
from streameval.summaries.ranked import Ranked
from streameval.summaries.sorted_rows import Run, SortedRows, as_one
from streameval.summaries.spilled_run import AnyRun, SpilledRun, spill


@dataclass(frozen=True, eq=False)
class Runs(Ranked):
    """Half of `max_memory` is for the runs, and the rest for staging and merging."""

    name = "runs"
    stored = SortedRows._fields

    max_memory: int | None = None
    spill_dir: str | None = None
    negative: tuple[AnyRun, ...] = ()
    positive: tuple[AnyRun, ...] = ()

    def updated(self, rows: GroupedRows) -> Self:
        return self.merged(replace(self, negative=(rows.negative.run,), positive=(rows.positive.run,)))

    def merged(self, other: Self) -> Self:
        return replace(
            self,
            negative=_appended(self.negative, other.negative),
            positive=_appended(self.positive, other.positive),
        )

    def within_budget(self) -> Self:
        over = self.max_memory is not None and self.nbytes > self.max_memory // 2
        if not over and max(len(self.negative), len(self.positive)) <= TUNING.max_spill_files:
            return self
        return replace(
            self, negative=self._spilled(self.negative, over), positive=self._spilled(self.positive, over)
        )

    def _spilled(self, runs: tuple[AnyRun, ...], over_budget: bool) -> tuple[AnyRun, ...]:
        held, on_disk = _by_place(runs)
        if over_budget and held:
            held, on_disk = [], [*on_disk, spill(held, self.spill_dir, self._window)]
        if len(on_disk) > TUNING.max_spill_files:
            on_disk.sort(key=lambda run: -run.size)
            kept = TUNING.max_spill_files // 2
            on_disk[kept:] = [spill(on_disk[kept:], self.spill_dir, self._window)]
        return (*on_disk, *held)

    @property
    def _window(self) -> int:
        if self.max_memory is None:
            return TUNING.max_merge_rows
        return min(max(self.max_memory // 256, TUNING.min_merge_rows), TUNING.max_merge_rows)

    def compacted(self) -> Self:
        if self.max_memory is not None and self.nbytes > self.max_memory // 8:
            return self  # Sorting it all at once would pass the budget.
        negative, positive = (
            _appended(tuple(on_disk), (as_one(held),))
            for held, on_disk in map(_by_place, (self.negative, self.positive))
        )
        return replace(self, negative=negative, positive=positive)

    def ranking(self, *, every_threshold: bool) -> Ranking:
        negatives, positives = self.class_weights[0].tolist()
        blocks = partial(
            exact_blocks, self.negative, self.positive, self._window, every_threshold=every_threshold
        )
        return Ranking(blocks, positives, negatives)

    @property
    def class_weights(self) -> Floats:
        return np.array([[sum(run.weight for run in runs) for runs in (self.negative, self.positive)]], float)

    def dump(self) -> State:
        return {side: [run.dump() for run in getattr(self, side)] for side in self.stored}

    def restored(self, state: State) -> Self:
        def run(scores: object, weights: object) -> AnyRun:
            if isinstance(scores, Streamed) and isinstance(weights, Streamed | None):
                return SpilledRun.restored(scores, weights, self.spill_dir)
            return Run(scores, weights)  # type: ignore[arg-type]  # check() follows.

        negative, positive = (tuple(run(**fields) for fields in state[side]) for side in self.stored)
        return replace(self, negative=negative, positive=positive)

    @property
    def nbytes(self) -> int:
        return array_bytes([self.negative, self.positive])

    @property
    def most_bytes(self) -> int:
        """It has no most, and waiting rows take no more room than they will here."""
        return 32 * DEFAULT_MAX_BINS

    def check(self, weight: float) -> None:
        runs = self.negative + self.positive
        for run in _by_place(runs)[0]:
            run.check()
        expect_weights(self.name, weight, np.array([run.weight for run in runs]))


def _by_place(runs: tuple[AnyRun, ...]) -> tuple[list[Run], list[SpilledRun]]:
    return [run for run in runs if isinstance(run, Run)], [run for run in runs if isinstance(run, SpilledRun)]


def _appended(runs: tuple[AnyRun, ...], more: tuple[AnyRun, ...]) -> tuple[AnyRun, ...]:
    """Short runs are joined, so that many small merges leave few runs."""
    for run in more:
        if (
            runs
            and isinstance(last := runs[-1], Run)
            and isinstance(run, Run)
            and last.size + run.size <= TUNING.chunk_rows
        ):
            runs = (*runs[:-1], as_one([last, run]))
        elif run.size:
            runs = (*runs, run)
    return runs
