"""What a reader sees in a real browser."""

from selenium.webdriver.common.by import By

_MISFITS = """
const width = document.documentElement.clientWidth;
const lines = node => {
    const range = document.createRange();
    range.selectNodeContents(node);
    return new Set([...range.getClientRects()].map(box => Math.round(box.top))).size;
};
return [...document.body.querySelectorAll("*")].filter(node => node.checkVisibility() && (
    node.getBoundingClientRect().right > width + 1 && !node.closest("table")
    || node.matches("td, h1, h2, p") && lines(node) > 1 && node.textContent.length / lines(node) < 6
)).map(node => node.outerHTML.slice(0, 120));
"""


def texts(browser, selector):
    found = browser.find_elements(By.CSS_SELECTOR, selector)
    return [" ".join(element.get_property("textContent").split()) for element in found]


def resize(browser, width):
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


def assert_reads_well(browser):
    """Only a table may be too wide, nothing wraps every few letters, and nothing was loaded or refused."""
    for width in (390, 1200):
        resize(browser, width)
        assert browser.execute_script("return document.documentElement.scrollWidth") == width
        assert browser.execute_script(_MISFITS) == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.get_log("browser") == []
