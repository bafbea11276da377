"""A day at the desk in `desk.py`, as its customers, staff and operator see it. The server is killed halfway."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import desk
import httpx2
import scripted

COMPLAINT = "Order A1 arrived broken. I paid 4800 cents and would like a refund."
TICKET = {"thread": "ticket-1"}  # Each shop has one of this name.


@contextmanager
def premises() -> Iterator[tuple[Path, socket.socket]]:
    """What outlasts each server: a folder for the data, and a port, where requests queue until uvicorn is up."""
    if not isinstance(scripted.model(), str):
        print("The model is scripted; everything else is real.")
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as listener:
        os.environ["SUPPORT_DATA"] = folder
        os.environ["SUPPORT_URL"] = f"http://127.0.0.1:{listener.getsockname()[1]}/agent"
        yield Path(folder), listener


@contextmanager
def server(listener: socket.socket) -> Iterator[dict[str, httpx2.Client]]:
    """Run the host in a child process, and give a client for each person. Leaving the block kills the child."""
    url = os.environ["SUPPORT_URL"]
    fd = listener.fileno()
    command = [sys.executable, "-m", "uvicorn", "--factory", "desk:host", f"--fd={fd}", "--log-level=warning"]
    child = subprocess.Popen(command, cwd=desk.HERE, pass_fds=[fd])
    try:
        print(f"\nServer {child.pid} starts.")
        yield {
            name: httpx2.Client(base_url=url, headers={"authorization": f"Bearer {name}"}, timeout=120, trust_env=False)
            for name in desk.CUSTOMERS | desk.STAFF
        }
    finally:
        child.kill()
        child.wait()
        print(f"Server {child.pid} is killed with SIGKILL.")


def write(customer: httpx2.Client, text: str) -> str:
    """Post an AG-UI run, read its events to the end, and say how it ended."""
    messages = [{"id": uuid4().hex, "role": "user", "content": text}]
    response = customer.post("/run", json={"threadId": TICKET["thread"], "runId": uuid4().hex, "messages": messages})
    events = [line for line in response.raise_for_status().iter_lines() if line.startswith("data:")]
    last = json.loads(events[-1].removeprefix("data:"))
    if last["type"] == "RUN_ERROR":
        sys.exit(f"The run failed: {last['message']}")
    return f"{last['result']['status']}. {last['result']['text']}".strip()


def inbox(staff: httpx2.Client) -> dict[str, object]:
    """The arguments of each call that waits, by the id to decide it under."""
    interrupts = [item["interrupt"] for item in staff.get("/pending").raise_for_status().json()["pending"]]
    return {item["id"]: item["metadata"]["arguments"] for item in interrupts}


def outcome(customer: httpx2.Client) -> str:
    """Watch the ticket until it is over or needs a person again. This only reads: the supervisor does the work."""
    while True:
        ticket = customer.get("/session", params=TICKET).raise_for_status().json()
        is_going = ticket["waits"] or ticket["status"] in ("paused", "running")
        if ticket["interrupts"] or not is_going:
            return f"{ticket['status']}. {ticket['messages'][-1].get('content', '')}"
        time.sleep(0.2)


def main(data: Path, listener: socket.socket) -> None:
    print(f"The shops and their orders are invented. Each customer writes: {COMPLAINT}")

    with server(listener) as web:
        print("  ann, of kettlewick:", write(web["ann"], COMPLAINT))
        print("  bob, of mossgrove:", write(web["bob"], COMPLAINT))

    with server(listener) as web:
        print("  kim's inbox, at mossgrove:", list(inbox(web["kim"]).values()))
        waiting = inbox(web["sam"])
        print("  sam's inbox, at kettlewick:", list(waiting.values()))
        if not waiting:
            sys.exit("The model asked for no refund, so there is nothing to approve.")
        yes = {"callId": next(iter(waiting)), "approved": True, "arguments": {"cents": 4000}}
        for name in ("ann", "sam", "sam"):
            print(f"  {name} approves 4000 cents:", web[name].post("/decide", params=TICKET, json=yes).status_code)
        print("  ann's ticket:", outcome(web["ann"]))

    with desk.harness() as h:
        print("\nErased, as ann asked:", h.erase(where={"user": "ann"}).wait())
        for tenant, bill in h.usage(by="tenant").wait().items():
            print(f"The bill of {tenant}: {bill.total_tokens} tokens, ${bill.cost:.4f}")
    print("Payments:", (data / "payments.jsonl").read_text(), end="")


if __name__ == "__main__":
    with premises() as (data, listener):
        main(data, listener)
