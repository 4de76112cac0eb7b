"""The pages' charts as Vega-Lite specifications, which a browser or `svg.py` draws."""
