import shutil

import pytest

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the path")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=40_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a page in a new browser. A script's error or a foreign request fails the test."""
    faults, contexts = [], []

    def visit(server, key=None, path="/", **options):
        def note(message):
            if message.type == "error" and "the server responded with" not in message.text:
                faults.append(message.text)

        contexts.append(browser.new_context(**options))
        page, own = contexts[-1].new_page(), (server.url, "blob:", "data:")
        page.set_default_timeout(40_000)
        page.on("console", note)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        page.goto(server.url + path)
        if key:
            page.get_by_label("Key").fill(key)
            page.keyboard.press("Enter")
            page.get_by_role("button", name="Sign out").wait_for()
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []
