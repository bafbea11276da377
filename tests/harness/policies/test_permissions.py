import subprocess
from itertools import permutations

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from durable import Agent, ToolContext, UsageError
from harness import AgentDef, Harness, Skill, tool
from harness.policies.bounds import clamp
from harness.policies.permissions import READ_ONLY, Permissions, Unattended, allow, ask, deny
from harness.testing import ScriptedModel, call
from harness.tools import ask_user, workspace
from resolvers import code
from tests.support.calling import answer, fate, results, scripted
from tests.support.files import write

HELPER = [code.agents(AgentDef(name="helper", description="Helps.", prompt="Help."))]
WRITE = call("write", path="a.txt", content="a")


@tool(approval=True)
def refund(cents: int, currency: str = "EUR") -> str:
    return "refunded"


@tool(approval=True)
def shell(command: str) -> str:
    return "not really run"


@tool(approval=True, paths=["files"])
def pack(files: list[str]) -> str:
    return "packed"


async def judged(workdir, made, *rules, **options):
    tools = [*workspace(), refund, shell, pack]
    return await fate(workdir, made, tools=tools, middleware=[Permissions(*rules, **options)])


def planning(*rules):
    return Permissions(*rules, modes={"plan": [READ_ONLY], "edit": []})


async def test_deny_beats_ask_beats_allow_in_any_order(tmp_path):
    for rules in permutations([allow("*"), ask("wr*"), deny("write")]):
        assert await judged(tmp_path, WRITE, *rules) == "refused"
    for rules in permutations([allow("write"), ask("*")]):
        assert await judged(tmp_path, WRITE, *rules) == "asked"
    assert not (tmp_path / "a.txt").exists()


async def test_only_a_rule_waives_a_tools_own_approval(tmp_path):
    assert await judged(tmp_path, call("refund", cents=1)) == "asked"
    assert await judged(tmp_path, call("refund", cents=1), allow("refund")) == "ran"


@pytest.mark.parametrize(("default", "expected"), [("allow", "ran"), ("ask", "asked"), ("deny", "refused")])
async def test_the_default_decides_what_no_rule_matches(tmp_path, default, expected):
    assert await judged(tmp_path, WRITE, deny("read"), default=default) == expected


async def test_rules_judge_coerced_values_and_defaults(tmp_path):
    rules = allow("refund"), deny("refund", cents=lambda cents: cents > 100, currency=["EUR", "US*"])
    assert await judged(tmp_path, call("refund", cents="500"), *rules) == "refused"
    assert await judged(tmp_path, call("refund", cents=500, currency="JPY"), *rules) == "ran"
    assert await judged(tmp_path, call("refund", cents=5), *rules) == "ran"


async def never(value):
    return False


@pytest.mark.parametrize("make", [allow, ask, deny])
@pytest.mark.parametrize("predicate", [lambda value: 1 / 0, never])
async def test_a_broken_predicate_refuses_the_call(tmp_path, make, predicate):
    assert await judged(tmp_path, WRITE, make("write", content=predicate)) == "refused"
    assert await judged(tmp_path, WRITE, make("write", when=predicate)) == "refused"


async def test_the_model_is_told_a_rules_reason(tmp_path):
    result = await answer(tmp_path, WRITE, middleware=[Permissions(deny("write", reason="The tree is frozen."))])
    assert result.text == "Not carried out: this call of write is not permitted. The tree is frozen."


async def test_mistakes_in_rules_are_errors(tmp_path):
    for mistake in (deny, lambda: deny("shell(rm *)"), lambda: Permissions([deny("a")]), lambda: Permissions(mode="x")):
        with pytest.raises(UsageError):
            mistake()
    with pytest.raises(UsageError, match="cmd"):
        await judged(tmp_path, WRITE, deny("shell", cmd="rm *"))


@pytest.mark.parametrize("glob", ["keys", "keys/", "keys/**", "./keys/*", "**/keys/*.pem", "*.{pem,key}", "{}/keys/*"])
async def test_no_spelling_of_a_path_dodges_a_deny(tmp_path, glob):
    (tmp_path / "keys").mkdir()
    (tmp_path / "link").symlink_to("keys")
    rule = deny("write", path=glob.replace("{}", str(tmp_path)))
    for path in (
        "keys/a.pem",
        "x/../keys/a.pem",
        ".//keys/a.pem",
        "link/a.pem",
        "KEYS/a.PEM",
        f"{tmp_path}/keys/a.pem",
    ):
        assert await judged(tmp_path, call("write", path=path, content=""), rule) == "refused", path
    assert await judged(tmp_path, call("write", path="keys2/a.txt", content=""), rule) == "ran"


