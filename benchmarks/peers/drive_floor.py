"""The floor: a bare loop, pre-encoded history through the SDK's post on aiohttp, one SQLite commit a message."""

import json
import sqlite3
from contextlib import asynccontextmanager, closing

import common
import httpx2
from openai import AsyncOpenAI, DefaultAioHttpClient

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "work",
            "description": "Carry out one step of the job.",
            "parameters": {
                "type": "object",
                "required": ["step", "note"],
                "properties": {"step": {"type": "string"}, "note": {"type": "string"}},
            },
        },
    }
]
REQUEST = {"model": "mock", "tools": TOOLS, "stream": True, "stream_options": {"include_usage": True}}


def connect(directory) -> sqlite3.Connection:
    db = sqlite3.connect(directory / "log.db", isolation_level=None, timeout=30)
    db.executescript("""PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;
        CREATE TABLE IF NOT EXISTS log(session TEXT, seq INTEGER, body BLOB, PRIMARY KEY(session, seq))""")
    return db


async def loop(db, session, prompt, complete):
    rows = [r[0] for r in db.execute("SELECT body FROM log WHERE session=? ORDER BY seq", (session,))]
    history = list(rows)

    def add(message):
        body = json.dumps(message, separators=(",", ":")).encode()
        db.execute("INSERT INTO log VALUES(?,?,?)", (session, len(history), body))
        history.append(body)

    if not rows:
        add({"role": "system", "content": common.SYSTEM})
    add({"role": "user", "content": prompt})
    while True:
        text, call_id, arguments = await complete(history)
        if not call_id:
            add({"role": "assistant", "content": text})
            return text
        function = {"name": "work", "arguments": arguments}
        add({"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]})
        add({"role": "tool", "tool_call_id": call_id, "content": await common.work(**json.loads(arguments))})


HEAD = json.dumps(REQUEST).encode()[:-1] + b',"messages":['


@asynccontextmanager
async def build(cfg):
    async def complete(history):
        text, call_id, arguments = "", None, ""
        body = b"".join((HEAD, b",".join(history), b"]}"))
        response = await client.post("/chat/completions", cast_to=httpx2.Response, content=body, stream=True)
        async for line in response.aiter_lines():
            if line.startswith("data: {"):
                for choice in json.loads(line[6:])["choices"]:
                    text += choice["delta"].get("content") or ""
                    for call in choice["delta"].get("tool_calls", ()):
                        call_id = call.get("id", call_id)
                        arguments += call["function"]["arguments"]
        return text, call_id, arguments

    async with AsyncOpenAI(base_url=cfg.url, http_client=DefaultAioHttpClient()) as client:
        with closing(connect(cfg.dir)) as db:
            yield lambda session, prompt: loop(db, session, prompt, complete)


common.main(build)
