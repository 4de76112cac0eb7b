"""Measures a metric again without its outliers, so that their variance cannot hide a change.

The results go into `SampleMetrics.without_outliers`, which `Welch` explains.
"""

import math
from collections.abc import Sequence

import numpy as np

from streameval._types import Floats, Mask
from streameval.core.evaluator import Evaluator, engine_of, read_state
from streameval.core.table import Table
from streameval.formulas.contrasts import SampleMetrics
from streameval.registry.metrics import Metric, Scale
from streameval.statistics.comparison.closed_forms import sample_variance
from streameval.statistics.comparison.replicates import leave_one_out_values
from streameval.statistics.comparison.resampled import Compared
from streameval.summaries.base import Summaries
from streameval.summaries.measurements import Averages, MeasurementBins

_CAPPED_ROWS = np.array([1, 2, 4, 8, 16, 32])  # How many rows are capped, in each of the ways.
_MIN_SHARE = 0.02  # A row that causes a smaller share of the variance hides nothing, up to a t of 7.
_ROUNDS = 3  # Once the largest outliers are gone, smaller ones may stand out.
_OUTLYING = 6.0  # In median absolute deviations. For normal values, it is four standard deviations.
_WORTH_A_ROUND = 0.6  # A round is slow, so groups are left out only if it cuts the variance to this share.
_MIN_GROUPS = 8  # Fewer jackknife groups say too little about the variance.


def can_have_outliers(metric: Metric) -> bool:
    """Return whether one row can move a metric as far as all the others, as it cannot move a rate."""
    is_bounded = metric.scale in (Scale.SHARE, Scale.AREA) or metric.from_predicted_labels
    return not is_bounded and metric.quantile is None


def with_capped_rows(state: Summaries, key: str) -> Floats:
    """Return a mean of unweighted rows with the highest few capped, and then with the lowest few."""
    bins, means = state[MeasurementBins], state[Averages].means()
    ways, counts = np.full((2, len(_CAPPED_ROWS), 3), math.nan), bins.negative.astype(float)
    mean, variance = means[bins.column], sample_variance(state, bins.column)
    if variance > 0:
        if bins.highest[-1] - mean > (reach := math.sqrt(_MIN_SHARE * counts.sum() * variance)):
            ways[0] = _capped_from_above(bins.lowest, bins.highest, counts, mean)
        if mean - bins.lowest[0] > reach:
            ways[1] = _capped_from_above(-bins.highest[::-1], -bins.lowest[::-1], counts[::-1], -mean)
            ways[1, :, 0] *= -1
    if key != bins.column:  # The key is the bias, and the bins have only the errors' sizes.
        sizes, variances, degrees = ways[0].T.copy()
        for side, (sign, part) in enumerate(((1, "excess"), (-1, "shortfall"))):
            # What was cut off can lie on a side only if the errors on that side add up to as much.
            biases = np.where(mean - sizes <= means[part], means[key] - sign * (mean - sizes), math.nan)
            ways[side] = np.column_stack([biases, variances + (sizes**2 - biases**2).clip(0), degrees])
    return ways.reshape(-1, 3)


def _capped_from_above(lowest: Floats, highest: Floats, counts: Floats, mean: float) -> Floats:
    """Cap the highest rows at the next one's value. Binning never raises a mean that is returned."""
    rows, lowest, highest = counts.sum(), lowest.astype(float), highest.astype(float)
    caps = highest[np.searchsorted(counts.cumsum(), rows - np.minimum(_CAPPED_ROWS, rows // 4)), None]
    # Both are at most the capped mean. The first is nearer, unless the outliers have rounded `mean`.
    excess = (highest - caps).clip(0) @ counts / rows
    means = np.maximum(mean - excess * (1 + 1e-9), np.minimum(lowest, caps) @ counts / rows)
    middles = np.minimum((lowest + highest) / 2, caps)
    variances = np.square(middles - means[:, None]) @ counts / (rows - 1)
    return np.column_stack([means, variances, np.full(len(means), rows - 1)])


def without_outlying_groups(
    wrapper: Evaluator, tables: Sequence[Table], key: str, left_out: Floats, rows: float
) -> Floats:
    """Return a key without the jackknife groups that raise it most, and then without those that lower it.

    `tables` has the groups of one model, or of two for the second's value less the first's. If it is empty,
    no way applies. `left_out` has the value with each group left out.
    """
    ways = np.full((2, _ROUNDS, 3), math.nan)
    for side, sign in enumerate((1, -1) if tables else ()):
        remaining, values = tables, left_out
        for attempt in range(_ROUNDS):
            # This is how far each group moves the value. It is relative, so that no square overflows.
            pull = sign * (np.median(values) - values) / (np.abs(values).max() or 1)
            is_kept = pull <= max(_OUTLYING * np.median(np.abs(pull)), 1e-12)
            if is_kept.sum() < _MIN_GROUPS or pull[is_kept].var() >= _WORTH_A_ROUND * pull.var():
                break
            remaining = [_only_groups(table, is_kept) for table in remaining]
            if not np.isfinite(measured := _jackknife(wrapper, remaining, key)).all():
                break
            values, degrees = measured[:-1], len(measured) - 2
            ways[side, attempt] = measured[-1], rows * degrees * values.var(), degrees
    return ways.reshape(-1, 3)


def paired_difference(compared: Compared, key: str, model: str) -> SampleMetrics:
    """Return a challenger's value less the baseline's, by the jackknife. It takes two groups with rows."""
    task = engine_of(compared).task
    groups = task.for_reading(read_state(compared)).groups
    tables = groups[0], groups[task.models.index(model)]
    measured = _jackknife(compared, tables, key)
    left_out, degrees = measured[:-1], len(measured) - 2
    with np.errstate(over="ignore"):
        variance, ways = degrees * left_out.var(), without_outlying_groups(compared, tables, key, left_out, 1)
    columns = measured[-1], 1, [0, 0], [1], [variance], [degrees], np.zeros(0), ways
    return SampleMetrics(*(np.array([column], float) for column in columns))


def _only_groups(table: Table, is_kept: Mask) -> Table:
    """Return the table without some of its groups. They are merged into a first one, which is dropped."""
    numbers = dict(zip(table.positions, (is_kept * np.arange(1, len(is_kept) + 1)).tolist(), strict=True))
    return table.closed().regrouped(numbers.__getitem__).without_first(1)


def _jackknife(wrapper: Evaluator, tables: Sequence[Table], key: str) -> Floats:
    first, *second = (leave_one_out_values(wrapper, table, key) for table in tables)
    return second[0] - first if second else first
