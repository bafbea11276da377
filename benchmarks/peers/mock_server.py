"""Loopback OpenAI Chat Completions mock that drives an agent through N tool calls.

Run ``python mock_server.py``; it prints its port. The script is in the base URL::

    http://127.0.0.1:PORT/<tag>/<steps>/<latency_ms>/<keep_bodies 0|1>/v1

The reply depends only on the history sent: the mock finds the last call id it issued
for this tag (one ``rfind``, no JSON parsing) and asks for the next step, or gives the
final answer after ``steps``. An agent that forgets a step is therefore asked for it again.

``GET /log/<tag>`` returns and clears that tag's requests (time.monotonic, size, body).
"""

import asyncio
import itertools
import json
import re
import time
from collections import defaultdict

CHUNKS = 20
USAGE = {"prompt_tokens": 1000, "completion_tokens": CHUNKS, "total_tokens": 1000 + CHUNKS}
ANSWER = "All of the steps are finished and this is the final answer. DONE"
CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.I)
STREAMING = re.compile(rb'"stream": ?true')
SSE_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
# Placeholders are as wide as their values, so templates keep their HTTP chunk lengths.
SERIAL, STEP, TAG = "@SERIAL@", "@ST@", "@TAG@@@@"
CALL_ID = f"call_{TAG}_{STEP}_{SERIAL}"


def split(text: str, parts: int) -> list[str]:
    return [text[len(text) * i // parts : len(text) * (i + 1) // parts] for i in range(parts)]


def envelope(kind: str, **fields: object) -> bytes:
    head = {"id": f"chatcmpl-{SERIAL}", "object": kind, "created": 1700000000, "model": "mock"}
    return json.dumps(head | fields, separators=(",", ":")).encode()


def json_response(body: bytes, status: bytes = b"200 OK") -> bytes:
    return b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (status, len(body), body)


def template(stream: bool, final: bool) -> bytes:
    finish = "stop" if final else "tool_calls"
    pieces = [
        f'{{"step":"{STEP}",',
        *split('"note":"please carry out the next step of the job, thank you"}', CHUNKS - 1),
    ]

    def call(arguments: str) -> dict:
        return {"id": CALL_ID, "type": "function", "function": {"name": "work", "arguments": arguments}}

    if not stream:
        said = {"content": ANSWER} if final else {"content": None, "tool_calls": [call("".join(pieces))]}
        choice = {"index": 0, "message": {"role": "assistant", **said}, "finish_reason": finish}
        return json_response(envelope("chat.completion", choices=[choice], usage=USAGE))
    if final:
        deltas = [{"role": "assistant", "content": ""}, *({"content": p} for p in split(ANSWER, CHUNKS))]
    else:
        deltas = [{"role": "assistant", "content": None, "tool_calls": [{"index": 0, **call("")}]}]
        deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": p}}]} for p in pieces]
    kind = "chat.completion.chunk"
    events = [envelope(kind, choices=[{"index": 0, "delta": d, "finish_reason": None}]) for d in deltas]
    events.append(envelope(kind, choices=[{"index": 0, "delta": {}, "finish_reason": finish}]))
    events += [envelope(kind, choices=[], usage=USAGE), b"[DONE]"]
    frames = (b"data: %b\n\n" % event for event in events)
    return SSE_HEAD + b"".join(b"%x\r\n%b\r\n" % (len(f), f) for f in frames) + b"0\r\n\r\n"


class Mock:
    def __init__(self) -> None:
        self.templates = {(s, f): template(s, f) for s in (False, True) for f in (False, True)}
        self.serial = itertools.count()
        self.connections = itertools.count()
        self.log: defaultdict[str, list[dict]] = defaultdict(list)

    async def complete(self, path: str, body: bytes, connection: int) -> bytes:
        _, tag, steps, latency_ms, keep, *_ = path.split("/")
        entry = {"t": time.monotonic(), "bytes": len(body), "connection": connection}
        self.log[tag].append(entry | {"body": body.decode()} if keep == "1" else entry)
        wide_tag = tag[: len(TAG)].ljust(len(TAG), "x").encode()
        marker = b"call_%b_" % wide_tag
        at = body.rfind(marker)
        done = int(body[at + len(marker) :][: len(STEP)]) if at >= 0 else 0
        reply = self.templates[bool(STREAMING.search(body)), done >= int(steps)]
        if int(latency_ms):
            await asyncio.sleep(int(latency_ms) / 1000)
        reply = reply.replace(SERIAL.encode(), b"%08d" % next(self.serial))
        return reply.replace(STEP.encode(), b"%04d" % (done + 1)).replace(TAG.encode(), wide_tag)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = next(self.connections)
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                path = head.split(b" ", 2)[1].decode()
                length = CONTENT_LENGTH.search(head)
                body = await reader.readexactly(int(length[1])) if length else b""
                if path.endswith("/chat/completions"):
                    writer.write(await self.complete(path, body, connection))
                elif path.startswith("/log/"):
                    writer.write(json_response(json.dumps(self.log.pop(path[5:], [])).encode()))
                else:
                    writer.write(json_response(b'{"error":{"message":"unknown path"}}', b"404 Not Found"))
                await writer.drain()
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()


async def main() -> None:
    server = await asyncio.start_server(Mock().serve, "127.0.0.1", 0, backlog=2048, limit=1 << 24)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
