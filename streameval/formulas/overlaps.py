# ruff: noqa
# fmt: off
# mypy: implicit-reexport
from streameval.formulas.overlapping_blocks import evaluate_overlapping as measure_overlapping  # RENAMED
from streameval.formulas.overlapping_blocks import join_overlapping as disjoint  # RENAMED
from streameval.formulas.overlapping_blocks import sort_by_midpoint as by_middle  # RENAMED
from streameval.formulas.overlapping_blocks import tighten_bounds as tightened  # RENAMED
