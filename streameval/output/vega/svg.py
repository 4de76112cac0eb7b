"""Draws a specification as static SVG."""

from xml.etree import ElementTree

from streameval._extras import needs_extra
from streameval.output.vega.chart import Specification

with needs_extra("html"):
    import vl_convert

_FOR_SCREEN_READERS = "role", "aria-roledescription", "aria-hidden", "aria-label"


def to_svg(specification: Specification) -> str:
    """Return an `<svg>` element to put inside a page that defines the colours. It runs and loads nothing.

    Each mark's description becomes its `<title>`, which a browser shows as a tooltip without a script.
    """
    root = ElementTree.fromstring(vl_convert.vegalite_to_svg(specification, allowed_base_urls=[]))
    for element in list(root.iter()):
        element.tag = element.tag.rpartition("}")[2]  # HTML has no namespaces.
        if element.tag == "a":  # A file has no other pages to link to.
            element.tag, element.attrib = "g", {}
        if element.tag != "g" and (tooltip := element.get("aria-label")):
            ElementTree.SubElement(element, "title").text = tooltip
        for name in _FOR_SCREEN_READERS:  # They get the chart as one picture, with one description.
            element.attrib.pop(name, None)
    root.attrib.update({"role": "img", "aria-label": specification["description"]})
    return ElementTree.tostring(root, encoding="unicode")
