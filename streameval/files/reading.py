from streameval.files.options import ReadOptions as Reading  # RENAMED
from streameval.files.options import are_range_edges as are_edges  # RENAMED

__all__ = ["Reading", "are_edges"]
