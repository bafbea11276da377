"""A run's events on a terminal. Outside text is only ever `Text` or Markdown, and never rich markup."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Literal, TypeAlias

import click
from rich.console import Console, Group, RenderableType
from rich.spinner import Spinner
from rich.text import Text

from durable import (
    CallPaused,
    CallStarted,
    Compacted,
    Custom,
    Detached,
    Entry,
    Event,
    Handle,
    Log,
    Pending,
    Progress,
    Reply,
    Result,
    Retrying,
    Spending,
    Spent,
    SubagentEvent,
    TextDelta,
    ToolCall,
    ToolResult,
    Usage,
)
from harness import Agent, Options, as_meant
from harness.cli import calls, footers
from harness.cli.output import line, safe
from harness.memory import TodoList

TextMode: TypeAlias = Literal["markdown", "raw", "none"]
_FENCE = re.compile(r"^ *(?:```|~~~)", re.MULTILINE)
_DIFF_LINES = 40
_OUTPUT_LINES = 5
_TODO_MARKS = {"pending": ("☐", ""), "in_progress": ("▶", "cyan"), "completed": ("☑", "dim")}


class Screen:
    """Progress goes to stderr. The model's text goes to stdout as `text` says: rendered, raw, or not at all."""

    def __init__(self, agent: Agent, text: TextMode, footer: footers.Footer | None = None) -> None:
        self.out = Console()
        self.err = Console(stderr=True, soft_wrap=True)
        self.answered = False
        self._agent = agent
        self._tools = {*agent.tools, *(tool.name for tool in agent.options.tools)}  # A sub-agent may have others.
        self._mode = text
        self._text = ""  # What the model has written, and the screen has not yet kept.
        self._streamed = False
        self._calls: dict[str, ToolCall] = {}
        self._detached: dict[str, ToolCall] = {}
        self._running: dict[str, str] = {}
        self._output: dict[str, str] = {}  # The latest lines of each command that is running.
        self._newest_entry: int | None = None
        self._presented: set[str] = set()
        self._spent = Spending()
        self._spinner = Spinner("dots", style="cyan")
        self._footer = footer or footers.Progress()
        self._is_live = self.err.is_interactive and text != "raw"

    @contextmanager
    def working(self, stop: footers.Action | None = None) -> Iterator[None]:
        """Meanwhile, show what is going on. `stop` is for the keys that end it."""
        try:
            if self._is_live:
                self._footer.show(self._progress, stop)
            yield
        finally:
            self._footer.hide()
            self._running.clear()
            self._output.clear()
            self._keep(self._text)

    def show(self, event: Event, agent: str = "") -> None:
        """`agent` labels a sub-agent's events, of which only the calls are shown."""
        if isinstance(event, Entry) and not agent:
            self._newest_entry = event.id
        match event:
            case SubagentEvent():
                self.show(event.event, f"{agent}{line(event.agent)} › ")
            case TextDelta() if not agent:
                self._write(event.text)
            case Retrying():
                if not agent:
                    self._text = ""
                    self._streamed = False
                self.remark(f"{agent}retrying in {event.delay:.0f}s: {event.reason}", "yellow")
            case Reply():
                self._learn(event.calls)
                if not agent:
                    self._replied(event)
            case Spent() if not agent:
                self._spent.add(event)
            case CallStarted():
                self._running[event.call_id] = agent + self._title(event)
            case Progress() if self._is_live and self._is_command(event.call_id):
                self._output[event.call_id] = event.text
            case Progress():
                self.remark(f"… {self._running.get(event.call_id, agent)}: {event.text}")
            case CallPaused():
                self._running.pop(event.call_id, None)
                self._output.pop(event.call_id, None)
            case Detached():
                self._detached[event.call_id] = as_meant(event.call, self._tools)
            case ToolResult(late=0) if event.call_id in self._detached:
                call = self._detached[event.call_id]
                self.remark(f"… {agent}{calls.title(call.name, call.arguments)} goes on in the background")
            case ToolResult():
                self._finished(event, agent)
            case Custom(kind="memory:todo") if not agent:
                with suppress(ValueError):  # An app may keep something else under that name.
                    self.list_todo(TodoList.model_validate(event.data, extra="forbid"))
            case Compacted():
                self.remark(f"{agent}summarised the older history")

    def recall(self) -> None:
        """Learn the calls that earlier runs have left, sub-agents' too, so that they are shown with their arguments."""
        log = self._agent.log(lazy=True).wait()
        for call in _unanswered(self._agent, log):
            meant = as_meant(call, self._tools)
            self._calls[call.call_id] = replace(meant, arguments={**meant.arguments, **log.edits(call.call_id)})

    def _learn(self, made: Iterable[ToolCall]) -> None:
        self._calls |= {call.call_id: as_meant(call, self._tools) for call in made}

    def catch_up(self, log: Log) -> None:
        """Show how the calls ended that were going when the person stopped watching. They may have taken effect."""
        if self._newest_entry is None:
            return
        for entry in log.after(self._newest_entry):
            if isinstance(entry, ToolResult | Spent):
                self.show(entry)

    def present(self, pending: Pending) -> None:
        """All that a person is asked to decide on, with nothing cut."""
        self._presented.add(pending.call_id)
        self._calls[pending.call_id] = ToolCall(pending.name, pending.arguments)
        agent = self._agent
        self._print(calls.request(pending, agent, agent.log(lazy=True).wait(), agent.workdir, self._options()))

    def make_way(self) -> None:
        self._footer.make_way()

    def _options(self) -> Options:
        """With the rules of settings files too, which only the agent has."""
        return replace(self._agent.options, middleware=self._agent.middleware)

    def list_todo(self, todo: TodoList) -> None:
        rows = []
        for item in todo.items:
            mark, style = _TODO_MARKS[item.status]
            rows.append(Text(f"{mark} {line(item.text)}", style))
        self._print(Text("\n").join(rows or [Text("the to-do list is empty", "dim")]))

    def total(self, spent: Spending) -> None:
        price = "list price unknown" if spent.cost is None else f"${spent.cost:.4f}"
        self.remark(f"this session: {_tokens(spent.usage)} · {price}", "")

    def remark(self, text: str, style: str = "dim") -> None:
        self._print(Text(line(text), style))

    def list_waits(self, pending: Iterable[Pending]) -> None:
        for item in pending:
            if not item.needs_person:
                self.remark(f"… {calls.wait(item)}", "yellow")

    def summarise(self, result: Result[None]) -> None:
        if result.status in ("limit", "cancelled"):
            self.remark(f"stopped: {result.reason or result.status}", "yellow")
        self.list_waits(result.pending)
        usage = result.usage
        if not usage.total_tokens:
            return
        summary = _tokens(usage)
        if self.cost is not None:
            summary += f" · ${self.cost:.4f}"
            if self._spent.usage != usage:
                summary += " since resuming"
        self.remark(summary)

    @property
    def cost(self) -> float | None:
        """The list price of the model calls that were shown, if there were any and all have one."""
        return self._spent.cost if self._spent.charges else None

    def _write(self, text: str) -> None:
        self._streamed = True
        self._text += text
        if self._mode == "raw":
            click.echo(safe(text), nl=False)
        elif self._mode == "markdown" and "\n" in text:
            # Finished blocks are printed once, so a long answer costs no more to redraw than a short one.
            head, _, tail = self._text.rpartition("\n\n")
            starts_a_block = bool(tail) and not tail[0].isspace()
            is_in_code = len(_FENCE.findall(head)) % 2 == 1
            if head and starts_a_block and not is_in_code:
                self._keep(head, tail)

    def _replied(self, reply: Reply) -> None:
        self._spent.add(reply)
        if not self._streamed:
            self._write(reply.text)
        self._keep(self._text)
        self._streamed = False
        self.answered = self._mode != "none"
        if self._mode == "none" and reply.calls and reply.text.strip():
            self._print(Text(safe(reply.text.strip())))

    def _keep(self, text: str, rest: str = "") -> None:
        self._text = rest
        if self._mode == "markdown" and text.strip():
            self._print(Group(markdown(text), Text()), self.out)
        elif self._mode == "raw" and text and not text.endswith("\n"):
            click.echo()

    def _finished(self, result: ToolResult, agent: str) -> None:
        self._running.pop(result.call_id, None)
        self._output.pop(result.call_id, None)
        title = agent + self._title(result)
        call = self._calls.pop(result.call_id, None)
        if result.is_error:
            self._print(Text.assemble(("✗ ", "red"), title, (f"  {line(result.text, 200)}", "dim")))
            return
        if result.name == "todo" and result.pin == "memory:todo":  # The list itself has been shown.
            return
        self._print(Text.assemble(("✓ ", "green"), title))
        if result.name == "shell" and self._is_live:
            self._print(_last_lines(result.text))
        if call and call.name in ("edit", "write") and result.call_id not in self._presented:
            self._print_change(call, result)

    def _print_change(self, call: ToolCall, result: ToolResult) -> None:
        agent, before = self._agent, ""
        if call.name == "edit":
            before = calls.before_edit(call, result, agent.workdir, self._options(), agent.log(lazy=True).wait())
        _path, *rows = calls.detail(call.name, call.arguments, before).split()
        shown = rows[:_DIFF_LINES]
        if len(rows) > _DIFF_LINES:
            shown.append(Text(f"  … {len(rows) - _DIFF_LINES:,} more lines", "dim"))
        self._print(Text("\n").join(shown))

    def _title(self, entry: CallStarted | ToolResult) -> str:
        call = self._calls.get(entry.call_id)
        return calls.title(entry.name, call.arguments if call else {})

    def _print(self, what: RenderableType, console: Console | None = None) -> None:
        self._footer.above(lambda: (console or self.err).print(what))

    def _is_command(self, call_id: str) -> bool:
        return call_id in self._calls and self._calls[call_id].name == "shell"

    def _progress(self) -> RenderableType:
        """Called by the footer's thread: the end of the unfinished block, and what is running."""
        self._spinner.text = Text(" · ".join(list(self._running.values())) or "working", "dim")
        text = self._text
        if not text:
            return Group(self._spinner, *map(_last_lines, list(self._output.values())))
        room = max(1, self.err.height // 2)  # What fills the screen cannot be erased from its scrollback.
        if text.count("\n") < room and len(text) < room * self.err.width:
            return Group(markdown(text), self._spinner)
        tail = safe("\n".join(text.split("\n")[-room:]))
        return Group(Text(tail, no_wrap=True, overflow="ellipsis"), self._spinner)


def _unanswered(session: Handle, log: Log) -> Iterator[ToolCall]:
    for call in log.unanswered.values():
        yield call
        if log.started_as(call.call_id):
            subagent = session.subagent(call.call_id)
            yield from _unanswered(subagent, subagent.log(lazy=True).wait())


def _tokens(usage: Usage) -> str:
    cached = usage.cache_read_tokens / (usage.input_tokens or 1)
    return f"{usage.input_tokens:,} tokens in ({cached:.0%} cached) · {usage.output_tokens:,} out"


def _last_lines(output: str) -> Text:
    rows = [f"  │ {safe(row)[:200]}" for row in output.rstrip().split("\n")[-_OUTPUT_LINES:]]
    return Text("\n".join(rows), "dim", no_wrap=True, overflow="ellipsis")


def markdown(text: str) -> RenderableType:
    """Rendered with links spelt out, and with `<tags>` kept as the text they are: rich would drop them."""
    from markdown_it import MarkdownIt
    from rich.markdown import Markdown

    rendered = Markdown("", hyperlinks=False, code_theme="ansi_dark")
    # Entities and autolinks are decoded, which would bring control characters back.
    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    rendered.parsed = parser.disable(["entity", "autolink"]).parse(safe(text))
    return rendered
