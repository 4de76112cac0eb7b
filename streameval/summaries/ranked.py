# ruff: noqa
from streameval.summaries.score_summary import ScoreSummary as Ranked  # RENAMED
from streameval.summaries.score_summary import estimate_columns as bounded  # RENAMED

__all__ = [
    "Ranked",
    "bounded",
]
