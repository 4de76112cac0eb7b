"""`Monitor` and its storage, which is one SQLite file.

Time is cut into *panes* of equal length. A prediction or label that comes with an id is stored as an *open
row*. Once no more labels can count, its pane *settles*: the open rows are added to the pane's accumulator
state and deleted. Until then, the pane's results are *provisional*. A *tick* is a time in microseconds since
1970. docs/reference/monitor-rules.md has the rules.
"""
