import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*QUIET, "--disable-sync", "--no-first-run"])


@pytest.fixture
def visit(browser):
    """Opens a page. Afterwards, none may have had an error, run a user's text or asked the network for anything."""
    context = browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"])
    page, complaints, requests = context.new_page(), [], []
    expect.set_options(timeout=30_000)
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("request", lambda request: requests.append(request.url))

    def visit(path):
        page.goto(path.as_uri())
        return page

    yield visit
    assert page.evaluate("window.hacked") is None
    context.close()
    assert not complaints
    assert not [url for url in requests if not url.startswith(("data:", "file:", "blob:"))]
