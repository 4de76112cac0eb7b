"""The one format for stored state. docs/reference/state-format.md specifies it."""
