"""Confidence intervals for every metric, and paired comparison of models on the same rows.

`resampled.py` has the public classes. Their state is in `sample.py`, `replicates.py` and `jackknife.py` turn
it into standard errors, and `paired_tests.py` into tests. docs/methods/statistics.md has the methods.
"""
