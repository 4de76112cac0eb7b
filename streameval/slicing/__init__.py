"""Slices and windows of time, around any accumulator."""
