# ruff: noqa
# fmt: off
# mypy: implicit-reexport
from streameval.formulas.rank_table import RankTable as Placement  # RENAMED
from streameval.formulas.rank_table import build_rank_table as place  # RENAMED
