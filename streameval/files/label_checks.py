from streameval.files.labels import IF_A_CLASS as IF_A_CLASS  # RENAMED
from streameval.files.labels import IF_A_SET as IF_A_SET  # RENAMED
from streameval.files.labels import LabelChecks as LabelChecks  # RENAMED
from streameval.files.labels import split_labels as parts_of  # RENAMED

__all__ = ["IF_A_CLASS", "IF_A_SET", "LabelChecks", "parts_of"]
