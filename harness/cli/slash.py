"""The commands of a chat. Each takes the words that follow its name."""

from collections.abc import Callable
from dataclasses import dataclass

from durable import Spending, UsageError
from harness.cli import always, planning, questions, rewinding, rules
from harness.cli.chatting import Chat
from harness.cli.flags import EFFORTS
from harness.cli.output import line, note, table
from harness.memory import Todo
from harness.workdir import has_checkpoints

_KEYS = {
    "@FILE": "Attach a text file, an image or a PDF",
    "Alt-Enter": "Add a line",
    "Esc, Ctrl-C": "Stop the turn. What you send during a turn steers it",
}


@dataclass(frozen=True)
class Command:
    """One whose `arguments` are empty takes none."""

    act: Callable[[Chat, str], None]
    arguments: str
    about: str


def _model(chat: Chat, name: str) -> None:
    if name:
        chat.opener.choose_model(name)
        chat.rebuild()
    note(f"model: {chat.agent.model.name}")


def _effort(chat: Chat, level: str) -> None:
    if level:
        if level not in EFFORTS:
            raise UsageError(f"/effort takes one of {', '.join(EFFORTS)}, not {level!r}")
        chat.opener.choose_effort(level, chat.agent)
    note(f"effort: {getattr(chat.agent.model, 'effort', None) or 'default'}")


def _plan(chat: Chat, task: str) -> None:
    _needs_standard_harness(chat, "/plan")
    is_planning = planning.mode_of(chat.agent.log(lazy=True).wait()) == planning.PLAN
    if is_planning and not task:
        planning.enter(chat.agent, planning.WORK).wait()
        note("plan mode is off")
        return
    planning.enter(chat.agent, planning.PLAN).wait()
    note("plan mode: nothing is changed until you accept a plan, or type /plan again")
    if task:
        chat.send(task)


def _todo(chat: Chat, _: str) -> None:
    chat.screen().list_todo(Todo().get(chat.agent.log(lazy=True).wait()))


def _cost(chat: Chat, _: str) -> None:
    spent = Spending(chat.agent.entries().wait())  # Those on other branches were paid for too.
    chat.screen().total(spent)


def _clear(chat: Chat, _: str) -> None:
    old = chat.agent
    chat.agent = chat.opener.open_like(old)
    if old.state().wait().status != "idle":
        note(chat.opener.how_to_carry_on(old))
    chat.greet()


def _compact(chat: Chat, focus: str) -> None:
    chat.rebuild()
    screen = chat.screen()
    with screen.working():
        screen.show(chat.agent.compact(focus).wait())


def _rewind(chat: Chat, entry: str) -> None:
    if entry and not (entry.isascii() and entry.isdigit()):
        raise UsageError(f"/rewind takes nothing, or the number of an entry, not {entry!r}")
    log = chat.agent.log().wait()
    target = int(entry) if entry else rewinding.last_run(log).id
    files = has_checkpoints(log) and questions.confirm("Put the files back too, whoever changed them?")
    undo = rewinding.rewind(chat.agent, target, files=files).wait()
    if files:
        note(f"the conversation and the files went back. To undo: /rewind {undo}")
    else:
        why = "" if has_checkpoints(log) else ", as the session has no --checkpoints"
        note(f"the conversation went back, and the files did not{why}. To undo: /rewind {undo}")
    if not entry:
        chat.line.draft = rewinding.last_input(log)


def _resume(chat: Chat, _: str) -> None:
    chat.rebuild()
    state = chat.agent.state().wait()
    has_more = chat.agent.log(lazy=True).wait().unanswered or state.queued
    if state.status in ("idle", "completed", "cancelled") and not has_more:
        raise UsageError("there is no unfinished turn to carry on")
    chat.resume()


def _allow(chat: Chat, rule: str) -> None:
    _needs_standard_harness(chat, "/allow")
    if rule:
        rules.allowing(rule, "/allow")
        always.remember(chat.agent.workdir, always.Allowance("rule", rule))
    allowed = always.allowed_in(chat.agent.workdir)
    note(f"{'Always' if allowed else 'Nothing is always'} allowed in {line(str(chat.agent.workdir))}")
    table(((str(number), str(item)) for number, item in enumerate(allowed, 1)), "  ")


def _forget(chat: Chat, which: str) -> None:
    _needs_standard_harness(chat, "/forget")
    allowed = always.allowed_in(chat.agent.workdir)
    unwanted = [item for number, item in enumerate(allowed, 1) if which in (str(number), "all")]
    if not unwanted and which != "all":
        raise UsageError("/forget takes a number from the list that /allow shows, or all")
    always.forget(chat.agent.workdir, unwanted)
    _allow(chat, "")


def _skills(chat: Chat, _: str) -> None:
    chat.rebuild()
    table(chat.skills().items() or [["There are none. `harness init` writes one to start from."]])


def _help(chat: Chat, _: str) -> None:
    table([*((f"{name} {item.arguments}", item.about) for name, item in COMMANDS.items()), *_KEYS.items()])


def _exit(chat: Chat, _: str) -> None:
    raise EOFError


def _needs_standard_harness(chat: Chat, name: str) -> None:
    if chat.flags.app:
        raise UsageError(f"{name} is for the built-in tools: with --app, your own harness decides")


COMMANDS = {
    "/model": Command(_model, "[NAME]", "Show or change the model"),
    "/effort": Command(_effort, "[LEVEL]", "Show or change how hard the model thinks"),
    "/plan": Command(_plan, "[TASK]", "Turn plan mode on or off. In it, the agent changes nothing"),
    "/todo": Command(_todo, "", "Show the agent's to-do list"),
    "/cost": Command(_cost, "", "Show what this session has spent"),
    "/clear": Command(_clear, "", "Start a new session, and keep this one in the store"),
    "/compact": Command(_compact, "[WORDS]", "Summarise the older history. The words say what to keep"),
    "/rewind": Command(_rewind, "[ENTRY]", "Take back the last turn, with its files if you wish"),
    "/resume": Command(_resume, "", "Carry on a paused, failed or interrupted turn"),
    "/allow": Command(_allow, "[RULE]", "List what is always allowed here, or add a rule such as shell:pytest *"),
    "/forget": Command(_forget, "NUMBER|all", "Take something off that list"),
    "/skills": Command(_skills, "", "List the skills. /NAME [ARGUMENTS] loads one"),
    "/help": Command(_help, "", "Show this"),
    "/exit": Command(_exit, "", "Leave, as Ctrl-D does"),
}
