"""The dashboard: a few short views of a monitor, each with an address of its own."""
