# ruff: noqa
# mypy: implicit-reexport
from streameval.inputs.column_names import candidate_class_names as spellings  # RENAMED
from streameval.inputs.column_names import column_names as column_names  # RENAMED
from streameval.inputs.column_names import require_column_order as require_column_order  # RENAMED
from streameval.inputs.column_names import strip_shared_affixes as stems  # RENAMED
