"""The tables of metrics and of kinds of model, which the rest of the package reads in place of its own lists.

`streameval/metrics/` has the built-in metrics, and `streameval/evaluation/kinds.py` the built-in kinds.
"""
