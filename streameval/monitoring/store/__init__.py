"""A monitor's storage, which is a SQLite file or a PostgreSQL database.

Every prediction and label is kept as a row, and the two are joined by id when they are read. Time is cut into
*panes* of equal length, and a pane's accumulator state is only a cache of its rows. A pane is *provisional*
until it *settles*, which says that its labels have had time to come. A *tick* is a time in microseconds since
1970. docs/reference/monitor-rules.md has the rules.
"""