async def test_a_deny_on_a_link_covers_where_it_leads(tmp_path):
    (tmp_path / "prod.cfg").write_text("x")
    (tmp_path / ".env").symlink_to("prod.cfg")
    assert await judged(tmp_path, call("read", path="prod.cfg"), deny("read", path=".env")) == "refused"


async def test_an_allow_covers_only_where_every_path_really_leads(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/out").symlink_to("../src")
    rule = allow("pack", files=["docs/**", "*.md"])
    assert await judged(tmp_path, call("pack", files=["docs/a", "src/b.md"]), rule) == "ran"
    for files in (["docs/../a"], ["docs/out/a"], ["docs/a", "b"], ["../a.md"], ["~/a.md"], ["x/docs/a"], []):
        assert await judged(tmp_path, call("pack", files=files), rule) == "asked", files


@pytest.mark.parametrize("make", [ask, deny])
async def test_grep_leaves_out_what_read_may_not_show(tmp_path, make):
    (tmp_path / ".env").write_text("KEY=1")
    (tmp_path / "a.txt").write_text("KEY=2")
    result = await answer(tmp_path, call("grep", pattern="KEY"), middleware=[Permissions(make("read", path=".env"))])
    assert result.text == "a.txt:1:KEY=2\n[Not searched, as such files usually hold secrets: .env.]"


@pytest.mark.parametrize(
    "command",
    [
        *("git status", " git  status -s", "git status 2>&1 | head -5", "git status 'a;b' \"c d\" && head *.py\n"),
        *("git status 2>/dev/null | head", "git status > /dev/null 2>&1"),
    ],
)
async def test_allowed_commands_run_alone_or_chained(tmp_path, command):
    rules = allow("shell", command="git status *"), allow("shell", command="head *")
    assert await judged(tmp_path, call("shell", command=command), *rules) == "ran"


@pytest.mark.parametrize(
    "tail",
    [
        *("; b", " && b", " || b", " | b", " |& b", " & b", "\nb", " $(b)", " `b`", ' "$(b)"', ' "`b`"', " <(b)", "x"),
        *(" > f", " >> f", " < f", " 2>f", " 2>&1f", " <<E\n$(b)\nE", " \\'; b; \\'", " #'\nb\n'", " $'\\''; b #'"),
        *(" ${x:=y}", " 'open", " -v 'a[$(b)]'"),
        *(" >/dev/nullx", " >/dev/null/../f", " &>/dev/null b", " >/dev/null; b", " >\n/dev/null"),
    ],
)
async def test_an_allow_admits_no_second_command(tmp_path, tail):
    for condition in ("git status *", lambda command: command.split()[:2] == ["git", "status"]):
        made = call("shell", command="git status" + tail)
        assert await judged(tmp_path, made, allow("shell", command=condition)) == "asked"


PIECES = st.sampled_from([*" ;|&\n'\"\\#$`()", "&&", "2>&1", "a ", "a ", "b ", "';'", '" "'])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(pieces=st.lists(PIECES, max_size=7))
async def test_bash_runs_no_command_but_the_one_that_is_allowed(tmp_path, pieces):
    command = "a " + "".join(pieces) + "b"
    if await judged(tmp_path, call("shell", command=command), allow("shell", command="a *")) == "ran":
        script = f"exec 3>&1; a() {{ :; }}; b() {{ echo ran >&3; }}\n{command}"
        assert subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, check=False).stdout == b""


