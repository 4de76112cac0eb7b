"""Reads files into a monitor, so that each row counts once however often its file comes."""
