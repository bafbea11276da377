"""A support desk for several shops: all that the host has to write."""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from fastapi import FastAPI, Request
from scripted import model

from durable import ToolError
from harness import Harness, Overlay, SessionRef, ToolContext, tool
from harness.policies.permissions import Permissions, deny
from harness.server import Access, create_app, supervising
from resolvers import Instructions, code, fs

HERE = Path(__file__).resolve().parent
RULES = "Load the skill that fits before you act. Call refund without asking first: staff approve each call."


@dataclass(frozen=True)
class Shop:
    name: str
    most_cents: int


# These stand in for your database and your sign-in.
SHOPS = {"kettlewick": Shop("Kettlewick", most_cents=5000), "mossgrove": Shop("Mossgrove", most_cents=2000)}
CUSTOMERS = {"ann": "kettlewick", "bob": "mossgrove"}
STAFF = {"sam": "kettlewick", "kim": "mossgrove"}


@tool(approval=True)  # Not idempotent, so a call that a crash cuts short is never run again.
def refund(ctx: ToolContext, order: str, cents: int) -> str:
    """Pay a customer back for an order."""
    with Path(os.environ["SUPPORT_DATA"], "payments.jsonl").open("a") as payments:
        print(json.dumps({"shop": ctx.deps.name, "order": order, "cents": cents}), file=payments)
    return f"Refunded {cents} cents for order {order}."


def book_courier(order: str, callback: str) -> str:
    """Stands in for a courier's API, which posts to `callback` once it has the parcel."""
    with Path(os.environ["SUPPORT_DATA"], "bookings.jsonl").open("a") as bookings:
        print(json.dumps({"order": order, "callback": callback}), file=bookings)
    return f"pickup-{order}"


@tool(resumable=True)  # Its one effect is inside a step, so any process may enter it again from the top.
async def collect(ctx: ToolContext, order: str) -> str:
    """Have a courier collect an order that the customer returns. This takes days."""
    callback = f"{os.environ['SUPPORT_URL']}/signals/{ctx.address('collected')}"
    booking = await ctx.step("book", book_courier, order, callback)
    ctx.progress(f"Booked {booking}.")
    try:
        report = await ctx.wait("collected", timeout=3 * 86400)
    except TimeoutError:
        raise ToolError(f"The courier did not come within three days for {booking}.") from None
    return f"Collected. The tracking number is {report['tracking']}."


def configure(session: SessionRef) -> Overlay:
    """What a ticket has because of whose it is, whoever runs it. A shop's own model and key would go here too."""
    shop = SHOPS[session.meta["tenant"]]
    too_much = deny("refund", cents=lambda cents: cents > shop.most_cents, reason="that is over the shop's limit")
    return {"deps": shop, "middleware": [Permissions(too_much)]}


def harness() -> Harness:
    """A relative source is read from each session's workdir, which is its shop's repository."""
    return Harness.new(
        model=model(),
        skills=[fs.skills(HERE / "defaults"), fs.skills(".agents/skills")],
        instructions=[code.instructions(Instructions(content=RULES)), fs.instructions("AGENTS.md")],
        tools=[refund, collect],
        configure=configure,
        store=f"sqlite:///{os.environ['SUPPORT_DATA']}/sessions.db",
    )


def auth(request: Request) -> Access | None:
    """A customer reaches their own tickets. Staff reach all of their shop's, and may approve."""
    name = request.headers.get("authorization", "").removeprefix("Bearer ")
    if shop := CUSTOMERS.get(name):
        return Access(shop, meta={"user": name}, name=name, workdir=HERE / "tenants" / shop)
    if shop := STAFF.get(name):
        return Access(shop, approve=True, name=name, workdir=HERE / "tenants" / shop)
    return None


def host() -> FastAPI:
    h = harness()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with h, supervising(h):
            yield

    app = FastAPI(lifespan=lifespan)
    app.mount("/agent", create_app(h, auth=auth))
    return app
