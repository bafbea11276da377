"""Having a scripted model make tool calls in a real session."""

from durable import ToolResult
from harness import Harness
from harness.testing import ScriptedModel
from harness.tools import workspace


def scripted(workdir, *turns, **options):
    options = {"store": "memory://", "tools": workspace(), **options}
    return Harness.new(model=ScriptedModel([*turns, "done"]), **options).agent("s", workdir)


async def results(agent):
    return [turn for turn in await agent.transcript() if isinstance(turn, ToolResult)]


async def answer(workdir, call, **options):
    """The result of one call, approved if it asks."""
    agent = scripted(workdir, call, **options)
    for pending in (await agent.run("go")).pending:
        await agent.approve(pending.call_id)
        await agent.resume()
    return (await results(agent))[0]


async def fate(workdir, call, **options):
    """What becomes of one call: it "ran", "asked" or was "refused"."""
    agent = scripted(workdir, call, **options)
    if (await agent.run("go")).status == "paused":
        return "asked"
    return "refused" if (await results(agent))[0].is_error else "ran"


async def answers(workdir, *turns, **options):
    """The texts of the results of these turns' calls, each approved if it asks."""
    agent = scripted(workdir, *turns, **options)
    result = await agent.run("go")
    while result.pending:
        for pending in result.pending:
            await agent.approve(pending.call_id)
        result = await agent.resume()
    return [result.text for result in await results(agent)]
