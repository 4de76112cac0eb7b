"""Evaluate classifiers, regressors, rankers and language models on data that arrives in pieces.

The public API is the names in `__all__`, here and in the submodules that have one.
"""

from typing import TYPE_CHECKING

from streameval import metrics as _metrics  # noqa: F401  This registers the built-in metrics.
from streameval._version import __version__ as __version__
from streameval.core.accumulator import Accumulator, from_bytes, load, merge
from streameval.errors import ConflictError, Error, FormatError, InputError, MergeError
from streameval.evaluation.api import compare, evaluate
from streameval.evaluators.binary import BinaryEvaluator
from streameval.evaluators.collection import Collection
from streameval.evaluators.confusion_matrix import ConfusionMatrix
from streameval.evaluators.distribution import ScoreDistribution
from streameval.evaluators.entities import EntityEvaluator
from streameval.evaluators.log_loss import LogLoss
from streameval.evaluators.mean import Mean
from streameval.evaluators.mistakes import Mistakes
from streameval.evaluators.multiclass import MulticlassEvaluator
from streameval.evaluators.multilabel import MultilabelEvaluator
from streameval.evaluators.ranking import RankingEvaluator
from streameval.evaluators.regression import RegressionEvaluator
from streameval.evaluators.rolling import RollingAUC
from streameval.evaluators.scores import ScoreBuffer, ScoreHistogram
from streameval.formulas.rates import f1_from_rates, precision_from_rates
from streameval.integrations import on_device as _on_device  # noqa: F401  So that its stored state opens.
from streameval.monitoring.alerts.incident import Incident
from streameval.monitoring.joining.joiner import LabelJoiner
from streameval.registry.metrics import higher_is_better
from streameval.report import Report
from streameval.slicing.sliced import Sliced
from streameval.slicing.windowed import Windowed
from streameval.statistics.comparison.resampled import Compared, Resampled
from streameval.statistics.findings.changes import changes
from streameval.statistics.findings.weak_slices import weak_slices
from streameval.statistics.unlabelled.drift import drift
from streameval.statistics.unlabelled.estimate import estimate

if TYPE_CHECKING:
    from streameval.monitoring.monitor import Monitor

__all__ = [
    "Accumulator",
    "BinaryEvaluator",
    "Collection",
    "Compared",
    "ConflictError",
    "ConfusionMatrix",
    "EntityEvaluator",
    "Error",
    "FormatError",
    "Incident",
    "InputError",
    "LabelJoiner",
    "LogLoss",
    "Mean",
    "MergeError",
    "Mistakes",
    "Monitor",
    "MulticlassEvaluator",
    "MultilabelEvaluator",
    "RankingEvaluator",
    "RegressionEvaluator",
    "Report",
    "Resampled",
    "RollingAUC",
    "ScoreBuffer",
    "ScoreDistribution",
    "ScoreHistogram",
    "Sliced",
    "Windowed",
    "changes",
    "compare",
    "drift",
    "estimate",
    "evaluate",
    "f1_from_rates",
    "from_bytes",
    "higher_is_better",
    "load",
    "merge",
    "precision_from_rates",
    "weak_slices",
]

# Pickles name these functions, so they get a public address, which never moves.
from_bytes.__module__ = Accumulator._unpickle.__module__ = __name__


if not TYPE_CHECKING:  # Otherwise a type checker would accept any misspelt name.

    def __getattr__(name: str) -> type:
        """Import `Monitor` on first use, since SQLAlchemy is slow to import."""
        if name != "Monitor":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from streameval.monitoring.monitor import Monitor

        return Monitor


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
