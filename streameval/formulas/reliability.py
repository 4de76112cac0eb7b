# ruff: noqa
# fmt: off
# mypy: implicit-reexport
from streameval.formulas.calibration import calibration_curve_from_blocks as reliability  # RENAMED
from streameval.formulas.calibration import logits_to_probabilities as as_probabilities  # RENAMED
