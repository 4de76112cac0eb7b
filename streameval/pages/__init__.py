"""HTML pages for people to send. A page neither runs nor fetches anything, and users' text stays text."""

from streameval._extras import needs_extra

with needs_extra("plot"):
    import jinja2  # noqa: F401
    import matplotlib  # noqa: F401
