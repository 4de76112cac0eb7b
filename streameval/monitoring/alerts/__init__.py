"""Finds what is wrong in a monitor, and follows each finding over time as an incident."""
