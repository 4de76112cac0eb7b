"""A real browser, and the checks that every page must pass in it."""

import base64
import os
import shutil
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import pytest

PHONE, DESKTOP = 390, 1200
_FLAGS = (
    "--headless --hide-scrollbars --disable-gpu --disable-dev-shm-usage --no-first-run"
    " --disable-background-networking --disable-component-update --disable-sync --disable-quic"
)
_SERIOUS_FINDINGS = """
const done = arguments[0];
axe.run({resultTypes: ["violations"], preload: false}).then(({violations}) => done(violations
    .filter(violation => ["serious", "critical"].includes(violation.impact))
    .map(({id, nodes}) => [id, nodes[0].html.slice(0, 200), nodes[0].failureSummary])
), error => done([String(error)]));
"""
_REQUESTS_ELSEWHERE = """
return performance.getEntriesByType("resource").map(entry => entry.name)
    .filter(address => !address.startsWith(location.origin + "/"));
"""
_NEXT_FRAME = "requestAnimationFrame(() => requestAnimationFrame(arguments[0]))"
_IS_DRAWN = 'return !document.querySelector("[aria-busy=true]")'


@contextmanager
def running_browser(profile):
    """Start Chromium, or skip the test if it or axe-core is missing."""
    from selenium import webdriver

    if not (chromium := shutil.which("chromium")) or not (driver := shutil.which("chromedriver")):
        pytest.skip("install chromium and chromedriver")
    if not os.environ.get("AXE_CORE"):
        pytest.skip("install axe-core with npm, and set AXE_CORE to the path of its axe.min.js")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in [*_FLAGS.split(), f"--user-data-dir={profile}"]:
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root without it.
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def texts(browser, selector):
    """Return the text of each element that matches a CSS selector."""
    script = "return [...document.querySelectorAll(arguments[0])].map(node => node.textContent)"
    return [" ".join(text.split()) for text in browser.execute_script(script, selector)]


def wait_for_charts(browser):
    """Wait until no element is marked `aria-busy`, as a chart is while it is being drawn."""
    from selenium.webdriver.support.wait import WebDriverWait

    browser.execute_async_script(_NEXT_FRAME)
    WebDriverWait(browser, 60, poll_frequency=0.05).until(lambda _: browser.execute_script(_IS_DRAWN))


def view_as(browser, width, theme="light"):
    """Give the browser the width of a screen, and the system's theme."""
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    media = {"features": [{"name": "prefers-color-scheme", "value": theme}]}
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
    wait_for_charts(browser)


def assert_page_is_sound(browser):
    """Check the open page on a phone in the dark theme, and on a desktop in the light one.

    It must fit the screen, have no serious finding of axe-core, log nothing and ask no other host.
    """
    browser.execute_script(Path(os.environ["AXE_CORE"]).read_text("utf-8"))
    for width, theme in ((PHONE, "dark"), (DESKTOP, "light")):
        view_as(browser, width, theme)
        assert browser.execute_script("return document.documentElement.scrollWidth") == width
        assert browser.execute_async_script(_SERIOUS_FINDINGS) == []
    assert browser.execute_script(_REQUESTS_ELSEWHERE) == []
    assert browser.get_log("browser") == []


def screenshots(browser, prefix):
    """Save the whole of the open page in both themes and widths, as `PREFIX-390-dark.png` and so on."""
    for width, theme in product((PHONE, DESKTOP), ("dark", "light")):
        view_as(browser, width, theme)
        height = browser.execute_script("return document.documentElement.scrollHeight")
        clip = {"x": 0, "y": 0, "width": width, "height": height, "scale": 1}
        shot = browser.execute_cdp_cmd(
            "Page.captureScreenshot", {"clip": clip, "captureBeyondViewport": True}
        )
        Path(f"{prefix}-{width}-{theme}.png").write_bytes(base64.b64decode(shot["data"]))
