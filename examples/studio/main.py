"""A design assistant plans a poster, gets the plan approved, is redirected mid-task, and repairs its own work."""

import argparse
import asyncio
import sys
import tempfile
from pathlib import Path

import design
from script import scripted

import durable
from harness import Harness, Limits
from harness.gates import Gates
from harness.policies.permissions import READ_ONLY, Permissions
from resolvers import fs

HERE = Path(__file__).resolve().parent
BRIEF = "Design a sunny poster for the Harbour Fair."
CHANGE = "Change of plan: the fair is now at night. Make it dark blue, with a moon and no sun."

permissions = Permissions(modes={"plan": [READ_ONLY], "make": []})


def finished(run: durable.RunContext):
    """While planning, there is no poster to judge."""
    return design.verify(run) if permissions.mode(run) == "make" else None


def say(text: str) -> None:
    """A model's words may hold terminal escapes."""
    print("".join(c for c in text if c.isprintable() or c == "\n"))


def show(event: durable.Event, indent: str = "") -> None:
    match event:
        case durable.SubagentEvent():
            show(event.event, "    composer: ")
        case durable.Reply():
            for line in filter(None, (event.text, *(f"[{c.name}] {c.arguments}" for c in event.calls))):
                say(indent + line)
        case durable.ToolResult(is_error=True):
            say(f"{indent}  ! {event.text}")
        case durable.Message() if event.text.startswith("Your work is not accepted"):
            say(event.text)


async def main(folder: Path, steps: int, decline: bool) -> None:
    interrupted = asyncio.Event()
    try:
        model = durable.models.from_env()
    except durable.UsageError:
        print("The model is scripted; all the rest is real. Set ANTHROPIC_API_KEY or OPENAI_API_KEY for a real one.")
        model = scripted(interrupted)
    print("The fair is invented, and this program plays the user.")
    (art := folder / "art").mkdir(parents=True, exist_ok=True)
    async with Harness.new(
        model=model,
        skills=[fs.skills(HERE / "skills")],
        agents=[fs.agents(HERE / "agents")],
        role="designer",
        tools=[design.draw_motif, design.compose],
        middleware=[permissions, design.memory, Gates(finished), Limits(steps=steps)],
        store=f"sqlite:///{folder}/sessions.db",
    ) as h:
        agent = h.agent("poster", art)
        if (await agent.state()).status != "idle":
            sys.exit(f"{folder} already holds a session: name a new folder")
        print(f"\n> {BRIEF}")
        run = agent.run(BRIEF)
        while True:
            async for event in run:
                show(event)
                drawn = isinstance(event, durable.ToolResult) and event.name == "draw_motif" and not event.is_error
                if drawn and not interrupted.is_set():
                    print(f"\n> {CHANGE}")
                    await agent.steer(CHANGE)
                    interrupted.set()
            if (result := await run).status != "paused":
                break
            for pending in result.pending:
                print(f"\n> {'Declined' if decline else 'Approved'}: {pending.reason}")
                await (agent.deny if decline else agent.approve)(pending.call_id)
            run = agent.resume()
        board = design.memory.get(await agent.log())
    print(f"\nStatus: {result.status}. Assets in memory: {', '.join(board.assets) or 'none'}. Files: {art}")
    if result.status != "completed":
        sys.exit(f"Stopped early: {result.reason}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="where the art and the session go (default: a new temporary one)")
    parser.add_argument("--steps", type=int, default=30, help="the budget of model calls, the composer's included")
    parser.add_argument("--decline", action="store_true", help="decline the plan")
    options = parser.parse_args()
    folder = Path(options.folder or tempfile.mkdtemp(prefix="studio-")).resolve()
    asyncio.run(main(folder, options.steps, options.decline))
