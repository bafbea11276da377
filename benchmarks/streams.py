"""The CPU that a reply takes when its tokens come one by one, as a provider's do: `python benchmarks/streams.py`.

Twenty sessions at once each read 300 chunks, 5 ms apart, from a loopback server in another process. The default model
is timed beside one that is given the SDK's client as it comes.
"""

import asyncio
import json
import multiprocessing
import statistics
import time

from aiohttp import web
from openai import AsyncOpenAI

from durable.models import OpenAIChatModel
from harness import Harness

CHUNKS, SESSIONS, TRIALS = 300, 20, 7


async def reply(request):
    await request.read()
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for finish_reason in [None] * (CHUNKS - 1) + ["stop"]:
        event = {"choices": [{"delta": {"content": "word "}, "finish_reason": finish_reason}]}
        await response.write(f"data: {json.dumps(event)}\n\n".encode())
        await asyncio.sleep(0.005)
    await response.write_eof(b"data: [DONE]\n\n")
    return response


def serve(ports):
    async def for_ever():
        server = await asyncio.get_running_loop().create_server(web.Server(reply), "127.0.0.1", 0)
        ports.put(server.sockets[0].getsockname()[1])
        await server.serve_forever()

    asyncio.run(for_ever())


async def cpu_for_a_reply(model):
    async with Harness.new(model=model, store="memory://") as h:
        began = time.process_time()
        results = await asyncio.gather(*(h.agent(f"s{n}").run("Go.") for n in range(SESSIONS)))
        seconds = time.process_time() - began
    assert all(result.text.count("word") == CHUNKS for result in results)
    return seconds / SESSIONS * 1e3


async def compare(url):
    models = {
        "Default": OpenAIChatModel("mock", base_url=url),
        "With `client=AsyncOpenAI`": OpenAIChatModel("mock", client=lambda: AsyncOpenAI(base_url=url, api_key="mock")),
    }
    trials = [{name: await cpu_for_a_reply(model) for name, model in models.items()} for _ in range(TRIALS)]
    for name in models:
        print(f"{name}: {statistics.median(trial[name] for trial in trials):.1f} ms")


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    ports = context.Queue()
    context.Process(target=serve, args=(ports,), daemon=True).start()
    asyncio.run(compare(f"http://127.0.0.1:{ports.get()}/v1"))
