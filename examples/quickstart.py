"""Compile a repository over a user's skills, run a session, then resume it by id in a new process."""

import subprocess
import sys
import tempfile
from pathlib import Path

import durable
from harness import Harness, ToolContext, tool
from harness.testing import ScriptedModel, call
from resolvers import fs

HERE = Path(__file__).resolve().parent / "quickstart"


@tool(read_only=True)
def unreleased_changes(ctx: ToolContext) -> str:
    """List the changes since the last release."""
    return (ctx.workdir / "CHANGES.txt").read_text()


def script(request: durable.Request):
    """Stands in for a model. It knows only what is in the request, as a model would."""
    results = {turn.name: turn.text for turn in request.messages if turn.role == "tool"}
    if "skill" not in results:
        return call("skill", name="release-notes")
    if "unreleased_changes" not in results:
        return call("unreleased_changes")
    changes = results["unreleased_changes"].splitlines()
    if request.messages[-1].role == "user":
        return f"They list {len(changes)} changes."
    return "\n".join(["Tidepool, next release", *(f"- {change}" for change in changes)])


def build(store: str) -> Harness:
    try:
        model = durable.models.from_env()
    except durable.UsageError:
        model = ScriptedModel(script)
    return Harness.new(
        model=model,
        skills=[fs.skills(HERE / "home/.agents/skills"), fs.skills(".agents/skills")],  # The later source wins.
        instructions=[fs.instructions("./AGENTS.md")],
        tools=[unreleased_changes],
        store=store,
    )


def converse(agent: durable.Agent, text: str) -> None:
    print(f"> {text}")
    for event in agent.run(text):
        match event:
            case durable.TextDelta():
                print(event.text, end="", flush=True)
            case durable.Reply():
                print(end="\n" if event.text else "")
                for asked in event.calls:
                    print(f"[{asked.name} {asked.arguments}]")


def start(store: str) -> None:
    h = build(store)
    agent = h.agent("release-1", HERE / "repo")
    if isinstance(agent.model, ScriptedModel):
        print("The model is scripted; all the rest is real. Set ANTHROPIC_API_KEY or OPENAI_API_KEY for a real one.")
    print("\n1. Compile the repository over the user's skills")
    for name, skill in agent.snapshot.skills.items():
        print(f"{name}: {Path(skill.source).relative_to(HERE)}")
        for loser in agent.snapshot.skills.replaced.get(name, ()):
            print(f"  replaces {Path(loser.source).relative_to(HERE)}")
    print("\n2. Run a session")
    converse(agent, "Write the release notes.")
    h.close().wait()


def resume(store: str) -> None:
    h = build(store)
    agent = h.open("release-1").wait()
    print(f"\n3. Resume it by id in a new process, which finds {len(agent.transcript().wait())} messages")
    converse(agent, "How many changes do those notes list?")
    h.close().wait()


if __name__ == "__main__":
    if len(sys.argv) > 1:
        resume(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as folder:
            start(store := f"sqlite:///{folder}/sessions.db")
            sys.stdout.flush()
            subprocess.run([sys.executable, __file__, store], check=True)
