# ruff: noqa
# fmt: off
# mypy: implicit-reexport
from streameval.formulas.significance import critical_value as critical_value  # RENAMED
from streameval.formulas.significance import two_sided_p as two_sided_p  # RENAMED
from streameval.formulas.significance import variance_ratio_p as variance_ratio_p  # RENAMED
