"""Findings: metrics that got worse over time, and slices that are weak, beyond what chance explains.

`changes.py` and `weak_slices.py` have the public functions. Both measure each slice with `variance.py`, test
the differences with `significance.py`, and return the types of `finding.py`.
"""
