"""What the harness adds to a model: the analyst example's questions, asked two ways.

    python benchmarks/lift.py --model openai-chat/local --split held-out

"flat" has every instruction in one prompt, with the raw data tool and a calculator. "harness" has the same
instructions as an agent definition's skills, with their functions and the convergence policies.
Model, data and step limit are the same.
"""

import argparse
import asyncio
import json
import math
import operator
import random
import re
import sys
from pathlib import Path
from statistics import mean
from typing import Literal

import durable
from harness import AgentDef, Harness, Instructions, Limits, Skill
from harness.policies.convergence import MinToolCalls
from prompt import no_seed
from resolvers import code, fs

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/analyst"
sys.path.insert(0, str(EXAMPLE))
import ledger  # noqa: E402

AS_OF, MAX_STEPS = "2025-06-30", 6
BRIEF = "Answer questions about companies from their filings, in one sentence, with the figure to one decimal."
WORDINGS = (
    "What was {company}'s {measure} in fiscal {year}?",
    "Give me the {measure} of {company} for fiscal year {year}.",
    "For {year}, how high was {measure} at {company}?",
)


def questions():
    """Forty-eight, with answers worked out from the rows and not by the skills' functions. Even ones are for tuning."""
    latest = {}
    for row in sorted(ledger.ROWS, key=lambda row: row["filed"]):
        if row["filed"] <= AS_OF:
            latest[row["company"], row["fiscal_year"]] = row
    found = []
    for (company, year), row in sorted(latest.items()):
        millions = 0.001 if row["unit"] == "thousands" else 1
        answers = {
            "gross margin": 100 * (row["revenue"] - row["cost_of_revenue"]) / row["revenue"],
            "free cash flow": (row["operating_cash_flow"] - row["capex"]) * millions,
            "net debt": (row["debt"] - row["cash"]) * millions,
        }
        if before := latest.get((company, year - 1)):
            answers["revenue growth"] = 100 * (row["revenue"] - before["revenue"]) / before["revenue"]
        if row["customers"]:
            answers["revenue per customer"] = row["revenue"] * millions * 1000 / row["customers"]
        found += [({"company": company, "year": year, "measure": name}, value) for name, value in answers.items()]
    dice = random.Random(0)
    return [(dice.choice(WORDINGS).format(**parts), answer) for parts, answer in dice.sample(found, 48)]


def calculate(a: float, operation: Literal["+", "-", "*", "/"], b: float) -> float:
    """Do arithmetic on two numbers."""
    return {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}[operation](a, b)


def arms(model):
    found = fs.skills(EXAMPLE / "skills", trusted=True).resolve(EXAMPLE)
    skills = [skill.model_copy(update={"applies_to": (), "dir": None}) for skill in found if isinstance(skill, Skill)]
    brief = code.instructions(Instructions(content=BRIEF))
    common = {"model": model, "store": "memory://", "max_steps": MAX_STEPS, "deps": ledger, "seed": no_seed}
    rules = code.instructions(Instructions(content="\n".join(skill.body for skill in skills)))
    skilled = {
        "instructions": [brief],
        "skills": [code.skills(*skills)],
        "middleware": [MinToolCalls(), Limits(tool_calls=1)],
    }
    analyst = AgentDef(name="analyst", description="", prompt="", skills=tuple(skill.name for skill in skills))
    return {
        "flat": Harness.new(**common, instructions=[brief, rules], tools=[ledger.filings, calculate]),
        "harness": Harness.new(**common, **skilled, agents=[code.agents(analyst)], role="analyst"),
    }


def passes(text, answer):
    """Some number in the reply is the answer to one decimal, in its unit or written out as thousands or millions."""
    numbers = re.findall(r"-?\d+(?:\.\d+)?", text.replace(",", ""))
    return any(abs(float(number) / unit - answer) <= 0.0501 for number in numbers for unit in (1, 1e3, 1e6))


def wilson(passed, total, z=1.96):
    centre = (passed + z * z / 2) / (total + z * z)
    spread = z * math.sqrt(passed * (total - passed) / total + z * z / 4) / (total + z * z)
    return max(0, centre - spread), centre + spread


async def ask(h, number, question, answer):
    agent = h.agent(f"q{number}")
    try:
        text = (await agent.run(question, settings={"as_of": AS_OF})).text
    except durable.HarnessError as error:
        text = type(error).__name__
    entries = await agent.entries()
    replies = [entry for entry in entries if isinstance(entry, durable.Reply)]
    trace = [
        [entry.text, *(f"{c.name} {c.arguments}" for c in entry.calls)] if entry.role == "assistant" else entry.text
        for entry in entries
        if isinstance(entry, durable.Turn)
    ]
    tokens = sum(reply.usage.total_tokens for reply in replies)
    return {"passed": passes(text, answer), "answer": answer, "steps": len(replies), "tokens": tokens, "trace": trace}


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", help="default: HARNESS_MODEL, or the provider whose key is set")
    parser.add_argument("--settings", type=json.loads, default={}, help="for the model object, as JSON")
    parser.add_argument("--split", choices=["tuning", "held-out"], default="held-out")
    parser.add_argument("--arms", nargs="+", default=["flat", "harness"])
    parser.add_argument("--first", type=int, help="ask only this many")
    args = parser.parse_args()
    named = durable.models.resolve(args.model or durable.models.from_env())
    harnesses = arms(type(named)(named.id, **args.settings))
    asked = questions()[args.split == "held-out" :: 2][: args.first]
    print("| Arm | Passed | 95% interval | Tokens a question | Steps a question |\n|---|--:|--:|--:|--:|")
    for arm in args.arms:
        rows = []
        async with harnesses[arm] as h:
            for number, (question, answer) in enumerate(asked):
                rows.append(await ask(h, number, question, answer))
                print(json.dumps({"arm": arm} | rows[-1]), file=sys.stderr, flush=True)
        passed = sum(row["passed"] for row in rows)
        low, high = wilson(passed, len(rows))
        tokens, steps = (mean(row[name] for row in rows) for name in ("tokens", "steps"))
        print(
            f"| {arm} | {passed} of {len(rows)} | {low:.0%} to {high:.0%} | {tokens:,.0f} | {steps:.1f} |", flush=True
        )


if __name__ == "__main__":
    asyncio.run(main())
