"""The checks that pages must pass do fail on a page with a fault."""

import pytest

from tests.browser import assert_page_is_sound

PAGE = '<!doctype html><html lang="en"><title>A page</title><link rel="icon" href="data:,"><main>{}</main>'


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ('<p style="color: #ddd">Faint</p>', "color-contrast"),
        ('<p style="width: 600px">Wide</p>', "== 390"),
        ('<script>console.error("Broken")</script>', "Broken"),
        ('<img alt="A chart" src="missing.png">', "missing.png"),
    ],
)
def test_a_page_with_a_fault_is_not_sound(browser, tmp_path, fault, complaint):
    (page := tmp_path / "page.html").write_text(PAGE.format(fault))
    browser.get(page.as_uri())
    with pytest.raises(AssertionError, match=complaint):
        assert_page_is_sound(browser)
    browser.get_log("browser")  # This empties the log for the next test.
