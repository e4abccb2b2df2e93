"""The `page` fixture, which pyproject.toml registers as a pytest plugin."""

import shutil

import pytest

BROWSER_EXECUTABLES = ("chromium", "chromium-browser", "google-chrome", "chrome")


@pytest.fixture(name="page")
def open_page():
    """A Playwright page of 1280 x 800 pixels. An uncaught script error fails the test."""
    playwright = pytest.importorskip("playwright.sync_api")
    executable = next(filter(None, map(shutil.which, BROWSER_EXECUTABLES)), None)
    if executable is None:
        pytest.skip("Chromium is not on PATH")
    script_errors = []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=executable)
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.on("pageerror", lambda error: script_errors.append(error))
        yield page
        browser.close()
    assert not script_errors
