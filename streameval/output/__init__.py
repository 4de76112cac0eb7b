"""Results, and how they are shown.

`Results` holds all that an evaluation found. `compose.py` turns it into a `Document`, which `text.py` and
`html.py` write out. `json.py` writes the results for programs.
"""
