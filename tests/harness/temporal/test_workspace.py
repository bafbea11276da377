"""File tools, jobs and checkpoints on a fleet."""

import pytest

from harness.policies.permissions import Permissions, allow, ask
from harness.testing import call
from harness.tools import Remote, workspace
from tests.harness.tools.test_shell_everywhere import AWAIT_IT, START, is_running, was_stopped_gently
from tests.support.servers import require
from tests.support.waiting import until


@pytest.fixture
def box(tmp_path):
    (box := tmp_path / "box").mkdir()
    (box / "note").write_text("old\n")
    return box


async def test_input_keeps_its_place_while_the_workspace_is_out_of_reach(site, box):
    link = ["sh", "-c", 'if [ -e "$0/down" ]; then : >"$0/tried"; exit 255; fi; exec sh', site.folder]
    (site.folder / "down").touch()
    site.next_answers.append(call("read", path="note"))
    async with site.worker(tools=workspace(backend=Remote(link, root=box))):
        key = await site.client.submit("s", "go")
        await until((site.folder / "tried").exists)
        (site.folder / "down").unlink()
        assert (await site.client.result("s", key)).text == "1\told"


async def test_another_worker_knows_what_was_read_and_a_client_stops_jobs_and_restores_files(site, box):
    require("flock", "git")
    tools = workspace(backend=Remote(["sh"], root=box), checkpoints=True)
    options = {"tools": tools, "middleware": [Permissions(allow("shell"), ask("write"))]}
    turns = [call("read", path="note"), call("write", path="note", content="new\n"), START, AWAIT_IT]
    site.next_answers += reversed(turns)
    async with site.worker(**options):
        key = await site.client.submit("s", "go")
        (pending,) = (await site.client.result("s", key)).pending
    async with site.worker(**options), site.harness(**options) as h:
        await site.client.approve("s", pending.call_id)
        assert (await site.client.result("s", key)).status == "completed"
        assert (box / "note").read_text() == "new\n" and is_running(box)
        await site.client.cancel("s")
        assert was_stopped_gently(box)
        await (await h.session("s")).branch(0, files=True)
    assert {file.name: file.read_text() for file in box.iterdir()} == {"note": "old\n"}
