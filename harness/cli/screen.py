"""A run's events on a terminal. Outside text is only ever `Text` or Markdown, and never rich markup."""

import re
from pathlib import Path
from typing import Literal

import click
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from durable import (
    CallStarted,
    Compacted,
    Event,
    Pending,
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
from harness.cli import calls
from harness.cli.output import line, safe

_FENCE = re.compile(r"^ *(?:```|~~~)", re.MULTILINE)
_DIFF_LINES = 40


class Screen:
    """Progress goes to stderr. The model's text goes to stdout as `text` says: rendered, raw, or not at all."""

    def __init__(self, workdir: Path | None, text: Literal["markdown", "raw", "none"]) -> None:
        self.out, self.err = Console(), Console(stderr=True, soft_wrap=True)
        self.answered = False
        self._workdir, self._mode = workdir, text
        self._text = ""  # What the model has written, and the screen has not yet kept.
        self._streamed = False
        self._calls: dict[str, ToolCall] = {}
        self._running: dict[str, str] = {}
        self._presented: set[str] = set()
        self._spent = Spending()
        self._spinner = Spinner("dots", style="cyan")
        self._live: Live | None = None

    def __enter__(self) -> None:
        # A new one each time: a restarted `Live` erases as many lines as it last drew, whatever is there now.
        if self.err.is_interactive and self._mode != "raw":
            console = Console(stderr=True)
            self._live = Live(console=console, get_renderable=self._progress, transient=True, redirect_stdout=False)
            self._live.start()

    def __exit__(self, *error: object) -> None:
        self._hide()
        self._running.clear()
        self._keep(self._text)

    def show(self, event: Event, agent: str = "") -> None:
        """`agent` labels a sub-agent's events, of which only the calls are shown."""
        match event:
            case SubagentEvent():
                self.show(event.event, f"{agent}{line(event.agent)} › ")
            case TextDelta() if not agent:
                self._write(event.text)
            case Retrying():
                self._text, self._streamed = self._text if agent else "", self._streamed and bool(agent)
                self.remark(f"{agent}retrying in {event.delay:.0f}s: {event.reason}", "yellow")
            case Reply():
                self._calls |= {call.call_id: call for call in event.calls}
                if not agent:
                    self._replied(event)
            case Spent() if not agent:
                self._spent.add(event)
            case CallStarted():
                self._running[event.call_id] = agent + self._title(event)
            case ToolResult():
                self._finished(event, agent)
            case Compacted():
                self.remark(f"{agent}summarised the older history")

    def present(self, pending: Pending) -> None:
        """All that a person is asked to decide on, with nothing cut."""
        self._presented.add(pending.call_id)
        self._calls[pending.call_id] = ToolCall(pending.name, pending.arguments)
        self._print(calls.request(pending, self._workdir))

    def remark(self, text: str, style: str = "dim") -> None:
        self._print(Text(line(text), style))

    def summarise(self, result: Result[None]) -> None:
        if result.status in ("limit", "cancelled"):
            self.remark(f"stopped: {result.reason or result.status}", "yellow")
        if (usage := result.usage).total_tokens:
            cached = f"{usage.cache_read_tokens / (usage.input_tokens or 1):.0%} cached"
            whole = self._spent.usage == usage
            price = "" if (dollars := self.cost) is None else f" · ${dollars:.4f}{'' if whole else ' since resuming'}"
            self.remark(f"{usage.input_tokens:,} tokens in ({cached}) · {usage.output_tokens:,} out{price}")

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
            if head and tail[:1].strip() and len(_FENCE.findall(head)) % 2 == 0:
                self._keep(head, tail)

    def _replied(self, reply: Reply) -> None:
        self._spent.add(reply)
        if not self._streamed:
            self._write(reply.text)
        self._keep(self._text)
        self._streamed, self.answered = False, self._mode != "none"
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
        mark = ("✗ ", "red") if result.is_error else ("✓ ", "green")
        outcome = f"  {line(result.text, 200)}" if result.is_error else ""
        self._print(Text.assemble(mark, agent + self._title(result), (outcome, "dim")))
        call = self._calls.pop(result.call_id, None)
        if call and call.name in ("edit", "write") and not result.is_error and result.call_id not in self._presented:
            rows = calls.detail(call.name, call.arguments).split()[1:]
            more = [Text(f"  … {len(rows) - _DIFF_LINES:,} more lines", "dim")] * (len(rows) > _DIFF_LINES)
            self._print(Text("\n").join([*rows[:_DIFF_LINES], *more]))

    def _title(self, entry: CallStarted | ToolResult) -> str:
        call = self._calls.get(entry.call_id)
        return calls.title(entry.name, call.arguments if call else {})

    def _print(self, what: RenderableType, console: Console | None = None) -> None:
        was_live = self._hide()  # Two consoles share the terminal, and neither knows where the other left the cursor.
        (console or self.err).print(what)
        if was_live:
            self.__enter__()

    def _hide(self) -> bool:
        live, self._live = self._live, None
        if live:
            live.stop()
        return live is not None

    def _progress(self) -> RenderableType:
        """Called by the spinner's thread: the end of the unfinished block, and what is running."""
        self._spinner.text = Text(" · ".join(list(self._running.values())) or "working", "dim")
        if not (text := self._text):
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
