"""A run's events on a terminal. Outside text is only ever `Text` or Markdown, and never rich markup."""

import re
from collections.abc import Iterable
from typing import Literal, TypeAlias

import click
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from durable import (
    CallPaused,
    CallStarted,
    Compacted,
    Detached,
    Entry,
    Event,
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
)
from harness import Agent, as_meant
from harness.cli import calls
from harness.cli.output import line, safe

TextMode: TypeAlias = Literal["markdown", "raw", "none"]
_FENCE = re.compile(r"^ *(?:```|~~~)", re.MULTILINE)
_DIFF_LINES = 40


class Screen:
    """Progress goes to stderr. The model's text goes to stdout as `text` says: rendered, raw, or not at all."""

    def __init__(self, agent: Agent, text: TextMode) -> None:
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
        self._newest_entry: int | None = None
        self._presented: set[str] = set()
        self._spent = Spending()
        self._spinner = Spinner("dots", style="cyan")
        self._live: Live | None = None

    def __enter__(self) -> None:
        self._show_progress()

    def __exit__(self, *error: object) -> None:
        self._hide_progress()
        self._running.clear()
        self._keep(self._text)

    def _show_progress(self) -> None:
        # A new one each time: a restarted `Live` erases as many lines as it last drew, whatever is there now.
        if self.err.is_interactive and self._mode != "raw":
            console = Console(stderr=True)
            self._live = Live(console=console, get_renderable=self._progress, transient=True, redirect_stdout=False)
            self._live.start()

    def _hide_progress(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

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
            case Progress():
                self.remark(f"… {self._running.get(event.call_id, agent)}: {event.text}")
            case CallPaused():
                self._running.pop(event.call_id, None)
            case Detached():
                self._detached[event.call_id] = as_meant(event.call, self._tools)
            case ToolResult(late=0) if event.call_id in self._detached:
                call = self._detached[event.call_id]
                self.remark(f"… {agent}{calls.title(call.name, call.arguments)} goes on in the background")
            case ToolResult():
                self._finished(event, agent)
            case Compacted():
                self.remark(f"{agent}summarised the older history")

    def recall(self, log: Log) -> None:
        """Learn the calls that earlier runs have left, so that they can be shown with their arguments."""
        self._learn(log.unanswered.values())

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
        self._print(calls.request(pending, agent.workdir, agent.options, agent.log(lazy=True).wait()))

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
        cached = usage.cache_read_tokens / (usage.input_tokens or 1)
        summary = f"{usage.input_tokens:,} tokens in ({cached:.0%} cached) · {usage.output_tokens:,} out"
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
        title = agent + self._title(result)
        call = self._calls.pop(result.call_id, None)
        if result.is_error:
            self._print(Text.assemble(("✗ ", "red"), title, (f"  {line(result.text, 200)}", "dim")))
            return
        self._print(Text.assemble(("✓ ", "green"), title))
        if call and call.name in ("edit", "write") and result.call_id not in self._presented:
            self._print_change(call)

    def _print_change(self, call: ToolCall) -> None:
        _path, *rows = calls.detail(call.name, call.arguments).split()
        shown = rows[:_DIFF_LINES]
        if len(rows) > _DIFF_LINES:
            shown.append(Text(f"  … {len(rows) - _DIFF_LINES:,} more lines", "dim"))
        self._print(Text("\n").join(shown))

    def _title(self, entry: CallStarted | ToolResult) -> str:
        call = self._calls.get(entry.call_id)
        return calls.title(entry.name, call.arguments if call else {})

    def _print(self, what: RenderableType, console: Console | None = None) -> None:
        # Two consoles share the terminal, and neither knows where the other left the cursor.
        was_showing_progress = self._live is not None
        self._hide_progress()
        (console or self.err).print(what)
        if was_showing_progress:
            self._show_progress()

    def _progress(self) -> RenderableType:
        """Called by the spinner's thread: the end of the unfinished block, and what is running."""
        self._spinner.text = Text(" · ".join(list(self._running.values())) or "working", "dim")
        text = self._text
        if not text:
            return self._spinner
        room = max(1, self.err.height - 3)
        if text.count("\n") < room and len(text) < room * self.err.width:
            return Group(markdown(text), self._spinner)
        tail = safe("\n".join(text.split("\n")[-room:]))
        return Group(Text(tail, no_wrap=True, overflow="ellipsis"), self._spinner)


def markdown(text: str) -> RenderableType:
    """Rendered with links spelt out, and with `<tags>` kept as the text they are: rich would drop them."""
    from markdown_it import MarkdownIt
    from rich.markdown import Markdown

    rendered = Markdown("", hyperlinks=False, code_theme="ansi_dark")
    # Entities and autolinks are decoded, which would bring control characters back.
    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    rendered.parsed = parser.disable(["entity", "autolink"]).parse(safe(text))
    return rendered
