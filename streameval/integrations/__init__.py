"""Hands accumulators to other frameworks. None is imported until its module is."""
