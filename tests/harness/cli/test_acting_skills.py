"""Skills that run commands or a sub-agent, from the command line and across processes."""

from tests.support.files import write

APP = """
from pathlib import Path
from harness import Harness
from resolvers import fs
import os

h = Harness.new(model=os.environ["HARNESS_MODEL"], skills=[fs.skills(Path("skills").absolute(), trusted=True)])
"""


def test_a_kill_during_a_forks_command_does_not_repeat_it(cli, repo):
    body = "Before: !`echo first >> runs; echo $0`\nThen: !`echo second >> runs; kill -9 $PPID`"
    write(repo, {"app.py": APP, "skills/a/SKILL.md": f"---\nname: a\ndescription: d\ncontext: fork\n---\n{body}"})
    cli("run", "--app", "app:h", "--session", "s", "/a seven", code=-9)
    cli.script("The child's answer.", "Done.")
    assert cli("resume", "s", "--app", "app:h").stdout == "Done.\n"
    child, parent = cli.provider.requests
    assert any("Before: seven\nThen: [No output" in said.text for said in child.messages)
    assert parent.messages[-1].text == "The child's answer."
    assert (repo / "runs").read_text() == "first\nsecond\n"
