import json
import re

import httpx2
import pytest

from harness import Harness
from tests.support.files import write
from tests.support.provider import Provider, call, say

APP = """
import os

from durable.models import OpenAIChatModel
from harness import Harness, ToolContext, tool


@tool(approval=True)
def refund(ctx: ToolContext, order: str, cents: int) -> str:
    "Pay money back."
    return f"{ctx.deps} paid {cents} for {order!r}"


def configure(session):
    model = OpenAIChatModel("local", base_url=os.environ["TENANT_URL"], api_key="the-key-of-acme")
    return {"model": model, "deps": session.meta["tenant"], "max_steps": 50}


h = Harness.new(tools=[refund], configure=configure)
"""


@pytest.fixture
def tenant(cli, repo):
    """The tenant's provider. The company's is in the environment, with HARNESS_MODEL."""
    write(repo, {"app.py": APP})
    with Provider(key="the-key-of-acme") as provider:
        cli.env |= {"TENANT_URL": f"{provider.url}/v1", "HARNESS_APP": "app:h", "LOGNAME": "sam"}
        yield provider


def test_a_tenants_session_is_started_edited_and_resumed_on_its_own_key(cli, tenant):
    tenant.script += [call("refund", order="A1", cents=900), "Done."]
    cli("run", "-s", "s1", "--meta", "tenant=acme", "--meta", "user=42", "Go.", code=3)
    assert "someone else's" in cli("run", "-s", "s1", "--meta", "tenant=other", "Go.", code=1).stderr
    waiting = cli("pending", "--where", "user=42").stdout.splitlines()[1]
    assert re.fullmatch(r"s1  \S+ +tenant=acme user=42  refund A1 900", waiting)
    assert "cents" in cli("approve", "s1", "--set", "cents=lots", code=2).stderr
    assert cli("approve", "s1", "--set", "cents=500", "--set", "order=17").stderr == "approved refund 17 500\n"
    assert "configure=" in cli("resume", "s1", env={"HARNESS_APP": ""}, code=1).stderr
    assert cli("resume", "s1").stdout == "Done.\n"
    assert "acme paid 500 for '17'" in tenant.requests[-1].results[0]
    assert cli.provider.requests == []

    with Harness.new() as h:
        session = h.session("s1").wait()
        session.rename("A refund").wait()
        session.fork("s2").wait()
    shown = cli("show", "s2").stdout
    assert shown.startswith("A refund\ntenant=acme user=42\n")
    assert re.search(r'\n  · refund approved by sam at [-\d :]+, with cents=500 order="17"\n', shown)
    assert "Done.\n\nforked here from s1\n" in shown
    cli("show", "s2", "--html", "s2.html")
    assert cli("sessions").stdout.splitlines()[1].endswith("tenant=acme user=42  A refund")
    data = json.loads(cli("show", "s2", "--json").stdout)
    assert (data["title"], data["origin"], [item["by"] for item in data["decisions"]]) == ("A refund", "s1", ["sam"])


def test_max_steps_holds_against_a_hook_and_yes_is_recorded_as_its_user(cli, tenant):
    tenant.script = lambda seen: call("refund", order="A1", cents=len(seen.messages))
    cli("run", "-s", "s1", "--meta", "tenant=acme", "--max-steps", 2, "--yes", "Go.", code=4)
    assert len(tenant.requests) == 2
    assert "refund approved by sam" in cli("show", "s1").stdout


def test_serve_needs_no_model_of_its_own_when_the_hook_gives_one(cli, tenant):
    tenant.script += [call("refund", order="A1", cents=900), "Done."]
    cli.forget_model()
    cli("run", "--app", "app:h", "-s", "s1", "--meta", "tenant=acme", "Go.", code=3)
    cli("approve", "s1")
    with cli.start("serve", "--app", "app:h", "--port", 0, "--token", "t") as server:
        try:
            url = server.stdout.readline().decode().partition("/#")[0]
            with httpx2.Client(base_url=url, headers={"authorization": "Bearer t"}, timeout=60, trust_env=False) as web:
                assert "Done." in web.post("/run", json={"threadId": "s1", "runId": "r", "messages": []}).text
        finally:
            server.terminate()
    assert tenant.requests[-1].results == ["acme paid 900 for 'A1'"]


def test_the_environments_model_stands_in_for_no_model_object_unless_changes_are_allowed(cli, repo):
    with Provider(["Hello."]) as theirs, Harness.new() as h:
        h.agent("s1", repo, model=theirs.model("openai-chat")).run("Hi.").wait()
    assert "was built with model" in cli("run", "-s", "s1", "More.", code=1).stderr
    cli.script("On our key.")
    assert cli("run", "-s", "s1", "--allow-changes", "More.").stdout == "On our key.\n"


def test_sessions_are_listed_billed_and_erased_by_owner_and_age(cli, repo):
    owners = {"a": {"tenant": "acme", "user": 7}, "b": {"tenant": "acme", "user": "7"}, "c": None}
    cli.script(*[say("Hello.", usage=(1000, 100))] * 3)
    with Harness.new(model=cli.provider.model("anthropic")) as h:
        for name, meta in owners.items():
            cost = h.agent(name, repo, meta=meta).run("Hi.").wait().cost
    cli.forget_model()

    def listed(*options):
        return [item["id"] for item in json.loads(cli("sessions", "--json", *options).stdout)]

    assert listed("--where", 'user="7"', "--before", "2999-01-01") == ["b"]
    assert listed("--before", "2001-01-01T09:00Z") == []
    assert "2026-01-31" in cli("erase", "--before", "yesterday", code=2).stderr
    assert "--where or --before" in cli("erase", code=2).stderr
    assert "named twice" in cli("erase", "--where", "user=7", "--where", "user=8", code=2).stderr
    assert cli("erase", "--where", "user=7").stderr == 'erased sessions with {"user": 7}: 1\n'
    assert listed() == ["c", "b"]
    assert [row.split() for row in cli("usage", "--by", "tenant").stdout.splitlines()] == [
        ["TENANT", "IN", "OUT", "COST"],
        ["acme", "2,000", "200", f"${2 * cost:.4f}"],
        ["(others)", "1,000", "100", f"${cost:.4f}"],
    ]
    bills = json.loads(cli("usage", "--by", "user", "--json").stdout)
    assert [(bill["value"], bill["input_tokens"]) for bill in bills] == [("7", 1000), (None, 2000)]
