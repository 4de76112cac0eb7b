# ruff: noqa
from streameval.evaluators.summary_task import SummaryTask as Summarized  # RENAMED

__all__ = [
    "Summarized",
]
