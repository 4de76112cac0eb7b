# ruff: noqa
# fmt: off
# mypy: implicit-reexport
from streameval.formulas.query_items import Items as Items  # RENAMED
from streameval.formulas.query_items import concatenate_items as concatenated  # RENAMED
from streameval.formulas.query_items import ranked_chunks as by_query  # RENAMED
from streameval.formulas.query_items import ranked_matrix_chunks as matrix_items  # RENAMED
from streameval.formulas.query_items import single_items as single_items  # RENAMED
from streameval.formulas.query_items import top_items as top_items  # RENAMED