@pytest.mark.parametrize(
    "command",
    [
        *("rm", "a; rm x", "a&&rm x", "a | rm x", "a\nrm x", "a $(rm x)", 'a "`rm x`"', "(rm x)", "{ rm x; }"),
        *(
            "/bin/rm x",
            "'r'm x",
            "\\rm x",
            "A=a/b rm x",
            "sudo -u me rm x",
            "sh -c 'a; rm x'",
            "a | xargs rm",
            ">f rm x",
        ),
        *("if a; then rm x; fi", "find . -exec rm {} +", "r\\\nm x", "a <(rm x)", "2>&1 rm\tx", "env " + "a " * 3000),
    ],
    ids=lambda command: command[:20],
)
async def test_a_deny_sees_inside_chains(tmp_path, command):
    assert (
        await judged(tmp_path, call("shell", command=command), allow("*"), deny("shell", command="rm *")) == "refused"
    )


async def test_a_deny_spares_a_mere_mention(tmp_path):
    made = call("shell", command="git commit -m 'rm dead code' && rmdir x")
    assert await judged(tmp_path, made, allow("*"), deny("shell", command="rm *")) == "ran"


PUSHES = [
    "git -C . push",
    "git --no-pager push origin main",
    "git -c k=v push",
    "git --git-dir=.git --work-tree . -p push",
    "git -C 'my dir' -c user.name=\"A B\" push",
    'git -C "$(git rev-parse --show-toplevel)" push',
    "git -C $(dirname $(pwd)) -c a=`b c` -C ${HOME} push",
    "git -C '' push",
    "git -C a\\ b \\\n push",
    "a && /usr/bin/git -C . 2>/dev/null push",
    "{ git -C . push; }",
    "A=1 sudo git -C . push",
    "sh -c 'a; git -C \"b c\" push'",
    "uv run git -C . push",
    'echo "$(git -C . push)"',
    "# don't\ngit -C . push # won't",
]


@pytest.mark.parametrize(
    ("pattern", "command"),
    [
        *(("git push *", command) for command in PUSHES),
        ("git push", "git -C . push"),
        ("git push*", "git -C . push origin"),
        ("git push:*", "git push origin"),
        ("git  'push' *", "git push origin"),
        ("git push --force *", "git -C . push origin main --force"),
        ("kubectl delete *", "kubectl -n prod delete pod a"),
        ("docker compose down *", "docker --context c compose -f a.yml down -v"),
        ("cargo publish *", "cargo +nightly publish"),
        ("aws s3 * s3://keep*", "aws --profile p s3 rm s3://keep/a"),
        *(("rm -rf *", command) for command in ("rm -fr a", "rm -r -f a", "rm -rfv a", "rm -r a -f")),
        ("rm -r -f /", "rm -fr /"),
        ("git push -f *", "git -C . push -uf origin"),
        ("rm app/[id]/*", "rm -f app/[id]/page.tsx"),
    ],
)
async def test_a_deny_sees_past_any_programs_options(tmp_path, pattern, command):
    made = call("shell", command=command)
    assert await judged(tmp_path, made, allow("*"), deny("shell", command=pattern)) == "refused"
    assert await judged(tmp_path, made, allow("*"), ask("shell", command=pattern)) == "asked"


@pytest.mark.parametrize(
    ("pattern", "command"),
    [
        ("git push *", 'git commit -m "push it"'),
        ("git push *", "git commit -m push"),
        ("git push *", "git -C . commit -m push"),
        ("git push *", "git -P commit -m 'push it'"),
        ("git push *", "git --no-pager log --grep push"),
        ("git push *", "git --git-dir=.git stash push"),
        ("git push *", "git -C . status && echo push"),
        ("git push *", "echo git -C . push"),
        ("git commit --amend *", "git commit -m 'do not use --amend'"),
        ("git branch -D *", "git branch -d old"),
        ("pytest", "pytest -k one"),
        ("rm -rf *", "rm -r a; rm -f b"),
        ("rm -rf /", "rm -fr build"),
        ("git push -f *", "git fetch -f"),
        ("find * -exec *", "find . -xdev -ctime 1"),
    ],
)
async def test_a_deny_spares_its_words_where_they_are_only_arguments(tmp_path, pattern, command):
    assert await judged(tmp_path, call("shell", command=command), allow("*"), deny("shell", command=pattern)) == "ran"


async def test_an_allow_does_not_see_past_options(tmp_path):
    made = call("shell", command="git -c core.pager=b status")
    assert await judged(tmp_path, made, allow("shell", command="git status *")) == "asked"


