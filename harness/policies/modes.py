"""Named sets of rules, one of which binds a session at a time. The log holds which."""

import inspect
from collections.abc import Mapping
from dataclasses import replace

from durable import AnyTool, Custom, RunContext, ToolContext, ToolError, UsageError, text, tool
from harness.policies.rules import Rule

_MODE = "mode"  # The name of the setting, the kind of the entry, and the pin of the model's note.


class Modes:
    """A session starts in `first`, or else in the first of `rules`."""

    def __init__(self, rules: Mapping[str, tuple[Rule, ...]], first: str | None) -> None:
        self.rules = rules
        if first is None:
            self._first = next(iter(rules), "")
        else:
            self._first = self._known(first)

    def current(self, run: RunContext) -> str:
        """For a sub-agent, the root's mode. Empty if there are no modes."""
        if not self.rules:
            return ""
        return self._known(run.root.log.state(_MODE) or self._first)

    def begin(self, run: RunContext) -> None:
        """Enter the mode that the host chose for a new run, or else remind the model of the current one."""
        if not self.rules:
            return
        chosen = run.settings.get(_MODE)
        is_new_run = run.caller is None and not run.entries and not run.resumed  # A woken run chooses nothing.
        if is_new_run and chosen is not None:
            self._enter(run, self._known(chosen))
        else:
            self._enter(run, self.current(run))

    def tools(self) -> list[AnyTool]:
        if len(self.rules) < 2:
            return []
        switch = tool(self.switch_mode, idempotent=True, read_only=True)
        properties = switch.parameters["properties"]
        properties = {**properties, "mode": {"enum": list(self.rules), **properties["mode"]}}
        return [replace(switch, parameters={**switch.parameters, "properties": properties})]

    async def switch_mode(self, ctx: ToolContext, mode: str, plan: str) -> str:
        """Ask the user to change the mode, which decides the calls that you may make.

        Args:
            plan: What you will do in that mode, for the user to approve.
        """
        if ctx.run.caller:
            raise ToolError("A sub-agent cannot change the mode. Say in your answer what you could not do.")
        if mode not in self.rules:
            raise ToolError(f"There is no mode {mode!r}. The modes are: {', '.join(self.rules)}.")
        remark = ""
        if mode != self.current(ctx.run):
            # Asked here, not by the `approval` flag, which an allow rule would waive.
            remark = ctx.ask(f"switch to {mode} mode")
        self._enter(ctx.run, mode)
        return f"The mode is now {mode}. {remark}".strip()

    def _known(self, mode: object) -> str:
        if not isinstance(mode, str) or mode not in self.rules:
            raise UsageError(
                f'there is no mode {mode!r}: the modes are {list(self.rules)}, set by settings={{"mode": ...}}'
            )
        return mode

    def _enter(self, run: RunContext, mode: str) -> None:
        is_root = run.caller is None
        if is_root and run.log.state(_MODE) != mode:
            run.add(Custom(_MODE, mode))
        sentences = [f"You are in {mode} mode."]
        sentences += [rule.reason for rule in self.rules[mode] if rule.reason]
        if is_root and "switch_mode" in run.agent.tools:
            sentences.append("To work in another mode, call switch_mode with your plan.")
        note = " ".join(sentences)
        told = run.log.pins.get(_MODE)
        if told is None or told.text != note:
            run.add(text(note, injection="meta", pin=_MODE))


def is_switch(candidate: AnyTool) -> bool:
    """Whether this is the real `switch_mode`, and not another tool of that name."""
    return inspect.ismethod(candidate.function) and isinstance(candidate.function.__self__, Modes)
