import pytest

from tests.harness.tools.test_shell_everywhere import SERVER, was_stopped_gently
from tests.support.provider import call
from tests.support.servers import require
from tests.support.waiting import until

START = call("shell", command=SERVER, background=True)
AWAIT_IT = call("shell", command="until [ -s count ]; do sleep 0.05; done")


def told(cli):
    return str(cli.provider.requests[-1].body)


@pytest.mark.parametrize("flags", [(), ("--sandbox",)])
async def test_a_job_ends_with_the_command_and_the_next_one_says_so(cli, repo, flags):
    require("bwrap")
    cli.script(START, AWAIT_IT, "Started.", "Gone.")
    cli("run", "-s", "s1", "--allow", "shell", *flags, "Start it.")
    await until(lambda: was_stopped_gently(repo))
    cli("run", "-s", "s1", "Is it running?")
    assert "is over. Stopped, because" in told(cli) and (repo / "count").read_text() == "ran\n"
