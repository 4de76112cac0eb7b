"""Evaluation of predictions that are in files, folders or data frames."""

from streameval.files.evaluation import evaluate
from streameval.files.trec import evaluate_trec

__all__ = ["evaluate", "evaluate_trec"]
