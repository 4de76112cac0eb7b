"""Steps through the dashboard in a browser, and reads its pages without one."""

import html
import json
import re
from urllib.parse import quote

from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from tests.browser import wait_for_charts
from tests.monitoring.service.serving import TOKEN


def sign_in(browser, address, view=""):
    browser.get(f"{address}/{view}{'&' if '?' in view else '?'}token={quote(TOKEN)}")
    wait_for_charts(browser)


def follow(browser, target):
    """Click an element, or the link with some text, and wait until the next page is drawn."""
    browser.execute_script("window.isOldPage = true")
    (browser.find_element(By.LINK_TEXT, target) if isinstance(target, str) else target).click()
    is_loaded = "return !window.isOldPage && document.readyState == 'complete'"
    WebDriverWait(browser, 60, poll_frequency=0.05).until(lambda _: browser.execute_script(is_loaded))
    wait_for_charts(browser)


def claims(page):
    """Return the leading sentence of each statement in some HTML."""
    return [*map(html.unescape, re.findall('<p class="claim">(.*?)</p>', page))]


def specifications(page):
    """Return the specification of each chart in some HTML."""
    return [json.loads(html.unescape(text)) for text in re.findall('<figure data-spec="(.*?)"', page)]
