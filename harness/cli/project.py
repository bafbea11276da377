"""The commands about a folder's artifacts. None needs a model, a key or a store."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from harness.cli.flags import APP, SOURCES, Flags, as_json, with_flags
from harness.cli.output import FAILED, finding, say, say_json, short_path, table

if TYPE_CHECKING:
    from harness import Snapshot
    from harness.lint import Cost
    from resolvers import Catalog, Diagnostic, Instructions, Plugin

_NAMES_SHOWN = 20
_SHOWN = {"whole": "", "name": ", name only", "unlisted": ", not listed", "absent": ", not in the prompt"}
_STARTERS = {
    "AGENTS.md": """\
# Working in this project

- Read the code around a change first, and follow its style.
- Run the project's tests before you call a task done.
""",
    ".agents/skills/commit-message/SKILL.md": """\
---
name: commit-message
description: Write a commit message for the staged changes. Use when asked to commit or to describe a change.
---

1. Read the staged changes with `git diff --staged`.
2. Write an imperative subject of at most 60 characters.
3. In the body, say why the change was needed.
""",
    ".agents/agents/reviewer.md": """\
---
name: reviewer
description: Reviews code for bugs and changes nothing. Use after a change, before it is committed.
tools: read, list, grep
---

You review code. Report each real fault with its file, its line and a fix, the most serious first.
""",
}


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Write a starter AGENTS.md, skill and agent. Overwrites nothing."""
    for name, text in _STARTERS.items():
        _write_starter(folder, name, text)


def _write_starter(folder: Path, name: str, text: str) -> None:
    path = folder / name
    rivals = [path]
    if name == "AGENTS.md":  # A new one would take the place of the CLAUDE.md beside it.
        rivals.append(folder / "CLAUDE.md")
    for rival in rivals:
        if os.path.lexists(rival):
            say(f"kept     {rival}")
            return
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        say(f"skipped  {path}: a link leads out of this folder")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    say(f"created  {path}")


@click.command()
@click.option("--prompt", "only_prompt", is_flag=True, help="Print the system prompt alone.")
@as_json
@with_flags(*SOURCES, APP)
def inspect(flags: Flags, only_prompt: bool, as_json: bool) -> None:
    """Show the compiled prompt, and where each artifact came from."""
    from harness import lint
    from harness.cli import host

    h = host.for_project(flags)
    snapshot = h.snapshot(flags.workdir)
    diagnostics = [*snapshot.diagnostics, *lint.against_host(snapshot, h.options)]
    if as_json:
        say_json({**_as_data(snapshot), "diagnostics": diagnostics})
        return
    say(snapshot.system_prompt)
    if not only_prompt:
        say("─" * 60)
        _print_parts(snapshot, diagnostics)


def _as_data(snapshot: "Snapshot") -> dict[str, object]:
    from harness import lint

    return {
        "workdir": snapshot.env.workdir,
        "digest": snapshot.digest,
        "system_prompt": snapshot.system_prompt,
        "skills": list(_described(snapshot.skills)),
        "agents": list(_described(snapshot.agents)),
        "instructions": [
            {"source": item.source, "dir": item.dir, "in_prompt": not item.nested} for item in snapshot.instructions
        ],
        "costs": lint.costs(snapshot),
        "plugins": [plugin.model_dump(exclude={"loaded"}) for plugin in snapshot.plugins.values()],
        "settings": [{"title": item.title, "source": item.source, "line": item.line} for item in snapshot.settings],
        "tools": [tool.spec for tool in snapshot.tools.values()],
    }


