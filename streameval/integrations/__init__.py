"""Adapters that connect accumulators to other frameworks. Each imports its framework only when it is used."""
