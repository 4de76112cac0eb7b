"""Seeded random programs, whose recorded results show whether a refactoring changed anything.

    PYTHONPATH=old-checkout python bench/programs record old.json
    python -m bench.programs record new.json
    python -m bench.programs compare old.json new.json

The programs use only the public API and the command, so they run against any checkout. Record both sides
with the same programs, machine and dependencies, since floats are compared to the bit.
"""
