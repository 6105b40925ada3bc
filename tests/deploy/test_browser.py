"""The /docs page in headless Chromium, with every request that would leave the server refused."""

import json
import shutil

import pytest

from tests.server import serve

pytestmark = pytest.mark.deploy

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
NO_NAMES = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@pytest.fixture
def page():
    api = pytest.importorskip("playwright.sync_api", reason="needs the browser extra: pip install -e '.[browser]'")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with (
        api.sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=[*QUIET, NO_NAMES]) as browser,
    ):
        yield browser.new_page()


def test_try_it_out_on_the_example_gives_a_prediction_with_no_internet(page):
    outside, errors = [], []

    def refuse(route):
        outside.append(route.request.url)
        route.abort()

    with serve() as server:
        page.route(lambda url: not url.startswith(f"{server.url}/"), refuse)
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"{server.url}/docs")
        operation = page.locator(".opblock-post", has=page.locator('[data-path="/predict"]'))
        operation.locator(".opblock-summary-control").click()
        operation.get_by_role("button", name="Try it out").click()
        rows = json.loads(operation.locator("textarea").input_value())["instances"]
        operation.get_by_role("button", name="Execute").click()
        shown = json.loads(operation.locator(".live-responses-table .highlight-code pre").inner_text())

        assert rows[0], "the example holds the model's features"
        assert shown["predictions"] == pytest.approx(server.predict(rows))
        assert 0 < shown["predictions"][0] < 1
    assert (outside, errors) == ([], [])
