"""`make docs` builds these pages and the docstrings into one site."""

project = "streameval"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "contents"
html_theme = "furo"
html_title = "streameval"
myst_heading_anchors = 4
default_role = "code"
autodoc_mock_imports = [
    "dask",
    "matplotlib",
    "prometheus_client",
    "pyarrow",
    "pyspark",
    "torch",
    "torchmetrics",
]
autodoc_member_order = "bysource"
autodoc_typehints = "none"
html_show_copyright = False