async def test_a_deny_reads_a_list_as_the_words_of_a_command(tmp_path):
    def execute(command: list[str]) -> None: ...

    options = {"tools": [execute], "middleware": [Permissions(deny("execute", command="git push *"))]}
    assert await fate(tmp_path, call("execute", command=["git", "-C", ".", "push"]), **options) == "refused"
    assert await fate(tmp_path, call("execute", command=["git", "status"]), **options) == "ran"


@pytest.mark.parametrize(
    ("glob", "path", "other"),
    [
        ("app/[id]/page.tsx", "app/[id]/page.tsx", "app/x/page.tsx"),
        ("app/\\[id\\]/*.tsx", "app/[id]/page.tsx", "app/[id]/page.ts"),
        ("app/[id]", "app/[id]/a/page.tsx", "app/id/page.tsx"),
        ("[[...slug]]", "app/[[...slug]]/page.tsx", "app/slug/page.tsx"),
        ("pages/[post-id].[jt]sx", "pages/[post-id].tsx", "pages/[post-id].css"),
        ("report [1].txt", "report [1].txt", "report.txt"),
        ("{{name}}/*.{py,md}", "{{name}}/a.md", "{{name}}/a.txt"),
        ("*.py[co]", "a.pyc", "a.py"),
        ("logs/[0-9].txt", "logs/7.txt", "logs/a.txt"),
    ],
)
async def test_a_glob_matches_the_name_that_it_spells_in_every_rule_and_search(tmp_path, glob, path, other):
    for name, denied, allowed in ((path, "refused", "ran"), (other, "ran", "asked")):
        made = call("write", path=name, content="word")
        assert await judged(tmp_path, made, deny("write", path=glob)) == denied
        assert await judged(tmp_path, made, allow("write", path=glob), default="ask") == allowed
    assert (await answer(tmp_path, call("list", glob=glob))).text == path
    assert (await answer(tmp_path, call("grep", pattern="word", glob=glob))).text == f"{path}:1:word"


@pytest.mark.parametrize(
    ("glob", "path", "expected"),
    [
        ("*.md", "docs/a.md", "ran"),
        ("*.md", "x.md/run.py", "asked"),
        ("*.md", "there.md/run.py", "asked"),
        ("docs/**/*.{md,txt}", "docs/x.txt/run.py", "asked"),
        ("README.md", "README.md/run.py", "asked"),
        ("app/[id]/page.tsx", "app/d/page.tsx", "asked"),
        ("there.md", "there.md/run.py", "ran"),
        ("docs", "docs/new/run.py", "ran"),
        (".github", ".github/run.py", "ran"),
        ("docs/*", "docs/new/run.py", "ran"),
        ("build-*/", "build-1/run.py", "ran"),
        ("packages/*/src", "packages/a/src/new/run.py", "ran"),
    ],
)
async def test_an_allow_covers_what_is_in_a_folder_only_if_it_names_a_folder(tmp_path, glob, path, expected):
    (tmp_path / "there.md").mkdir()
    assert await judged(tmp_path, call("pack", files=[path]), allow("pack", files=glob)) == expected
    assert await judged(tmp_path, call("pack", files=[path]), deny("pack", files=glob)) == "refused"


async def test_a_search_for_files_by_pattern_leaves_out_what_a_folder_of_that_name_holds(tmp_path):
    write(tmp_path, {"a.md": "", "x.md/run.py": ""})
    assert (await answer(tmp_path, call("list", glob="*.md"))).text == "a.md"


@pytest.mark.parametrize("name", ["ask_user", "switch_mode"])
@pytest.mark.parametrize(("default", "expected"), [("ask", "asked"), ("deny", "refused")])
async def test_a_hosts_tool_gets_the_default_whatever_its_name(tmp_path, name, default, expected):
    options = {"tools": [tool(lambda: "ran", name=name)], "middleware": [Permissions(default=default)]}
    assert await fate(tmp_path, call(name), **options) == expected


@pytest.mark.parametrize("name", ["ask_user", "switch_mode", "skill", "skill_search", "read_result"])
async def test_a_skills_function_gets_the_default_whatever_its_name(tmp_path, name):
    skill = Skill(name="k", description="D.", body="B.", functions=[tool(lambda: "ran", name=name)])
    script = call("skill", name="k"), call("skill_call", function=name, arguments={})
    agent = scripted(tmp_path, *script, skills=[code.skills(skill)], middleware=[Permissions(default="deny")])
    await agent.run("go")
    assert [result.is_error for result in await results(agent)] == [False, True]


