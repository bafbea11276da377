"""The page of `harness serve`, as real processes."""

import asyncio
import getpass
import os
import time
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import httpx2 as httpx
import pytest
from playwright.async_api import expect

from durable import Decision
from harness import Harness
from tests.harness.cli.conftest import cli, repo  # noqa: F401
from tests.support.provider import Call, Turn

pytestmark = pytest.mark.browser


@pytest.fixture
def shell(cli):  # noqa: F811
    return cli


def running(*commands):
    return Turn(calls=tuple(Call("shell", {"command": command}) for command in commands))


@asynccontextmanager
async def served(shell, *options, port=0):
    """The link that the command prints."""
    with shell.start("serve", "--port", port, *options) as process:
        try:
            yield (await asyncio.to_thread(process.stdout.readline)).decode().strip()
        finally:
            process.terminate()


async def status_for(link):
    url, token = link.split("#token=")
    async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
        return (await http.get(f"{url}sessions", headers={"authorization": f"Bearer {token}"})).status_code


async def test_a_link_works_in_a_new_tab_and_after_a_restart_and_the_session_keeps_its_model(page, shell):
    shell.script(running("touch filed"), "Done.")
    shell("run", "-s", "s1", "--model", "openai-chat/own", "Go.", code=3)
    async with served(shell) as link:
        await page.goto(link)
        href = await page.get_by_role("link", name="s1").evaluate("link => link.href")
        tab = await page.context.new_page()
        await tab.goto(href)
        await expect(tab.locator(".ask")).to_contain_text("touch filed")
    await expect(tab.locator("#problem")).to_contain_text("The server cannot be reached.")

    port = urlsplit(link).port
    async with served(shell, "--model", "openai-chat/servers", port=port) as second:
        assert second != link
        await tab.get_by_role("button", name="Approve").click()
        await expect(tab.locator("#status")).to_have_text("completed")
        await expect(tab.locator(".decision")).to_have_text(f"Approved shell (touch filed) by {getpass.getuser()}")
    assert [request.body["model"] for request in shell.provider.requests] == ["own", "own"]
    assert (shell.cwd / "filed").exists()

    async with served(shell, "--revoke", port=port) as third:
        assert [await status_for(item) for item in (link, second, third)] == [401, 401, 200]
        await tab.get_by_label("Token or link").fill(third)
        await tab.keyboard.press("Enter")
        await expect(tab.locator("#problem")).to_be_hidden()
        await tab.get_by_role("button", name="Sign out").click()
        await expect(tab.get_by_label("Token or link")).to_be_visible()
        await expect(tab.locator(".decision")).to_have_count(0)


async def test_an_earlier_token_is_not_on_disk_opens_no_other_store_and_lapses(shell, home, tmp_path):
    async with served(shell) as link:
        assert await status_for(link) == 200
    port, token = urlsplit(link).port, link.partition("#token=")[2]
    (file,) = home.rglob("tokens/*")
    assert (token in file.name, file.read_bytes()) == (False, b"")
    async with served(shell, "--store", f"sqlite:///{tmp_path}/other.db", port=port):
        assert await status_for(link) == 401
    async with served(shell, port=port):
        assert await status_for(link) == 200
        os.utime(file, (0, time.time() - 25 * 3600))
        assert await status_for(link) == 401


async def test_two_workers_on_postgres_serve_one_page_and_run_each_call_once(page, shell, postgres_url):
    shell.env["HARNESS_STORE"] = postgres_url
    shell.script(running("echo one >> ran", "echo two >> ran"), "Done.")
    shell("run", "-s", "s1", "Go.", code=3)
    async with served(shell, "--token", "t") as link, served(shell, "--token", "t") as other:
        workers, answered = [urlsplit(link).netloc, urlsplit(other).netloc], []

        async def balance(route):
            """Each route goes to the two workers in turn."""
            url = urlsplit(route.request.url)
            worker = workers[sum(path == url.path for path, _ in answered) % 2]
            answered.append((url.path, worker))
            await route.fulfill(response=await route.fetch(url=url._replace(netloc=worker).geturl()))

        await page.route("http://127.0.0.1:*/**", balance)
        await page.goto(link)
        await page.get_by_role("button", name="Inbox 1").click()
        await page.get_by_role("link", name="s1").click()
        for word in ("two", "one"):
            await page.locator(".ask", has_text=f"echo {word}").get_by_role("button", name="Approve").click()
        await expect(page.locator("#status")).to_have_text("completed")
        await expect(page.locator(".reply").last).to_have_text("Done.")
        await expect(page.locator("#list")).to_have_text("Nothing waits for a person.")
        await expect(page.locator(".problem:visible")).to_have_count(0)
        await page.unroute_all(behavior="ignoreErrors")
    assert [worker for path, worker in answered if path == "/decide"] == workers
    assert sorted((shell.cwd / "ran").read_text().split()) == ["one", "two"]
    async with Harness.new(store=postgres_url) as h:
        assert sum(isinstance(entry, Decision) for entry in await (await h.session("s1")).entries()) == 2
    assert len(shell.provider.requests) == 2
