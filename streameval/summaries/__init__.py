"""Summaries: the immutable values in which evaluators remember rows, such as score bins or mean losses.

A summary takes in rows, merges with another of its kind, and gives its part of a report. Every change builds
a new value, so a call that fails half-way leaves the old value whole.
"""
