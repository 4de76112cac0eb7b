"""Calibration curves with any bins, and `Calibrator`, which turns scores into calibrated probabilities."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streameval._extras import needs_extra
from streameval._formatting import format_number, html_table, strict_json, text_table
from streameval._types import Floats, ScoreType
from streameval.errors import InputError
from streameval.formulas.blocks import RankedBlocks
from streameval.formulas.calibration import CalibrationCurve, calibration_curve_from_blocks
from streameval.formulas.isotonic import IsotonicCurve, fit_isotonic_to_blocks
from streameval.formulas.losses import sigmoid
from streameval.inputs import settings
from streameval.inputs.batch import Column, RowFilter
from streameval.inputs.numbers import ScoreColumn, score_range
from streameval.summaries.binary_totals import ECE_BINS

if TYPE_CHECKING:
    import pandas as pd

_MAX_CURVE_BINS = 100_000


class CurveBinning(NamedTuple):
    """How a calibration curve divides the rows: into `bins` ranges of equal width, or of equal weight."""

    bins: int
    by_quantile: bool

    @classmethod
    def parse(cls, score_type: ScoreType, bins: object, strategy: object) -> "CurveBinning":
        """Check a user's arguments to `calibration_curve`."""
        if score_type == "raw":
            raise settings.no_calibration_error()
        if (count := settings.whole_number("bins", bins, least=1)) > _MAX_CURVE_BINS:
            raise settings.setting_error("bins", bins, f"at most {_MAX_CURVE_BINS:,}")
        return cls(count, settings.choice("strategy", strategy, "uniform", "quantile") == "quantile")

    @property
    def matches_ece(self) -> bool:
        """Whether these are the bins of `ece`, which an evaluator keeps exactly."""
        return self.bins == ECE_BINS and not self.by_quantile

    def curve(self, ranking: RankedBlocks, *, logits: bool) -> CalibrationCurve:
        """Return the calibration curve of these blocks, whose scores are logits or else probabilities."""
        to_probability = sigmoid if logits else lambda scores: scores.clip(0, 1)
        return calibration_curve_from_blocks(ranking, self.bins, self.by_quantile, to_probability)


class Calibrator:
    """A function from a score to the share of positives that such scores had. It never falls as scores rise.

    It joins its knots by straight lines, and is flat beyond the first and the last. So, without this library,
    `numpy.interp(score, scores, probabilities)` gives the same result.

    Attributes:
        scores: The score of each knot, in ascending order.
        probabilities: The calibrated probability at each knot.
    """

    def __init__(self, curve: IsotonicCurve, score_type: ScoreType) -> None:
        self.scores, self.probabilities = curve
        self._score_type = score_type

    def __call__(self, y_score: Any) -> Any:
        """Return the calibrated probability of one score, or an array of them for an array of scores.

        Args:
            y_score: The scores of one class, of the type that the calibrator was fitted on.
        """
        column = Column("y_score", y_score)
        if len(column.shape) == 2 and column.shape[1] > 1:
            raise InputError(
                f"y_score has {column.shape[1]} columns, and a calibrator is for the scores of one class.\n"
                "Pass that class's column, as in y_score[:, 1]. If every cell is such a score, flatten them."
            )
        scores = ScoreColumn(column, RowFilter("raise", "Fix or drop such rows.")).values
        if self._score_type == "probability":
            low, high = score_range("probability")
            if (outside := (scores < low) | (scores > high)).any():
                remedy = "Pass probabilities, as it was fitted on. Of multiclass logits, take the softmax."
                raise column.error_in_row(int(outside.argmax()), "which is not a probability", remedy)
        calibrated: Floats = IsotonicCurve(self.scores, self.probabilities)(scores).reshape(column.shape)
        return calibrated if column.shape else float(calibrated)

    def to_json(self) -> str:
        """Return the knots as JSON text: `{"scores": [...], "probabilities": [...]}`."""
        return strict_json({"scores": self.scores.tolist(), "probabilities": self.probabilities.tolist()})

    def to_frame(self) -> "pd.DataFrame":
        """Return the knots as a pandas DataFrame with the columns `score` and `probability`."""
        with needs_extra("pandas"):
            import pandas as pd

        return pd.DataFrame({"score": self.scores, "probability": self.probabilities})

    def _table(self) -> list[list[str]]:
        knots = np.column_stack([self.scores, self.probabilities]).tolist()
        return [["score", "probability"], *([*map(format_number, knot)] for knot in knots)]

    def __repr__(self) -> str:
        return text_table(self._table(), ">")

    def _repr_html_(self) -> str:
        return html_table(self._table())


def fit_calibrator(ranking: RankedBlocks, score_type: ScoreType) -> Calibrator:
    """Fit an isotonic regression of the labels on the scores."""
    if not ranking.positives + ranking.negatives:
        raise InputError("No rows have been counted, so there is nothing to fit.\nCall update first.")
    return Calibrator(fit_isotonic_to_blocks(ranking), score_type)
