"""Former home of names that have moved."""

from streameval.statistics.unlabelled.drift_report import drift_report as outlook  # RENAMED

__all__ = ["outlook"]