def _print_parts(snapshot: "Snapshot", diagnostics: "Sequence[Diagnostic]") -> None:
    from harness import lint

    costs = lint.costs(snapshot)
    prices = {(cost.kind, cost.key): _price(cost) for cost in costs}
    say(f"Skills ({len(snapshot.skills)})")
    table(_rows(snapshot.skills, "skills", prices), "  ")
    say(f"Agents ({len(snapshot.agents)})")
    table(_rows(snapshot.agents, "agents", prices), "  ")
    say(f"Instructions ({len(snapshot.instructions)})")
    table(map(_instructions_row, snapshot.instructions, costs), "  ")
    if snapshot.plugins:
        say(f"Plugins ({len(snapshot.plugins)})")
        table(map(_plugin_row, snapshot.plugins.values()), "  ")
    if snapshot.settings:
        say(f"Settings ({len(snapshot.settings)})")
        table(((item.title, f"{short_path(item.source)}:{item.line}") for item in snapshot.settings), "  ")
    say(f"Tools ({len(snapshot.tools)})")
    table(((name, prices["tools", name]) for name in snapshot.tools), "  ")
    say(f"Diagnostics ({len(diagnostics)})")
    table(([finding(item)] for item in diagnostics), "  ")
    say(f"Snapshot {snapshot.digest}")


@click.command()
@click.option("--strict", is_flag=True, help="Treat each breach of the Agent Skills specification as an error.")
@click.option("--fail-on-warnings", is_flag=True, help="Exit with 1 on warnings too.")
@click.option("--ignore", metavar="CODE", multiple=True, help="Leave out findings with this code. Repeatable.")
@as_json
@with_flags(*SOURCES, APP)
def check(flags: Flags, strict: bool, fail_on_warnings: bool, ignore: tuple[str, ...], as_json: bool) -> None:
    """Lint skills, agents, instructions and settings. Exits with 1 on errors."""
    from harness import lint
    from harness.cli import host

    report = lint.check(host.for_project(flags), flags.workdir, strict=strict, ignore=ignore)
    warnings = len(report.findings) - report.errors
    if as_json:
        counts = {"errors": report.errors, "warnings": warnings}
        say_json({**counts, "findings": report.findings, "tokens": report.tokens, "past_budget": report.past_budget})
    else:
        table([finding(item)] for item in report.findings)
        table([row] for row in _past_budget(report.past_budget))
        parts = ", ".join(f"{name} {count:,}" for name, count in report.tokens.items())
        say(f"Each request starts with about {sum(report.tokens.values()):,} tokens: {parts}")
        say(f"Artifacts: {report.artifacts}, errors: {report.errors}, warnings: {warnings}")
    if report.errors or (warnings and fail_on_warnings):
        sys.exit(FAILED)


def _described(catalog: "Catalog[Any]") -> Iterator[dict[str, object]]:
    for key, item in catalog.items():
        replaced = [old.source for old in catalog.replaced.get(key, ())]
        yield {
            "key": key,
            "name": item.name,
            "description": item.description,
            "source": item.source,
            "replaced": replaced,
        }


def _price(cost: "Cost") -> str:
    """What it adds to each request."""
    return f"{cost.tokens:,} tokens{_SHOWN[cost.shown]}"


def _past_budget(costs: "Sequence[Cost]") -> Iterator[str]:
    for kind in ("skills", "agents", "tools"):
        for shown, how in (("name", "listed by name only"), ("unlisted", "not listed")):
            keys = [cost.key for cost in costs if (cost.kind, cost.shown) == (kind, shown)]
            if keys:
                rest = " and more, which `inspect` shows" if len(keys) > _NAMES_SHOWN else ""
                names = ", ".join(keys[:_NAMES_SHOWN])
                yield f"Past {kind.removesuffix('s')}_budget, {how} ({len(keys):,}): {names}{rest}"


def _rows(catalog: "Catalog[Any]", kind: str, prices: dict[tuple[str, str], str]) -> Iterator[tuple[str, str, str]]:
    for key, item in catalog.items():
        yield key, prices[kind, key], short_path(item.source)
        for old in catalog.replaced.get(key, ()):
            yield "", "", f"replaces {short_path(old.source)}"


def _instructions_row(item: "Instructions", cost: "Cost") -> tuple[str, str, str]:
    if item.nested:
        return short_path(item.source), f"for work in {item.reach if item.globs else item.dir}", ""
    return short_path(item.source), "in the prompt", _price(cost)


def _plugin_row(plugin: "Plugin") -> tuple[str, str, str]:
    origin = f"{plugin.url} at {plugin.commit}" if plugin.url else short_path(plugin.dir or plugin.source)
    return plugin.name, plugin.version or "", origin


COMMANDS = [init, inspect, check]
