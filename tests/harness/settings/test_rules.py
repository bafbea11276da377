import pytest

from durable import BuildChanged
from harness import AgentDef, Harness, tool
from harness.policies.permissions import Permissions, allow, ask, deny
from harness.testing import ScriptedModel, call
from harness.tools import workspace
from resolvers import Permission, code, fs
from tests.support.calling import answer, fate, results, scripted


@tool
def shell(command: str) -> str:
    return "not really run"


@tool
def fetch(url: str) -> str:
    return "not really fetched"


@tool(approval=True)
def refund(cents: int) -> str:
    return "refunded"


TOOLS = [*workspace(), shell, fetch, refund]


def rules(root=None, **written):
    found = [Permission(effect=effect, rule=rule, root=root) for effect, texts in written.items() for rule in texts]
    return [code.source(*found)]


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"private {name}\n")


@pytest.mark.parametrize(
    ("rule", "path", "expected"),
    [
        ("Read(./a.txt)", "a.txt", "refused"),
        ("Read(./a.txt)", "sub/a.txt", "ran"),
        ("Read(a.txt)", "sub/a.txt", "refused"),
        ("Read(/a.txt)", "a.txt", "refused"),
        ("Read(/a.txt)", "sub/a.txt", "ran"),
        ("Read(vault/**)", "sub/vault/a.txt", "refused"),
        ("Read(./vault/**)", "sub/vault/a.txt", "ran"),
        ("Read(//**/a.txt)", "sub/a.txt", "refused"),
        ("Read(sub/*.txt)", "sub/vault/a.txt", "ran"),
        ("Read(~/a.txt)", "a.txt", "ran"),
        ("Read", "a.txt", "refused"),
    ],
)
async def test_a_path_rule_is_anchored_as_in_claude_code(repo, rule, path, expected):
    put(repo, path)
    assert await fate(repo, call("read", path=path), sources=rules(str(repo), deny=[rule])) == expected


async def test_a_projects_rule_holds_from_a_subfolder(repo):
    put(repo, "sub/a.txt")
    for rule in ("Read(./sub/a.txt)", "Read(/sub/**)", "Read(sub/**)", "Read(*.txt)"):
        assert await fate(repo / "sub", call("read", path="a.txt"), sources=rules(str(repo), deny=[rule])) == "refused"


async def test_a_denied_file_reaches_the_model_through_no_reader(repo):
    put(repo, ".env", "notes.txt")
    (repo / "link").symlink_to(".env")
    (repo / "AGENTS.md").write_text("See @notes.txt\n")
    sources = rules(deny=["Read(./.env)", "Read(notes.txt)"])
    for made in (
        call("read", path=".env"),
        call("read", path="link"),
        call("grep", pattern="private"),
        call("edit", path=".env", old="private", new="x"),
        call("shell", command="cat .env"),
    ):
        assert "private " not in (await answer(repo, made, sources=sources)).text
    snapshot = Harness.new(sources=sources, instructions=[fs.instructions("AGENTS.md")]).snapshot(repo)
    assert [item.content.strip() for item in snapshot.instructions] == ["See @notes.txt"]


@pytest.mark.parametrize(
    ("rule", "command", "expected"),
    [
        ("Read(./.env)", "head -n 3 ./.env | wc", "refused"),
        ("Read(./.env)", "wc <.env", "refused"),
        ("Read(./.env)", "cd sub && cat ../.en*", "refused"),
        ("Read(./.env)", "sh -c 'grep KEY .env'", "refused"),
        ("Read(./.env)", "echo .env >> .gitignore", "ran"),
        ("Read(./.env)", "grep .env *", "ran"),
        ("Edit(docs/**)", "echo hi > docs/a.md", "refused"),
        ("Edit(docs/**)", "sed -i s/a/b/ docs/a.md", "refused"),
        ("Edit(docs/**)", "cp docs/a.md /tmp", "ran"),
        ("Bash(git push:*)", "make && git -C . push", "refused"),
        ("Bash(ls *)", "lsof", "ran"),
        ("Bash(ls*)", "lsof", "refused"),
        ("Bash(git * main)", "git merge main", "refused"),
        ("Bash(*)", "true", "refused"),
    ],
)
async def test_rules_bind_the_shell(repo, rule, command, expected):
    assert await fate(repo, call("shell", command=command), tools=TOOLS, sources=rules(deny=[rule])) == expected


