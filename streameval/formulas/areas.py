# ruff: noqa
# fmt: off
# mypy: implicit-reexport
from streameval.formulas.curve_metrics import AVERAGE_PRECISION as AVERAGE_PRECISION  # RENAMED
from streameval.formulas.curve_metrics import KS as KS  # RENAMED
from streameval.formulas.curve_metrics import ROC_AUC as ROC_AUC  # RENAMED
