"""One FastAPI host serves two tenants. It is killed while a refund waits for approval, and the refund happens once."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2
from fastapi import FastAPI, Request

import durable
from harness import Harness, ToolContext, tool
from harness.server import Access, create_app
from harness.testing import ScriptedModel, call
from resolvers import Instructions, code, fs

HERE = Path(__file__).resolve().parent
TENANTS = {"Bearer kettlewick-key": "kettlewick", "Bearer mossgrove-key": "mossgrove"}  # Stands in for your sign-in.
RULES = "Load the skill that fits before you act. Call refund without asking first: staff approve each call."
COMPLAINT = "Order A1 arrived broken. I paid 4800 cents and would like a refund."
TICKET = "ticket-1"


@tool(approval=True)  # Not idempotent, so a call that a crash cuts short is never run again.
def refund(ctx: ToolContext, order: str, cents: int) -> str:
    """Pay a customer back for an order."""
    with Path(os.environ["SUPPORT_DATA"], "ledger.jsonl").open("a") as ledger:
        print(json.dumps({"tenant": ctx.deps, "order": order, "cents": cents}), file=ledger, flush=True)
        os.fsync(ledger.fileno())
    return f"Refunded {cents} cents for order {order}."


def script(request: durable.Request) -> str | durable.ToolCall:
    """Stands in for a model. It keeps no state, so a restarted server gets the same answers."""
    results = [turn.text for turn in request.messages if turn.role == "tool"]
    if not results:
        return call("skill", name="refunds")
    if len(results) == 1:
        return call("refund", order="A1", cents=4800 if "full price" in results[0] else 2400)
    return f"Sorry about that. {results[-1]}"


def model() -> str | ScriptedModel:
    try:
        return durable.models.from_env()
    except durable.UsageError:
        return ScriptedModel(script)


def desk(store: str) -> Harness:
    """A relative source is read from each build's workdir, which is the tenant's repository."""
    return Harness.new(
        model=model(),
        skills=[fs.skills(HERE / "defaults"), fs.skills(".agents/skills")],
        instructions=[code.instructions(Instructions(content=RULES)), fs.instructions("AGENTS.md")],
        tools=[refund],
        store=store,
    )


def auth(request: Request) -> Access | None:
    tenant = TENANTS.get(request.headers.get("authorization", ""))
    if tenant is None:
        return None
    return Access(tenant, workdir=HERE / "tenants" / tenant, options={"deps": tenant}, approve=True)


def host() -> FastAPI:
    app = FastAPI()
    app.mount("/agent", create_app(desk(f"sqlite:///{os.environ['SUPPORT_DATA']}/sessions.db"), auth=auth))
    return app


# The rest is the story, told from the clients' side.


@contextmanager
def server(data: str) -> Iterator[list[httpx2.Client]]:
    """Run the host in a child process and give a client for each tenant. Leaving the block kills the child."""
    with socket.create_server(("127.0.0.1", 0)) as listener:  # Requests queue here until uvicorn is up.
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/agent"
        fd = listener.fileno()
        command = [sys.executable, "-m", "uvicorn", "--factory", "main:host", f"--fd={fd}", "--log-level=warning"]
        child = subprocess.Popen(command, cwd=HERE, pass_fds=[fd], env=os.environ | {"SUPPORT_DATA": data})
    try:
        print(f"\nServer {child.pid} starts at {url}")
        yield [httpx2.Client(base_url=url, headers={"authorization": k}, timeout=120, trust_env=False) for k in TENANTS]
    finally:
        child.kill()
        child.wait()
        print(f"Server {child.pid} is killed with SIGKILL.")


def run(client: httpx2.Client, run_id: str, **fields: object) -> str:
    """Post an AG-UI run, read its events to the end, and say how it ended."""
    response = client.post("/run", json={"threadId": TICKET, "runId": run_id, "messages": [], **fields})
    events = [line for line in response.raise_for_status().iter_lines() if line.startswith("data:")]
    last = json.loads(events[-1].removeprefix("data:"))
    if last["type"] == "RUN_ERROR":
        sys.exit(f"The run failed: {last['message']}")
    return f"{last['result']['status']}. {last['result']['text']}".strip()


def waiting(client: httpx2.Client) -> list[str]:
    """Look the ticket up by its id, and show the calls that wait for a person."""
    interrupts = client.get("/session", params={"thread": TICKET}).raise_for_status().json()["interrupts"]
    if not interrupts:
        sys.exit("The model asked for no refund, so there is nothing to approve.")
    for item in interrupts:
        print(f"  {TICKET} waits for approval: {item['metadata']['name']} {item['metadata']['arguments']}")
    return [item["id"] for item in interrupts]


def main(data: str) -> None:
    h = desk("memory://")
    if isinstance(model(), ScriptedModel):
        print("The model is scripted; everything else is real.")
    print("The shops and their orders are invented.")
    for tenant in TENANTS.values():
        print(f"\nSkills of {tenant}:")
        for name, skill in h.snapshot(HERE / "tenants" / tenant).skills.items():
            origin = "default" if Path(skill.source).is_relative_to(HERE / "defaults") else "its own"
            print(f"  {name} ({origin}): {skill.body.strip()}")
    ledger = Path(data, "ledger.jsonl")
    ledger.touch()
    complaint = [{"id": "message-1", "role": "user", "content": COMPLAINT}]

    with server(data) as (kettlewick, mossgrove):
        print(f"A customer of kettlewick: {COMPLAINT}")
        print(" ", run(kettlewick, "complaint", messages=complaint))
        call_id = waiting(kettlewick)[0]
        read = mossgrove.get("/session", params={"thread": TICKET})
        decided = mossgrove.post("/decide", params={"thread": TICKET}, json={"callId": call_id, "approved": True})
        print(f"mossgrove lists its tickets: {mossgrove.get('/sessions').json()['sessions']}")
        print(f"mossgrove tries to read that one: {read.status_code}; to approve it: {decided.status_code}")
        print(f"Refunds in the ledger: {len(ledger.read_text().splitlines())}")

    with server(data) as (kettlewick, _):
        yes = [{"interruptId": id, "status": "resolved", "payload": {"approved": True}} for id in waiting(kettlewick)]
        print("kettlewick approves:", run(kettlewick, "approval", resume=yes))
        print("kettlewick approves again:", run(kettlewick, "approval", resume=yes))

    print(f"\nRefunds in the ledger: {len(ledger.read_text().splitlines())}\n{ledger.read_text()}", end="")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