@pytest.mark.parametrize(
    ("pattern", "url", "expected"),
    [
        ("example.test", "https://me@EXAMPLE.test.:8443/a", "refused"),
        ("example.test", "https://a.example.test/", "ran"),
        ("*.example.test", "https://a.b.example.test/", "refused"),
        ("*.example.test", "https://example.test/", "ran"),
        ("example.*", "https://example.other.test/", "ran"),
    ],
)
async def test_a_domain_rule_is_about_the_host(repo, pattern, url, expected):
    sources = rules(deny=[f"WebFetch(domain:{pattern})"])
    assert await fate(repo, call("fetch", url=url), tools=TOOLS, sources=sources) == expected


async def test_an_edit_rule_covers_writing(repo):
    assert await fate(repo, call("write", path="a.lock", content=""), sources=rules(deny=["Edit(*.lock)"])) == "refused"


async def test_a_rule_holds_whatever_the_host_allows_and_in_every_mode(repo):
    host = Permissions(allow("*"), modes={"a": [], "b": [allow("shell")]}, mode="b")
    options = {"tools": TOOLS, "middleware": [host], "sources": rules(deny=["Bash(rm *)"], ask=["Bash(git *)"])}
    assert await fate(repo, call("shell", command="rm x"), **options) == "refused"
    assert await fate(repo, call("shell", command="git gc"), **options) == "asked"


@pytest.mark.parametrize(
    ("effect", "host", "expected"),
    [
        ("allow", [], "ran"),
        ("allow", [Permissions(default="ask")], "ran"),
        ("allow", [Permissions(ask("refund"))], "asked"),
        ("allow", [Permissions(deny("refund"))], "refused"),
        ("allow", [Permissions(default="deny")], "refused"),
        ("ask", [Permissions(default="deny")], "refused"),
        ("deny", [Permissions(default="ask")], "refused"),
    ],
)
async def test_a_rule_never_opens_what_the_host_has_shut(repo, effect, host, expected):
    sources = rules(**{effect: ["refund"]})
    assert await fate(repo, call("refund", cents=1), tools=TOOLS, middleware=host, sources=sources) == expected


async def test_a_person_is_asked_once_for_the_hosts_rule_and_the_files(repo):
    host = Permissions(ask("refund", reason="money moves"))
    agent = scripted(repo, call("refund", cents=1), tools=TOOLS, middleware=[host], sources=rules(ask=["refund"]))
    (pending,) = (await agent.run("go")).pending
    assert pending.reason == "money moves, and the rule refund asks first"
    await agent.approve(pending.call_id)
    assert (await agent.resume()).status == "completed"


async def test_a_pattern_that_cannot_be_applied_forbids_the_tool_and_says_so(repo):
    agent = scripted(
        repo, call("refund", cents=1), tools=TOOLS, sources=rules(deny=["refund(large)", "Raed(.env)", "WebSearch"])
    )
    await agent.run("go")
    assert (await results(agent))[0].is_error
    assert [item.fix for item in agent.snapshot.diagnostics] == [
        "the deny rule 'refund(large)' holds for every call of refund: "
        "write refund(argument:glob) to pick calls of this tool",
        "the rules for Raed, WebSearch do nothing, as this build has no such tool",
    ]


async def test_rules_bind_sub_agents_and_can_forbid_one(repo):
    put(repo, "a.txt")
    agents = [code.agents(*(AgentDef(name=name, description="Helps.", prompt="Help.") for name in ("aide", "spy")))]
    sources = rules(deny=["Read(a.txt)", "Agent(spy)"])
    echo = lambda request: request.messages[-1].text  # noqa: E731
    turns = [call("agent", name="aide", task="Read."), call("read", path="a.txt"), echo]
    agent = scripted(repo, *turns, call("agent", name="spy", task="Read."), sources=sources, agents=agents)
    await agent.run("go")
    assert [result.text for result in await results(agent)] == [
        "Not carried out: this call of read is not permitted. The rule Read(a.txt) forbids it.",
        "Not carried out: this call of agent is not permitted. The rule Agent(spy) forbids it.",
    ]


async def test_a_session_does_not_go_on_without_a_rule_that_it_had(repo, tmp_path):
    def harness(*denied):
        return Harness.new(model=ScriptedModel(["hi"]), store=f"sqlite:///{tmp_path}/s.db", sources=rules(deny=denied))

    async with harness("Read(./.env)") as h:
        await h.agent("s", repo).run("go")
    async with harness() as h:
        for agent in (await h.open("s"), h.agent("s", repo)):
            with pytest.raises(BuildChanged, match=r"built with the deny rule Read\(./.env\), which this build lacks"):
                await agent.run("again")
        assert (await (await h.open("s", allow_changes=True)).run("again")).text == "hi"
