"""An app with a `configure` hook, for `harness worker`. Its "database" is the folder that DESK names."""

import asyncio
import json
import os
import signal
from pathlib import Path

from durable import Middleware, Tuning
from durable.models import OpenAIChatModel
from harness import Harness, Skill, ToolContext, tool
from harness.policies.permissions import Permissions, deny
from resolvers import code
from tests.harness.temporal.deaths import LEASE_SECONDS
from tests.support.neighbours import Neighbours

FATAL_WORDS = "Die before the model is asked."


def note(text):
    with Path(os.environ["DESK"], "effects").open("a") as file:
        print(text, file=file)


@tool
def refund(ctx: ToolContext, cents: int) -> str:
    """Pay money back."""
    note(f"{ctx.deps['name']} paid {cents} to {ctx.meta['user']}")
    return "paid"


@tool(idempotent=True)
async def wait() -> str:
    """Wait until the gate is open."""
    note("waiting")
    while not Path(os.environ["DESK"], "gate").exists():
        await asyncio.sleep(0.02)
    return "waited"


class Fatal(Middleware):
    async def wrap_model(self, run, request, next):
        if request.messages[-1].text == FATAL_WORDS:
            await run.commit()
            note("fatal")
            os.kill(os.getpid(), signal.SIGKILL)
        return await next(request)


def configure(session):
    tenant = json.loads(Path(os.environ["DESK"], f"{session.meta['tenant']}.json").read_text())
    return {
        "model": OpenAIChatModel("local", base_url=tenant["url"], api_key=tenant["key"]),
        "deps": tenant,
        "skills": [code.skills(Skill(name="policy", description="Our policy.", body=f"{tenant['name']}'s policy."))],
        "middleware": [Permissions(deny("refund", cents=lambda cents: cents > tenant["most_cents"]))],
    }


def h():
    @tool(idempotent=True)
    async def ponder() -> str:
        """Take longer than poison does."""
        await neighbours.stand_by()
        return "pondered"

    @tool(idempotent=True)
    async def poison() -> str:
        """Kill the process, once the other session has started or been held back."""
        note("poison")
        await neighbours.before_the_kill()
        os.kill(os.getpid(), signal.SIGKILL)

    folder = os.environ["DESK"]
    harness = Harness.new(
        tools=[refund, wait, ponder, poison],
        middleware=[Fatal()],
        configure=configure,
        store=f"sqlite:///{folder}/sessions.db",
        workdir=folder,
        tuning=Tuning(lease_seconds=LEASE_SECONDS),
    )
    neighbours = Neighbours(harness.store, poison="bad", bystander="good")
    return harness
