"""Prepares the numbers of each chart, for both `streameval.plots` (Matplotlib) and the pages (Vega-Lite).

A function here raises `InputError` if its chart does not suit the accumulator that it is given.
"""
