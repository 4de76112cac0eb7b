"""Former home of names that have moved."""

from streameval.statistics.findings.finding import slice_count_notes as counted  # RENAMED

__all__ = ["counted"]
