"""A reply with no words and no calls is no answer."""

from durable.entries import Message, Reply, ToolResult, text
from durable.middleware.context import RunContext

_MOST_IN_A_ROW = 4
_ASK = (
    "Your last reply was empty. If the task is not done, go on with it. "
    "Otherwise give your whole answer now, with anything in it that you have said before."
)


def ask_again(run: RunContext) -> None:
    """Send the model back for an answer, or stop the run if that has been tried often enough."""
    if _in_a_row(run) < _MOST_IN_A_ROW:
        run.add(text(_ASK, injection="meta"))
    else:
        run.stop(f"the model gave an empty reply {_MOST_IN_A_ROW} times in a row")


def best_text(run: RunContext) -> str:
    """The last reply. If that has no words, all that the model and its sub-agents had said in the run."""
    if run.text.strip():
        return run.text
    delegating = {name for name, tool in run.agent.tools.items() if tool.delegates}
    said = []
    for entry in run.entries:
        if isinstance(entry, Reply):
            said.append(entry.text.strip())
        elif isinstance(entry, ToolResult) and entry.name in delegating and not entry.is_error:
            said.append(f"[A sub-agent reported:]\n{entry.text}")
    return "\n\n".join(words for words in said if words)


def _in_a_row(run: RunContext) -> int:
    """The blank replies since the model last said or did anything, or the user did. The log counts across resumes."""
    count = 0
    for entry in reversed(run.entries):
        if isinstance(entry, Reply):
            if entry.calls or entry.text.strip():
                break
            count += 1
        elif isinstance(entry, Message) and not entry.injection:
            break
    return count
