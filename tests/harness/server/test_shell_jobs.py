from pathlib import Path

from harness.testing import call
from harness.tools import workspace
from tests.harness.server.web import run, turn
from tests.harness.tools.test_shell_everywhere import AWAIT_IT, SHELL, START, is_running, was_stopped_gently


async def test_a_job_lasts_from_one_request_to_the_next_until_its_session_is_cancelled(worker):
    script = [START, AWAIT_IT, "Started.", call("shell_job", job=1), "It is."]
    h, server = worker(script, tools=workspace(), middleware=SHELL)
    async with server as http:
        await run(http, turn("Start it."))
        (session,) = await h.sessions()
        workdir = Path(session.workdir)
        assert "has run for" in str(await run(http, turn("Is it running?"))) and is_running(workdir)
        await http.post("/cancel", params={"thread": "t"}, json={})
    assert was_stopped_gently(workdir)
