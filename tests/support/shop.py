"""One host's app, which every way in loads afresh: `harness run --app tests.support.shop:build`.

Its model is behind the loopback provider, and `follow_plan` is that provider's script. A message is a plan: a list of
tool calls, which the model makes one at a time. It then answers with their results.
"""

import json
import os
import re
import signal
from pathlib import Path

from durable.models import AnthropicModel
from harness import AgentDef, Harness, Limits, ToolContext, tool
from harness.policies.permissions import Permissions, deny
from harness.tools import workspace
from resolvers import code, fs
from tests.support.provider import Call, Turn

TENANT_KEY = "tenant-key-0123456789"
TOKENS_A_CALL = 100
CALLS_IN_BUDGET = 8
_USAGE = (90, 10)


def folder():
    return Path(os.environ["SHOP_FOLDER"])


def effects():
    """What tools have really done, in any process."""
    path = folder() / "effects"
    return path.read_text().splitlines() if path.exists() else []


def _record(effect):
    with open(folder() / "effects", "a") as file:
        file.write(effect + "\n")


def pay(ctx: ToolContext, cents: int) -> str:
    """Pay from the account of the workdir's owner."""
    _record(f"{Path(ctx.workdir).name} paid {cents}")
    return "paid"


def pay_and_die(ctx: ToolContext, cents: int) -> str:
    """Pay, and be killed before the result is stored."""
    pay(ctx, cents)
    os.kill(os.getpid(), signal.SIGKILL)


def close_account() -> str:
    """Close the account."""
    _record("closed")
    return "closed"


def look_up() -> str:
    """Fail with the key in the message, as a careless client library would."""
    raise RuntimeError(f"the lookup failed with {TENANT_KEY}")


@tool(approval=True)
def confirm() -> str:
    """Wait for a person."""
    return "confirmed"


def build():
    rules = Permissions(
        deny("pay", cents=lambda cents: cents > 500, reason="That is too much."),
        deny("*", path="private/**", reason="That is private."),
    )
    return Harness.new(
        model=AnthropicModel("claude-sonnet-5-6", base_url=os.environ["SHOP_URL"], api_key=TENANT_KEY),
        store=f"sqlite:///{folder()}/store/sessions.db",
        workdir=folder() / "acme",
        instructions=[fs.instructions("AGENTS.md")],
        agents=[code.agents(AgentDef(name="helper", description="Does as it is told.", prompt="Follow the plan."))],
        tools=[*workspace(), pay, pay_and_die, close_account, look_up, confirm],
        middleware=[rules, Limits(tokens=CALLS_IN_BUDGET * TOKENS_A_CALL)],
    )


def plan(*steps):
    """Each step is a tool's name and its arguments."""
    return f"<plan>{json.dumps(steps).encode().hex()}</plan>"


def follow_plan(seen):
    start = max(n for n, said in enumerate(seen.messages) if said.role == "user" and "<plan>" in said.text)
    steps = json.loads(bytes.fromhex(re.findall("<plan>(.*?)</plan>", seen.messages[start].text)[-1]))
    results = [said.text for said in seen.messages[start:] if said.role == "tool"]
    if len(results) == len(steps) or seen.tool_choice == "none":
        return Turn(text=json.dumps(results), usage=_USAGE)
    return Turn(calls=(Call(*steps[len(results)]),), usage=_USAGE)
