"""A host's type checker sees precise types, and catches a host's mistakes."""

import os
import subprocess
import sys
from pathlib import Path

# Strict mode reports an ignore that nothing needs, so each one asserts that its line is an error.
HOST = """
from pathlib import Path
from typing import Literal, assert_type

from pydantic import BaseModel

from durable import Call, Event, NextTool, RunContext, SessionInfo, State, ToolResult, Turn
from harness import Agent, Harness, Limits, Middleware, Result, Run, Session, Skill, ToolContext, tool
from harness.testing import ScriptedModel, call
from harness.tools import workspace
from resolvers import fs


class Verdict(BaseModel):
    approve: bool


@tool
def double(number: int) -> int:
    return 2 * number


@tool(read_only=True)
async def where(ctx: ToolContext[Path]) -> Path:
    return assert_type(ctx.deps, Path)


class Audit(Middleware):
    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        return await next(call)


h = Harness.new(
    model=ScriptedModel([call("double", number=2), lambda request: request.messages[-1].text]),
    skills=[fs.skills("skills"), *fs.standard_skills()],
    tools=[double, where, *workspace()],
    middleware=[Audit(), Limits(steps=3)],
)


def job(agent: Agent) -> None:
    assert_type(double(2), int)
    assert_type(h.snapshot().skills["deploy"], Skill)
    assert_type(h.open("id").wait(), Agent)
    assert_type(agent.run("Hi."), Run[None])
    assert_type(agent.run("Hi.", output=Verdict).wait().output, Verdict | None)
    for event in agent.run("Hi."):
        assert_type(event, Event)


async def service(ctx: ToolContext) -> None:
    assert_type(await where(ctx), Path)
    agent = assert_type(h.agent("id", "."), Agent)
    result = assert_type(await agent.resume(output=list[Verdict]), Result[list[Verdict]])
    assert_type(result.status, Literal["completed", "paused", "limit", "cancelled"])
    assert_type(result.pending[0].call_id, str)
    assert_type(await agent.state(), State)
    assert_type(await agent.transcript(), list[Turn])
    assert_type(await agent.fork("copy"), Agent)
    assert_type(await h.session("id"), Session)
    assert_type((await h.sessions())[0], SessionInfo)
    async for event in agent.run("Hi."):
        assert_type(event, Event)


def mistakes() -> None:
    double("2")  # type: ignore[arg-type]
    h.agent("id", modle="openai/gpt")  # type: ignore[call-arg]
    h.agent("id", skills=[fs.agents("agents")])  # type: ignore[list-item]
    h.sessions(status="pasued").wait()  # type: ignore[arg-type]
"""


def test_a_strict_host_sees_precise_types_and_its_own_mistakes(tmp_path):
    (tmp_path / "host.py").write_text(HOST)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "--config-file=", "host.py"]
    env = os.environ | {"MYPYPATH": str(Path(__file__).parent.parent)}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
