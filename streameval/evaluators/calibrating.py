"""Calibration of one ranking of scores: its curve, and the function that corrects it."""

from typing import Any

import numpy as np

from streameval._extras import needs_extra
from streameval._types import Floats, ScoreType
from streameval.errors import InputError
from streameval.formulas.blocks import Ranking
from streameval.formulas.calibration import CalibrationCurve
from streameval.formulas.isotonic import Isotonic, isotonic_of
from streameval.formulas.losses import sigmoid
from streameval.formulas.reliability import reliability
from streameval.inputs import settings
from streameval.inputs.batch import Column, Sieve
from streameval.inputs.numbers import Scores, score_range
from streameval.report import aligned, html_table, number, strict_json
from streameval.summaries.calibration import BINS

_MOST_BINS = 100_000


def binning(score_type: ScoreType, bins: object, strategy: object) -> tuple[int, bool] | None:
    """How many bins, and whether by quantile. None stands for those of `ece`, which are kept exactly."""
    if score_type == "raw":
        raise settings.no_calibration()
    if (count := settings.whole("bins", bins, least=1)) > _MOST_BINS:
        raise settings.refusal("bins", bins, f"at most {_MOST_BINS:,}")
    by_quantile = settings.choice("strategy", strategy, "uniform", "quantile") == "quantile"
    return (count, by_quantile) if by_quantile or count != BINS else None


def curve_of(ranking: Ranking, how: tuple[int, bool] | None, *, logits: bool) -> CalibrationCurve:
    return reliability(ranking, *(how or (BINS, False)), sigmoid if logits else lambda own: own.clip(0, 1))


class Calibrator:
    """Turns a score into the share of positives that such scores had. It never falls as the score rises.

    It joins its knots by straight lines, and is flat beyond the first and the last. So anywhere else,
    `numpy.interp(score, scores, probabilities)` does the same.

    Attributes:
        scores: Those of the knots, ascending.
        probabilities: Theirs.
    """

    def __init__(self, curve: Isotonic, score_type: ScoreType) -> None:
        self.scores, self.probabilities, self._score_type = *curve, score_type

    def __call__(self, y_score: Any) -> Any:
        """The probability of one score, or an array of them for an array of one class's scores."""
        column = Column("y_score", y_score)
        if len(column.shape) == 2 and column.shape[1] > 1:
            raise InputError(
                f"y_score has {column.shape[1]} columns, and a calibrator is for the scores of one class.\n"
                "Pass that class's column, as in y_score[:, 1]. If every cell is such a score, flatten them."
            )
        scores = Scores(column, Sieve("raise", "Fix or drop such rows."))
        if self._score_type == "probability":
            outside = (scores.values < (ends := score_range("probability"))[0]) | (scores.values > ends[1])
            if outside.any():
                remedy = "Pass probabilities, as it was fitted on. Of multiclass logits, take the softmax."
                raise column.bad(int(outside.argmax()), "which is not a probability", remedy)
        found: Floats = Isotonic(self.scores, self.probabilities)(scores.values).reshape(column.shape)
        return found if column.shape else float(found)

    def to_json(self) -> str:
        """The knots, as `{"scores": [...], "probabilities": [...]}`."""
        return strict_json({"scores": self.scores.tolist(), "probabilities": self.probabilities.tolist()})

    def to_frame(self) -> Any:
        """The knots, as a pandas DataFrame of `score` and `probability`."""
        with needs_extra("pandas"):
            import pandas as pd

        return pd.DataFrame({"score": self.scores, "probability": self.probabilities})

    def _cells(self) -> list[list[str]]:
        knots = np.column_stack([self.scores, self.probabilities]).tolist()
        return [["score", "probability"], *([*map(number, own)] for own in knots)]

    def __repr__(self) -> str:
        return aligned(self._cells(), ">")

    def _repr_html_(self) -> str:
        return html_table(self._cells())


def calibrator_of(ranking: Ranking, score_type: ScoreType) -> Calibrator:
    if not ranking.positives + ranking.negatives:
        raise InputError("No rows have been counted, so there is nothing to fit.\nCall update first.")
    return Calibrator(isotonic_of(ranking), score_type)
