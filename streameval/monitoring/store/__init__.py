"""`Monitor`: panes and open rows in one SQLite file."""
