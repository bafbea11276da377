"""The viewer in Chromium, and the README's screenshot: `python -m benchmarks.viewer [SCREENSHOT.png]`."""

import asyncio
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from playwright.async_api import async_playwright

from harness import Harness, tool
from harness.testing import ScriptedModel, call
from harness.viewer import export
from tests.harness.server.web import serving
from tests.harness.viewer import demo
from tests.harness.viewer.browsing import FLAGS, app_for

PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


@tool
async def lookup(number: int) -> str:
    """Look a record up."""
    return f"record {number} " * 80


async def milliseconds(work):
    times = []
    for _ in range(5):
        start = time.perf_counter()
        await work()
        times.append(time.perf_counter() - start)
    return round(median(times) * 1000)


async def measure(page, folder, steps):
    script = [[f"Next is **record {n}**, as `lookup` has it. " * 3, call("lookup", number=n)] for n in range(steps)]
    model = ScriptedModel([*script, "Done."])
    h = Harness.new(model=model, tools=[lookup], store=f"sqlite:///{folder}/{steps}.db", max_steps=steps + 1)
    await h.agent("long", folder).run("Go")
    head, file = (await h.sessions())[0].head, folder / "long.html"
    file.write_text(await export(h, "long"), encoding="utf-8")

    async def load():
        await page.goto(file.as_uri())
        await page.evaluate(PAINTED)

    async def tabs():
        for tab in ("steps", "transcript"):
            await page.evaluate(f"document.querySelector('[data-tab={tab}]').click(); {PAINTED}")

    async with serving(app_for(h, inspect=True), headers={"authorization": "Bearer sesame"}) as http:
        jobs = {
            "export": lambda: export(h, "long"),
            "open": load,
            "charts and back": tabs,
            "poll": lambda: http.get("/entries", params={"thread": "long", "after": head}),
        }
        times = {name: await milliseconds(work) for name, work in jobs.items()}
    print(f"{head} entries, {file.stat().st_size / 1e6:.1f} MB, in ms: {times}")


async def screenshot(page, folder, path):
    async with serving(app_for(await demo.build(folder), inspect=True)) as http:
        await page.goto(f"{http.base_url}/#token=sesame&thread=ticket-8472")
        await page.click(".agent summary")
        await page.wait_for_selector(".agent .call")
        await page.wait_for_selector(".ask .primary[aria-disabled=false]")
        await page.screenshot(path=path)


async def main(folder):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = await browser.new_page(viewport={"width": 1200, "height": 1130})
        if sys.argv[1:]:
            await screenshot(page, folder, sys.argv[1])
        else:
            for steps in (165, 1665):
                await measure(page, folder, steps)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
