"""What the agents are given, and what the scripted model does with it."""

import json
import random
import sysconfig
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from model import Load, Notice, Step, Use

VERBS = ["list", "get", "search", "create", "update", "close", "export", "assign", "archive", "review"]
THINGS = """invoices tickets orders releases alerts accounts reports shipments contracts builds surveys budgets refunds
leases audits patents rosters claims grants permits quotas tenders vouchers warranties licences"""
PLACES = ["Lisbon", "Osaka"]
STEP = {
    "type": "object",
    "properties": {"step": {"type": "integer"}, "what": {"type": "string"}},
    "required": ["step", "what"],
}
EVERYDAY = [
    {"name": "read_src", "description": "Read a source file.", "inputSchema": STEP},
    {"name": "run_cmd", "description": "Run a command.", "inputSchema": STEP},
    {"name": "find_src", "description": "Search the sources.", "inputSchema": STEP},
]
Turn = tuple[str, list[Step]]  # A session's id, and the steps of one run in it.


class Workload:
    """Results are slices of Python's standard library, of log-normal size with a median of 5,400 characters."""

    def __init__(self, folder: Path, seed: int, tools_file: Path | None) -> None:
        self.folder = folder
        self.catalog: list[dict] = []
        self._seed = seed
        self._tools_file = tools_file
        self._random = random.Random(seed)
        sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
        self._text = "".join(path.read_text("utf-8") for path in sources)
        self._at = 0
        self._results: list[str] = []
        self._steps = 0

    def turns(self) -> Iterator[Turn]:
        raise NotImplementedError

    def next_result(self) -> str:
        return self._results.pop(0)

    def _use(self, tool: dict | None = None) -> Use:
        """From every third result the model needs one line, which lies in its middle."""
        number = self._steps
        self._steps += 1
        size = min(60_000, max(200, int(self._random.lognormvariate(8.6, 1.1))))
        text = self._text[self._at : self._at + size]
        self._at += size
        line = f"NEEDLE-{number}-FOUND"
        self._results.append(f"{text[: size // 2]}\n{line}\n{text[size // 2 :]}")
        arguments = {"query": "open"} if tool else {"step": number, "what": f"src/module_{number}.py"}
        tool = tool or EVERYDAY[number % 3]
        return Use(tool["name"], tool["description"], tool["inputSchema"], arguments, line if number % 3 == 0 else "")

    def _write_skill(self, number: int, version: int = 1) -> Load:
        verb, thing, place = list(product(VERBS, THINGS.split(), PLACES))[number]
        name, subject = f"{verb}-{thing}-{place.lower()}", f"{verb} {thing} in {place}"
        description = (
            f"How to {subject}, with the forms, checks and approvals that the office requires. "
            f"Use when someone asks about the {thing} of {place} or reports a fault in one. Edition {version}."
        )
        rule = f"RULE-{number}-EDITION-{version}-END"
        body = f"{rule}\n" + "".join(f"{n}. Check part {n} of the {thing} against the register.\n" for n in range(60))
        path = self.folder / "skills" / name / "SKILL.md"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"---\nname: {name}\ndescription: {description}\n---\n{body}")
        return Load(name, description, subject, rule)


class LongRun(Workload):
    """One run of 60 steps on three everyday tools, beside 117 others of which six are needed."""

    def __init__(self, folder: Path, seed: int, tools_file: Path | None) -> None:
        super().__init__(folder, seed, tools_file)
        self.catalog = json.loads(tools_file.read_text("utf-8")) if tools_file else _generated_tools(seed)

    def turns(self) -> Iterator[Turn]:
        simple = [tool for tool in self.catalog if tool["inputSchema"].get("required") == ["query"]]
        needed = dict(zip((4, 15, 27, 38, 49, 57), random.Random(self._seed).sample(simple, 6), strict=True))
        yield "long", [self._use(needed.get(number)) for number in range(60)]


class ShortSessions(Workload):
    """Forty sessions over 500 skills. Each loads one, and takes two steps."""

    def __init__(self, folder: Path, seed: int, tools_file: Path | None) -> None:
        super().__init__(folder, seed, tools_file)
        self._skills = [self._write_skill(number) for number in range(500)]

    def turns(self) -> Iterator[Turn]:
        for number in range(40):
            yield f"short-{number}", [self._random.choice(self._skills), self._use(), self._use()]


class EditedSkills(Workload):
    """Twenty runs of two steps in one session, over 30 skills. Before every second run one is added or edited."""

    def __init__(self, folder: Path, seed: int, tools_file: Path | None) -> None:
        super().__init__(folder, seed, tools_file)
        self._skills = [self._write_skill(number * 16) for number in range(30)]

    def turns(self) -> Iterator[Turn]:
        yield "edited", [self._skills[0], self._use(), self._use()]
        for number in range(1, 20):
            news = []
            if number % 4 == 1:
                news = [Notice(self._write_skill(number * 16 + 1), is_loaded=False)]
            elif number % 4 == 3:
                news = [Notice(self._write_skill(0, version=number), is_loaded=True)]
            yield "edited", [*news, self._use(), self._use()]


def _generated_tools(seed: int) -> list[dict]:
    """About a kilobyte each, like those of a large MCP server."""
    chance = random.Random(seed)
    fields = ["owner", "state", "label", "since", "until", "sort", "order", "page", "region", "format", "team", "tag"]
    tools = []
    for verb, thing in chance.sample(list(product(VERBS, THINGS.split())), 117):
        properties = {
            name: {"type": "string", "description": f"The {name} by which to choose among the {thing}, if it matters."}
            for name in ["query", *chance.sample(fields, chance.randint(1, 12))]
        }
        description = f"Use this to {verb} the {thing} of an organisation. It gives them in pages, the newest first."
        schema = {"type": "object", "properties": properties, "required": ["query"]}
        tools.append({"name": f"{verb}_{thing}", "description": description, "inputSchema": schema})
    return tools


WORKLOADS = {"long-run": LongRun, "short-sessions": ShortSessions, "edited-skills": EditedSkills}
