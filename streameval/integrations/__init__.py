"""Adapters that connect accumulators to other frameworks. `import streameval` imports none of those."""
