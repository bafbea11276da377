import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests.harness.viewer.browsing import FLAGS


@pytest.fixture
async def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium on PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        page, faults = await (await browser.new_context()).new_page(), []
        expect.set_options(timeout=20_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
        await browser.close()
    assert not faults


@pytest.fixture
def show(page, tmp_path):
    async def show(html):
        (file := tmp_path / "session.html").write_text(html, encoding="utf-8")
        await page.goto(file.as_uri())

    return show
