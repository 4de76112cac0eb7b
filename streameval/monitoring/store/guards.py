# mypy: implicit-reexport
from streameval.monitoring.store.validation import slice_value_text as value_text  # RENAMED  # noqa
