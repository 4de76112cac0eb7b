# ruff: noqa
# fmt: off
# mypy: implicit-reexport
from streameval.formulas.curve_metrics import lift_at_top as lift_at_top  # RENAMED
from streameval.formulas.curve_metrics import partial_auc as partial_auc  # RENAMED
from streameval.formulas.curve_metrics import recall_at_fpr as recall_at_fpr  # RENAMED
