"""The four ways in, with the same verbs. Each verb uses a new harness, as a new process would, and gives a status.

`shown` collects all that the caller was sent.
"""

import asyncio
import json
import secrets
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from harness.server import Access, create_app
from harness.temporal import Client, serve
from tests.harness.server import web
from tests.support import shop

PREFIX = "acme/"


class Way:
    def __init__(self):
        self.shown = []


class Python(Way):
    async def send(self, session_id, text, key):
        async with shop.build() as h:
            agent = await h.open(session_id, create=True)
            return await self._read(agent.run(text, key=key))

    async def approve(self, session_id, call_id):
        async with shop.build() as h:
            await (await h.session(session_id)).approve(call_id)
        return await self.resume(session_id)

    async def resume(self, session_id):
        async with shop.build() as h:
            return await self._read((await h.open(session_id)).resume())

    async def _read(self, run):
        self.shown += [repr(event) async for event in run]
        result = await run
        self.shown.append(repr(result))
        return result.status


class CommandLine(Way):
    async def send(self, session_id, text, key):
        """The command takes no key. It names the workdir, since it would otherwise use the harness's."""
        workdir = await _workdir_of(session_id)
        return _status(await self.command("run", "--session", session_id, "--workdir", workdir, "--json", text))

    async def approve(self, session_id, call_id):
        await self.command("approve", session_id, call_id)
        return await self.resume(session_id)

    async def resume(self, session_id):
        return _status(await self.command("resume", session_id, "--json"))

    async def command(self, *arguments):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "harness", *arguments, "--app", "tests.support.shop:build"),
            cwd=Path(__file__).parents[2],
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        out, err = await process.communicate()
        self.shown += [out.decode(), err.decode()]
        return out.decode()


class Http(Way):
    async def send(self, session_id, text, key):
        messages = [{"id": key, "role": "user", "content": text}]
        return await self._post(session_id, runId=key, messages=messages)

    async def approve(self, session_id, call_id):
        return await self._post(session_id, resume=[web.yes({"id": call_id})])

    async def resume(self, session_id):
        return await self._post(session_id)

    async def _post(self, session_id, **body):
        access = Access("acme", workdir=await _workdir_of(session_id), approve=True, inspect=True)
        async with shop.build() as h, web.serving(create_app(h, auth=lambda request: access)) as http:
            events = await web.run(http, web.turn(thread=session_id.removeprefix(PREFIX)) | body)
        self.shown.append(json.dumps(events))
        return events[-1]["result"]["status"]


class Temporal(Way):
    def __init__(self, address):
        super().__init__()
        self.where = {"address": address, "task_queue": secrets.token_hex(6)}

    async def send(self, session_id, text, key):
        async with self._fleet() as fleet:
            await fleet.submit(session_id, text, key=key)
            return await self._follow(fleet, session_id)

    async def approve(self, session_id, call_id):
        async with self._fleet() as fleet:
            await fleet.approve(session_id, call_id)
            return await self._follow(fleet, session_id)

    async def resume(self, session_id):
        async with self._fleet() as fleet:
            await fleet.resume(session_id)
            return await self._follow(fleet, session_id)

    @asynccontextmanager
    async def _fleet(self):
        async with shop.build() as on_client, shop.build() as on_worker:
            worker = asyncio.create_task(serve(on_worker, **self.where))
            try:
                yield Client(on_client, **self.where)
            finally:
                worker.cancel()
                with suppress(asyncio.CancelledError):
                    await worker

    async def _follow(self, fleet, session_id):
        self.shown += [repr(entry) async for entry in fleet.follow(session_id)]
        async with shop.build() as h:
            return (await (await h.session(session_id)).state()).status


async def _workdir_of(session_id):
    async with shop.build() as h:
        state = await (await h.session(session_id, missing_ok=True)).state()
        return str(state.workdir or h.options.workdir)


def _status(output):
    return json.loads(output)["status"]
