"""A custom evaluation metric for XGBoost."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from streameval._types import Array
from streameval.core.accumulator import Accumulator, from_bytes, merge
from streameval.errors import InputError
from streameval.integrations.boosting import BoosterMetric, EvaluationSet
from streameval.integrations.call_stack import locals_of_caller

if TYPE_CHECKING:
    from xgboost import DMatrix

__all__ = ["metric"]

_MAX_QUERIES_PER_WORKER = 1 << 32  # XGBoost counts them in 32 bits.


def metric(
    template: Accumulator, key: str, higher_is_better: bool | None = None
) -> Callable[..., float | tuple[str, float]]:
    """Return a metric for `xgboost.train(custom_metric=...)` or `XGBClassifier(eval_metric=...)`.

    The metric uses weights and query groups, and the rows of all workers. Early stopping knows which way is
    better, unless you set `maximize` yourself. A key of your own needs `higher_is_better`.
    """
    return _XGBoostMetric(template, key, higher_is_better)


class _XGBoostMetric(BoosterMetric):
    """A metric that XGBoost can call, from `train` or from an estimator."""

    def __call__(
        self, first: Array, second: Array | DMatrix, sample_weight: Array | None = None
    ) -> float | tuple[str, float]:
        """Return the value, or for `train` the key and the value.

        `train` passes predictions and a DMatrix. The estimators pass labels and predictions.
        """
        if not hasattr(second, "get_label"):
            if self._is_ranking:
                raise InputError(
                    "XGBRanker weighs each query of a custom metric by its size, which changes the mean.\n"
                    "Use xgboost.train(custom_metric=...), on a DMatrix that has qid."
                )
            return self._evaluate(EvaluationSet(first, second, sample_weight))
        if not hasattr(second, "get_uint_info"):  # LightGBM's Dataset lacks this method.
            raise InputError("This metric is XGBoost's.\nImport it from streameval.integrations.lightgbm.")
        matrix: DMatrix = second
        query_sizes = np.diff(matrix.get_uint_info("group_ptr")).astype(np.intp)
        rows = EvaluationSet(matrix.get_label(), first, matrix.get_weight(), query_sizes)
        return self.__name__, self._evaluate(rows)

    def _evaluate(self, rows: EvaluationSet) -> float:
        self._set_early_stopping_direction()
        return self._value(self._accumulate_all_workers(rows))

    def _accumulate_all_workers(self, rows: EvaluationSet) -> Accumulator:
        """Merge every worker's rows. XGBoost averages the workers' values, which are then all the same."""
        collective = sys.modules.get("xgboost.collective")
        if collective is None or collective.get_world_size() == 1:
            return self._accumulate(rows)
        rank = collective.get_rank()
        message: bytes | str  # This worker's state, or the text of its error.
        try:
            message = self._accumulate(rows, first_query_id=rank * _MAX_QUERIES_PER_WORKER).to_bytes()
        except Exception as error:  # The error goes to every worker, so that none waits for this one.
            message = f"On worker {rank}: {error}"
        messages = [collective.broadcast(message, root) for root in range(collective.get_world_size())]
        if errors := [text for text in messages if isinstance(text, str)]:
            raise InputError(errors[0])
        total: Accumulator = merge(map(from_bytes, messages))
        return total

    def _set_early_stopping_direction(self) -> None:
        """Tell early stopping which way is better. By itself, it would keep the lowest roc_auc."""
        # XGBoost guesses the direction from the metric's name. A metric can neither state its direction nor
        # reach the callbacks, and early_stopping_rounds= makes its callback inside `train`.
        container = locals_of_caller("CallbackContainer.after_iteration").get("self")
        if container is None:
            return
        for callback in container.callbacks:
            stops_early = isinstance(callback, sys.modules["xgboost.callback"].EarlyStopping)
            # A callback that names no metric watches the last one, which is this one.
            if stops_early and callback.maximize is None and callback.metric_name in (None, self.__name__):
                callback.maximize = self._higher_is_better