async def test_a_tool_called_skill_gets_the_default_without_a_harness():
    model = ScriptedModel([call("skill")])
    options = {"tools": [tool(lambda: "ran", name="skill")], "middleware": [Permissions(default="ask")]}
    assert (await Agent("s", model=model, store="memory://", **options).run("go")).status == "paused"


async def test_the_real_built_ins_escape_the_default_of_any_permissions(tmp_path):
    step = [call("ask_user", question="Which?"), call("switch_mode", mode="edit", plan="p")]
    agent = scripted(tmp_path, step, tools=[ask_user], middleware=[Permissions(default="deny"), planning()])
    await agent.approve((await agent.run("go")).pending[0].call_id, "This.")
    assert [item.reason for item in (await agent.resume()).pending] == ["switch to edit mode"]


async def test_rules_and_the_person_see_a_bounded_tools_arguments_as_it_will_get_them(tmp_path):
    @tool(approval=True)
    @clamp("cents", at_most="most")
    @clamp("cents", at_least="least")
    def pay(cents: int | None = None) -> str:
        return f"paid {cents}"

    rules = [Permissions(allow("pay", cents=lambda cents: cents <= 500))]
    agent = scripted(tmp_path, call("pay", cents=1), "done", call("pay"), tools=[pay], middleware=rules)
    (pending,) = (await agent.run("go", settings={"least": 1000, "most": 2000})).pending
    assert pending.arguments == {"cents": 1000}
    await agent.approve(pending.call_id)
    await agent.resume()
    assert (await agent.run("go", settings={"least": 1, "most": 300})).status == "completed"
    assert [result.text for result in await results(agent)] == ["paid 1000", "paid 300"]


@pytest.mark.parametrize("in_a_skill", [False, True])
async def test_a_tools_own_approval_shows_clamped_arguments_with_no_permissions(tmp_path, in_a_skill):
    @tool(approval=True)
    @clamp("cents", at_most="most")
    def pay(cents: int) -> str:
        return f"paid {cents}"

    if in_a_skill:
        skills = [code.skills(Skill(name="k", description="D.", body="B.", functions=[pay]))]
        script = call("skill", name="k"), call("skill_call", function="pay", arguments={"cents": 9000})
        agent = scripted(tmp_path, *script, skills=skills)
    else:
        agent = scripted(tmp_path, call("pay", cents=9000), tools=[pay])
    (pending,) = (await agent.run("go", settings={"most": 500})).pending
    assert pending.arguments == {"cents": 500}
    await agent.approve(pending.call_id)
    await agent.resume()
    assert (await results(agent))[-1].text == "paid 500"


async def test_a_plan_is_approved_from_another_harness_and_the_mode_lasts(tmp_path):
    model = ScriptedModel([WRITE, call("switch_mode", mode="edit", plan="Write a."), WRITE, "done", WRITE, "done"])

    def build():
        options = {"tools": workspace(), "middleware": [planning(allow("*"))], "store": f"sqlite:///{tmp_path}/s.db"}
        return Harness.new(model=model, **options).agent("s", tmp_path)

    (pending,) = (await build().run("go")).pending
    assert pending.arguments["plan"] == "Write a." and not (tmp_path / "a.txt").exists()
    await build().approve(pending.call_id)
    await build().resume()
    await build().run("again")
    assert [result.is_error for result in await results(build())] == [True, False, False, False]
    assert len({repr(request.tools) for request in model.requests}) == 1
    told = [turn.text[:20] for turn in model.requests[-1].messages if turn.text.startswith("You are in")]
    assert told == ["You are in plan mode", "You are in edit mode"]


async def test_a_declined_plan_leaves_the_mode(tmp_path):
    agent = scripted(tmp_path, call("switch_mode", mode="edit", plan="p"), WRITE, middleware=[planning()])
    await agent.deny((await agent.run("go")).pending[0].call_id, "Too vague.")
    await agent.resume()
    declined, refused = await results(agent)
    assert "Too vague." in declined.text and "in plan mode" in refused.text


