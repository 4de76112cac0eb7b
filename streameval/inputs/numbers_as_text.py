# ruff: noqa
# mypy: implicit-reexport
from streameval.inputs.labels import as_number as as_number  # RENAMED
from streameval.inputs.labels import canonical_indexes as places_as_numbers  # RENAMED
from streameval.inputs.labels import differ_only_in_type as differ_only_in_type  # RENAMED
from streameval.inputs.labels import show_with_type as with_type  # RENAMED
