"""Moved to the registry."""

from streameval.registry.metrics import NEGATED as NEGATED  # RENAMED
from streameval.registry.metrics import Scale as Scale  # RENAMED
from streameval.registry.metrics import describe as describe  # RENAMED
from streameval.registry.metrics import higher_is_better as higher_is_better  # RENAMED
from streameval.registry.metrics import size_key as size_key  # RENAMED


def is_thresholded(key: str) -> bool:
    return describe(key).needs_full_cells