async def test_the_host_sets_the_mode_and_it_outlasts_compaction(tmp_path):
    agent = scripted(tmp_path, "word " * 2000, "more", "summary", WRITE, middleware=[planning()])
    with pytest.raises(UsageError, match="no mode 'typo'"):
        await agent.run("go", settings={"mode": "typo"})
    await agent.run("go", settings={"mode": "edit"})
    await agent.run("on")
    await agent.compact()
    await agent.run("write")
    assert (tmp_path / "a.txt").exists()
    assert any("You are in edit mode" in turn.text for turn in agent.model.requests[-1].messages)


async def test_a_sub_agent_is_bound_by_the_roots_mode_and_cannot_change_it(tmp_path):
    turns = call("agent", name="helper", task="t"), call("switch_mode", mode="edit", plan="p"), WRITE, "could not"
    policy = Permissions(modes={"edit": [], "plan": [READ_ONLY]})
    agent = scripted(tmp_path, "ok", *turns, middleware=[policy], agents=HELPER)
    await agent.run("plan", settings={"mode": "plan"})
    assert (await agent.run("go")).status == "completed"
    seen = " ".join(turn.text for turn in agent.model.requests[-2].messages)
    assert "You are in plan mode" in seen and "cannot change the mode" in seen and "not permitted in plan" in seen
    assert not (tmp_path / "a.txt").exists()


async def test_ask_user_pauses_for_an_answer(tmp_path):
    agent = scripted(tmp_path, call("ask_user", question="Which?"), tools=[ask_user])
    (pending,) = (await agent.run("go")).pending
    assert (pending.kind, pending.reason) == ("question", "Which?")
    await agent.approve(pending.call_id, "The blue one.")
    await agent.resume()
    assert (await results(agent))[0].text == "The blue one."


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("delegated", [False, True])
async def test_unattended_refuses_every_ask_and_runs_the_rest(tmp_path, order, delegated):
    step = [WRITE, call("ask_user", question="?"), call("refund", cents=1), call("write", path="b.txt", content="b")]
    turns = [call("agent", name="helper", task="t"), step, "answer"] if delegated else [step]
    middleware = [Unattended(), Permissions(ask("write", path="a.txt"))][::order]
    agent = scripted(tmp_path, *turns, tools=[*workspace(), ask_user, refund], middleware=middleware, agents=HELPER)
    assert (await agent.run("go")).status == "completed"
    assert [path.name for path in tmp_path.iterdir()] == ["b.txt"]
    seen = agent.model.requests[1 + delegated].messages
    assert sum("nobody is here" in turn.text.lower() for turn in seen) == 3


@pytest.mark.parametrize("order", [1, -1])
async def test_unattended_says_that_a_tool_which_may_have_acted_stopped_at_its_question(tmp_path, order):
    def migrate(ctx: ToolContext) -> str:
        return ctx.ask("Drop the old table?", question=True)

    step = [call("migrate"), call("ask_user", question="Which?")]
    agent = scripted(tmp_path, step, tools=[migrate, ask_user], middleware=[Unattended(), Permissions()][::order])
    await agent.run("go")
    assert [result.text for result in await results(agent)] == [
        "This call had started, and it stopped at its question. What it did before that stands. It goes no further: "
        "Nobody is here to answer its question (Drop the old table?). "
        "Use your own judgement, and say what you assumed.",
        "Nobody is here to answer. Use your own judgement, and say what you assumed.",
    ]


async def test_unattended_honours_what_a_person_had_already_approved(tmp_path):
    agent = scripted(tmp_path, [WRITE, call("shell", command="true")], middleware=[Permissions(ask("write"))])
    await agent.approve((await agent.run("go")).pending[0].call_id)
    assert (await agent.harness.agent("s", tmp_path, middleware=[Unattended()]).resume()).status == "completed"
    assert [result.is_error for result in await results(agent)] == [False, True]


async def test_a_declined_call_stays_declined_when_the_mode_comes_to_allow_it(tmp_path):
    policy = Permissions(modes={"careful": [ask("write")], "free": []})
    agent = scripted(tmp_path, [call("switch_mode", mode="free", plan="p"), WRITE], middleware=[policy])
    switch, write = (await agent.run("go")).pending
    await agent.approve(switch.call_id)
    await agent.deny(write.call_id)
    assert (await agent.resume()).status == "completed" and not (tmp_path / "a.txt").exists()


