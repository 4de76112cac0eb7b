"""Timing, and the rows of the results table."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple


class Row(NamedTuple):
    work: str
    ours: str
    target: str
    holds: bool
    peer: str = ""
    ratio: str = ""


def best_times(*contenders: Callable[[], object], rounds: int) -> list[float]:
    """Each one's fastest round. They take turns, so that a busy moment hits them alike."""
    best = [float("inf")] * len(contenders)
    for _ in range(rounds):
        for at, contender in enumerate(contenders):
            start = time.perf_counter()
            contender()
            best[at] = min(best[at], time.perf_counter() - start)
    return best


def race(
    work: str,
    ours: Callable[[], object],
    name: str,
    peer: Callable[[], object],
    factor: float,
    rounds: int = 5,
) -> Row:
    mine, theirs = best_times(ours, peer, rounds=rounds)
    target = f"{factor:g}x faster" if factor >= 1 else f"within {1 / factor:g}x"
    figure, peers = f"{mine * 1e3:,.0f} ms", f"{name}: {theirs * 1e3:,.0f} ms"
    return Row(work, figure, target, theirs / mine >= factor, peers, speed_ratio(mine, theirs))


def speed_ratio(ours: float, theirs: float) -> str:
    factor = max(ours, theirs) / min(ours, theirs)
    digits = 2 if factor < 1.1 else 1  # Otherwise a near miss would read as a tie.
    return f"{factor:.{digits}f}x {'faster' if ours < theirs else 'its time'}"


def batches(size: int, *columns: Any) -> list[tuple[Any, ...]]:
    return [tuple(column[at : at + size] for column in columns) for at in range(0, len(columns[0]), size)]


def evaluate(accumulator: Any, stream: Sequence[tuple[Any, ...]]) -> Any:
    """Every update, then the full result."""
    for labels, scores in stream:
        accumulator.update(labels, scores)
    return accumulator.compute()


def evaluate_torchmetrics(metric: Any, stream: Sequence[tuple[Any, ...]]) -> Any:
    for labels, scores in stream:
        metric.update(scores, labels)
    return metric.compute()


def peak_bytes() -> int:
    """The peak resident memory of this process, on Linux. getrusage would include its parent's."""
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def markdown(rows: Iterator[Row]) -> Iterator[str]:
    """Yield a table's lines. Most tables in docs/reference/benchmarks.md keep the first four columns."""
    yield "| work | streameval | peer | ratio | target | holds |"
    yield "|---|---|---|---|---|---|"
    for work, ours, target, holds, peer, ratio in rows:
        yield f"| {work} | {ours} | {peer} | {ratio} | {target} | {'yes' if holds else 'MISS'} |"
