"""The diff in an approval prompt and in `harness show` shows only what the gate lets be read."""

import os

import pytest

from harness.policies.permissions import Permissions, ask, deny
from harness.testing import call
from tests.support.calling import scripted
from tests.support.files import write
from tests.support.provider import KEY, Call, Turn

WITHHELD = "(what the file holds now is not shown)"


def test_a_write_is_compared_with_no_file_that_is_outside_or_holds_secrets(cli, repo, home):
    write(repo, {"plain.txt": f"old {KEY}", ".env": "HIDDEN", "later.txt": ""})
    write(home, {"credentials": "HIDDEN"})
    (repo / "outside.txt").symlink_to(home / "credentials")
    (repo / "link.txt").symlink_to(".env")
    os.link(repo / ".env", repo / "twin.txt")
    paths = ("plain.txt", "outside.txt", ".env", "link.txt", "twin.txt", "later.txt")
    cli.script(Turn(calls=tuple(Call("write", {"path": path, "content": "new"}) for path in paths)))
    prompt = cli("run", "-s", "s", "go", code=3).stderr
    (repo / "later.txt").unlink()
    (repo / "later.txt").symlink_to(home / "credentials")
    shown = cli("show", "s").stdout
    assert (prompt.count(WITHHELD), shown.count(WITHHELD)) == (3, 4)
    for text in (prompt, shown):
        assert "-old [API key]" in text and "HIDDEN" not in text


@pytest.mark.parametrize(
    ("rule", "is_shown"),
    [(deny("read", path="plan.txt"), False), (ask("read", path="plan.txt"), False), (ask("*", path="plan.txt"), True)],
)
async def test_show_keeps_to_the_rules_of_the_run_that_asked(cli, repo, home, rule, is_shown):
    write(repo, {"plan.txt": "PLAN"})
    store = f"sqlite:///{home}/s.db"
    options = {"store": store, "middleware": [Permissions(rule, default="ask")]}
    await scripted(repo, call("write", path="plan.txt", content="new"), **options).run("go")
    shown = cli("show", "s", "--store", store).stdout
    assert ("-PLAN" in shown, WITHHELD in shown) == (is_shown, not is_shown)


def test_a_diff_has_no_line_after_the_last_line_end(cli):
    cli.script(Turn(calls=(Call("write", {"path": "new.txt", "content": "one\n"}),)))
    assert "  @@ -0,0 +1 @@\n  +one\npaused" in cli("run", "go", code=3).stderr


@pytest.mark.parametrize(("first", "then"), [(["--allow", "write"], []), ([], ["--allow", "write"])])
@pytest.mark.parametrize(("verb", "content"), [("approve", "new"), ("deny", "old")])
def test_a_decision_holds_when_the_run_is_resumed_with_other_flags(cli, repo, first, then, verb, content):
    write(repo, {".mcp.json": "old"})
    calls = Call("read", {"path": ".mcp.json"}), Call("write", {"path": ".mcp.json", "content": "new"})
    cli.script(*(Turn(calls=(made,)) for made in calls), "done")
    cli("run", "-s", "s", *first, "go", code=3)
    cli(verb, "s")
    assert cli("resume", "s", *then).stdout == "done\n"
    assert (repo / ".mcp.json").read_text() == content