@pytest.mark.parametrize(("make", "expected"), [(deny, "refused"), (ask, "asked")])
async def test_a_rule_on_paths_for_write_or_edit_binds_the_other(tmp_path, make, expected):
    write(tmp_path, {"db/old.sql": "a", "free.sql": "a"})
    edit, replace = call("edit", path="db/old.sql", old="a", new="b"), call("write", path="db/old.sql", content="b")
    create = call("write", path="db/new.sql", content="b")
    assert await judged(tmp_path, edit, make("write", path="db/**")) == expected
    assert await judged(tmp_path, replace, make("edit", path="db/**")) == expected
    assert (tmp_path / "db/old.sql").read_text() == "a"
    assert await judged(tmp_path, create, make("edit", path="db/**")) == "ran"
    assert await judged(tmp_path, call("read", path="db/old.sql"), make("write", path="db/**")) == "ran"
    assert await judged(tmp_path, call("edit", path="free.sql", old="a", new="b"), make("write", path="db")) == "ran"
    assert await judged(tmp_path, edit, make("write"), make("write", path="db/**", when=lambda call: True)) == "ran"


@pytest.mark.parametrize(
    ("glob", "path", "expected"),
    [
        ("/migrations/**", "migrations/a", "refused"),
        ("/*.lock", "uv.lock", "refused"),
        ("/*.lock", "web/uv.lock", "ran"),
        ("/etc", "etc/a", "ran"),
    ],
)
async def test_a_deny_reads_a_leading_slash_as_gitignore_does_if_there_is_no_such_place(tmp_path, glob, path, expected):
    assert await judged(tmp_path, call("write", path=path, content=""), deny("write", path=glob)) == expected


@tool(approval=True)
def visit(url: str) -> str:
    return "not really visited"


@pytest.mark.parametrize(
    ("glob", "url", "expected"),
    [
        ("https://*.docs.test/*", "https://en.docs.test/a/b?c=d/../e", "ran"),
        ("https://*", "https://any.test/a", "ran"),
        ("*://docs.test/*", "http://docs.test/a@b", "ran"),
        ("https://*.docs.test/*", "https://other.test/.docs.test/", "asked"),
        ("https://*.docs.test/*", "https://other.test?.docs.test/", "asked"),
        ("https://*.docs.test/*", "https://other.test#.docs.test/", "asked"),
        ("https://*.docs.test/*", "https://other.test\\.docs.test/", "asked"),
        ("https://docs.test:*", "https://docs.test:1@other.test/", "asked"),
        ("https://code.test/ours/*", "https://code.test/ours/../theirs", "asked"),
        ("https://code.test/ours/*", "https://code.test/ours/%2e%2e/theirs", "asked"),
    ],
)
async def test_an_allow_for_urls_holds_only_where_the_url_leads(tmp_path, glob, url, expected):
    options = {"tools": [visit], "middleware": [Permissions(allow("visit", url=glob))]}
    assert await fate(tmp_path, call("visit", url=url), **options) == expected


@pytest.mark.parametrize(
    ("glob", "url", "expected"),
    [
        *(("https://a.test/*", f"https://{host}", "refused") for host in ("a.test", "A.test:443/", "me@a.test./x")),
        ("https://a.test/admin/*", "https://a.test/x/../%61dmin/users", "refused"),
        ("https://a.test/*", "https://b.test/a.test/", "ran"),
    ],
)
async def test_a_deny_for_urls_holds_in_other_spellings(tmp_path, glob, url, expected):
    options = {"tools": [visit], "middleware": [Permissions(allow("visit"), deny("visit", url=glob))]}
    assert await fate(tmp_path, call("visit", url=url), **options) == expected


@pytest.mark.parametrize("rule", [deny("shell", command="^git push.*"), ask("write", path="^src/")])
def test_a_regular_expression_in_place_of_a_glob_is_reported(tmp_path, rule):
    (found,) = Harness.new(tools=workspace(), middleware=[Permissions(rule)]).snapshot(tmp_path).diagnostics
    assert found.code == "matches-nothing"
    assert found.fix.endswith("not a regular expression, so drop the ^ and write * for any text")
