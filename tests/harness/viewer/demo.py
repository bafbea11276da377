"""An invented support session with a scripted model. Its token counts are scripted too."""

import time

from durable import Reply, Usage
from harness import Harness, tool
from harness.testing import ScriptedModel, call
from resolvers import fs

SKILL = "---\nname: refunds\ndescription: {}\n---\nConfirm a duplicate in the ledger before you refund it.\n"


@tool
def find_order(order: str) -> dict:
    """Look an order up."""
    time.sleep(0.04)
    return {"order": order, "total_cents": 4900, "charges": ["ch_301", "ch_302"]}


@tool
def read_ledger(charge: str) -> str:
    """Read a charge."""
    time.sleep(0.02)
    return f"{charge}: 4900 cents, captured, key k-77"


@tool(approval=True)
def refund(charge: str, cents: int) -> str:
    """Refund a charge."""
    return f"refunded {cents} cents"


async def build(folder):
    """The session "ticket-8472": a skill, a sub-agent, an edited source, two branches and a pending approval."""
    files = {
        "AGENTS.md": "Answer in plain words. Never promise a date.",
        ".agents/skills/refunds/SKILL.md": SKILL.format("How to refund."),
        ".agents/agents/auditor.md": "---\nname: auditor\ndescription: Checks charges.\n---\nCompare the ledger.",
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    turns = [
        (
            "I'll check the refund policy and the order.",
            call("skill", name="refunds"),
            call("find_order", order="A-1042"),
        ),
        ("", call("agent", name="auditor", task="Are ch_301 and ch_302 the same payment?")),
        ("", call("read_ledger", charge="ch_301"), call("read_ledger", charge="ch_302")),
        ("Yes: both carry the key `k-77`.",),
        ("Order A-1042 was **charged twice**: `ch_302` repeats `ch_301`. The customer is owed $49.00.",),
        ("I have no tool for store credit.",),
        ("Refunding the second charge.", call("refund", charge="ch_302", cents=4900)),
        ("The refund is on its way.",),
    ]
    script = [
        Reply(text, tuple(calls), usage=Usage(1900 + 420 * i, 60 + 45 * len(calls), i and 1480 + 420 * i))
        for i, (text, *calls) in enumerate(turns)
    ]
    h = Harness.new(
        model=ScriptedModel(script),
        skills=[fs.skills(".agents/skills")],
        agents=[fs.agents(".agents/agents")],
        instructions=[fs.instructions("AGENTS.md")],
        tools=[find_order, read_ledger, refund],
        store="memory://",
        workdir=folder,
    )
    agent = h.agent("ticket-8472")
    await agent.run("A customer says that order A-1042 was charged twice. Is that right?")
    answered = (await agent.state()).leaf
    await agent.run("Give them store credit.")
    await agent.branch(answered)
    (folder / ".agents/skills/refunds/SKILL.md").write_text(SKILL.format("When and how to refund a charge."))
    await h.agent("ticket-8472").run("Refund the duplicate.")
    return h
