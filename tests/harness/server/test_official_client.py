import asyncio
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from fastapi import FastAPI

from durable import ModelError, ModelUnavailable, Reply, TextDelta, Tuning
from harness import Harness, tool
from harness.server import Access, create_app
from harness.testing import ScriptedModel, call
from tests.harness.server.web import serving
from tests.support.jobs import Jobs

pytestmark = pytest.mark.skipif(not (shutil.which("node") and shutil.which("npm")), reason="needs node and npm")

CLIENT = "@ag-ui/client@1.0.5"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Module scope, so that npm still finds the user's own settings in their home folder."""
    folder = tmp_path_factory.mktemp("ag-ui")
    install = ["npm", "install", "--prefix", folder, "--no-audit", "--no-fund", "--ignore-scripts", CLIENT]
    subprocess.run(install, check=True)
    return shutil.copy(Path(__file__).with_name("client.mjs"), folder)


async def test_the_official_client_chats_approves_sees_a_retry_undone_rejoins_and_edits(client, tmp_path):
    released, deltas = asyncio.Event(), []

    class Model(ScriptedModel):
        async def complete(self, request, on_delta):
            deltas.append(on_delta)
            return await super().complete(request, on_delta if len(deltas) != 5 else lambda delta: None)

    def stumble(request):
        deltas[-1](TextDelta("A false start"))
        return ModelUnavailable("overloaded")

    async def dawdle(request):
        deltas[-1](TextDelta("At "))
        await released.wait()
        return "At last."

    @tool(approval=True)
    def refund(cents: int) -> str:
        """Refund."""
        return "refunded"

    script = [Reply(calls=(call("refund", cents=5),), reasoning="Hmm"), "Done.", stumble, "Steady.", dawdle]
    model, tuning = Model([*script, "Again.", "Walked.", ModelError("down")]), Tuning(backoff_seconds=0)
    h = Harness.new(model=model, tools=[refund], store="memory://", workdir=tmp_path, tuning=tuning)
    host = FastAPI()

    @host.get("/release")
    async def release():
        released.set()

    def auth(request):
        is_known = request.headers["authorization"] == "Bearer sesame"
        return Access("acme", inspect=True, approve=True, revise=True) if is_known else None

    host.mount("/agent", create_app(h, auth=auth))
    async with h, serving(host) as http:
        command = ["node", client, f"{http.base_url}/agent/run"]
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen["versions"] == ["1.0", "1.0"]
    chat = [["user", "Refund me"], ["reasoning", "Hmm"], ["assistant", "refund"], ["tool", "refunded"]]
    assert seen["interrupts"] == [{"name": "refund", "arguments": {"cents": 5}}]
    assert seen["approved"] == (chat := [*chat, ["assistant", "Done."]])
    assert seen["retried"] == (chat := [*chat, ["user", "Stumble"], ["assistant", "Steady."]])
    assert seen["rejoined"] == [*chat, ["user", "Take your time"], ["assistant", "At last."]]
    assert seen["regenerated"] == [*chat, ["user", "Take your time"], ["assistant", "Again."]]
    assert seen["edited"] == [*chat[:-2], ["user", "Walk"], ["assistant", "Walked."]]
    assert seen["error"] == "failed" and len(model.requests) == 8


async def test_the_official_client_ends_with_one_tool_message_for_a_call_with_a_late_result(client, tmp_path):
    jobs = Jobs()
    model = ScriptedModel([call("export"), "Not yet.", "Here."])
    h = Harness.new(model=model, tools=jobs.tools, store="memory://", workdir=tmp_path)
    host = FastAPI()

    @host.get("/finish")
    async def finish():
        await h.signal(jobs.address, {"url": "orders.csv"})

    host.mount("/agent", create_app(h, auth=lambda request: Access("acme")))
    script = shutil.copy(Path(__file__).with_name("waiting.mjs"), Path(client).parent)
    async with h, serving(host) as http:
        command = ["node", script, f"{http.base_url}/agent/run"]
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    chat = [["user", "Export."], ["assistant", "export"], ["tool", "orders.csv"], ["user", "Well?"]]
    chat += [["assistant", "Not yet."], ["user", "And now?"], ["assistant", "Here."]]
    assert json.loads(done.stdout) == {
        "Export.": ["paused", 1, 0],
        "Well?": ["completed", 1, 0],
        "notes": ["Started.", "Mailed."],
        "late": chat,
        "rejoined": chat,
    }
