"""A planner splits a question by company, and two specialists answer in parallel, as of a date."""

import sys
from pathlib import Path

import ledger

import durable
from harness import Harness, Limits
from harness.policies.convergence import MinToolCalls, StopRepeats
from harness.testing import ScriptedModel, call
from resolvers import fs

HERE = Path(__file__).resolve().parent
QUESTION = "Whose revenue grew faster in fiscal 2023, Ferrowick's or Quillbase's?"
SPECIALISTS = {"Ferrowick": "industrial-analyst", "Quillbase": "software-analyst"}


def script(request: durable.Request):
    """Stands in for a model. Each specialist first tries to answer from memory, and is refused."""
    results = [turn.text for turn in request.messages if turn.role == "tool"]
    if "research desk" in request.system:
        tasks = [
            call("agent", name=name, task=f"{company}: revenue growth in 2023?")
            for company, name in SPECIALISTS.items()
        ]
        return " ".join(sorted(results)) or tasks
    company = next(turn.text for turn in request.messages if turn.role == "user" and not turn.injection).split(":")[0]
    arguments = {"company": company, "fiscal_year": 2023}
    turns = [
        "About ten percent, as I recall.",
        call("skill", name="income"),
        call("skill_call", function="revenue_growth", arguments=arguments),
    ]
    step = sum(turn.role == "assistant" for turn in request.messages)
    return turns[step] if step < len(turns) else results[-1]


def main(as_of: str = "2024-06-30", question: str = QUESTION) -> None:
    try:
        model = durable.models.from_env()
    except durable.UsageError:
        model, question = ScriptedModel(script), QUESTION
        print("The model is scripted; everything else is real.")
    h = Harness.new(
        model=model,
        agents=[fs.agents(HERE / "agents")],
        skills=[fs.skills(HERE / "skills", trusted=True)],
        tools=[ledger.filings],
        middleware=[MinToolCalls(roles=["planner", *SPECIALISTS.values()]), StopRepeats(), Limits(steps=30)],
        deps=ledger,
        role="planner",
        store="memory://",
    )
    print(f"The companies and their figures are invented. As of {as_of}: {question}")
    run = h.agent("question").run(question, settings={"as_of": as_of})
    for event in run:
        match event:
            case durable.SubagentEvent(event=durable.Reply() as reply):
                print(f"[{event.agent}]", reply.text or ", ".join(f"{c.name} {c.arguments}" for c in reply.calls))
            case durable.SubagentEvent(event=durable.Message(injection="meta", pin=None) as note):
                print(f"[{event.agent} is told]", note.text)
    result = run.wait()
    print(f"{result.status}: {result.text}")
    h.close().wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
