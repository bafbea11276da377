"""A command on the far side. It leads a session there, which a second script can signal."""

import base64
import math
import secrets
import threading
import time
from contextlib import suppress
from pathlib import Path

from harness.workdir import process_tree
from harness.workdir.command import UNATTENDED, Command, Exit, OnOutput, ShouldStop
from harness.workdir.remote.link import Link
from harness.workdir.remote.quoting import printing, word, words
from harness.workdir.workspace import Unreachable

_SECONDS_TO_HEAR_OF_A_STOP = 15
_SECONDS_UNTIL_IT_ENDS_ITSELF = 5

# The leader writes "pid" and then looks for "stop". `stop` does the reverse, so one of the two always sees the other.
_COMMON = """
job="${{TMPDIR:-/tmp}}/pigo-{mark}"
stop() {{
    mkdir -p -m 700 "$job" && : >"$job/stop"
    end_tree "$(cat "$job/pid")" {mark}
    true >"$job/stopped" || :
}}
"""
# The command is stopped when the link is cut, if the backend lets that be noticed, and in any case once it is overdue.
_WATCHERS = """
echo $$ >"$job/watchers"
exec 4<&0
[ -z "$1" ] || { read _ <&4; stop; } &
[ -z "$2" ] || { sleep "$2"; stop; } 4<&- &
"""
_LEADER = """
job=$1 exact=$2; shift 2
echo $$ >"$job/pid"
[ ! -e "$job/stop" ] || exit
if [ -n "$exact" ]; then exec 2>"$job/errors"; else exec 2>&1; fi
exec "$@" <"$job/in"
"""
_RUN = """
lead() {{
    if command -v setsid >/dev/null; then setsid "$@"; else perl -MPOSIX -e 'setsid; exec @ARGV' -- "$@"; fi
}}
run() {{
    lead sh -c {watchers} sh "${{lifeline-}}" '{seconds}' >/dev/null
    lead sh -c {leader} sh "$job" '{exact}' env -i {variables} {argv}
    echo $? >"$job/code"
    [ ! -e "$job/stop" ] || (tenths=$((tenths * 2 + 10)); within_grace [ -e "$job/stopped" ])
    read -r watchers <"$job/watchers" && kill -KILL "-$watchers"
    read -r leader <"$job/pid" || return
    if [ -n '{exact}' ]; then kill -KILL "-$leader"; else end_tree "$leader"; fi
}}
if ! cd {workdir}; then trailer='!the workdir is gone'
elif ! {{ mkdir -p -m 700 "$job" && {stdin} >"$job/in" && : >"$job/errors"; }}; then trailer='!no temporary folder'
else
    run 2>/dev/null {encoding}
    if [ -e "$job/pid" ]; then trailer="$(cat "$job/code") $(base64 <"$job/errors")"
    else trailer='!there is neither setsid nor perl'; fi
fi
rm -rf "$job"
"""


class RemoteProcess:
    def __init__(self, link: Link, command: Command, workdir: Path) -> None:
        self._link = link
        self._command = command
        self._workdir = workdir
        self._mark = secrets.token_hex(16)
        self._common = process_tree.functions(command.grace) + _COMMON.format(mark=self._mark)
        self._stopped_at: float | None = None

    def run(self, on_output: OnOutput, should_stop: ShouldStop) -> Exit:
        command = self._command
        deadline = time.monotonic() + command.seconds

        def gives_up() -> bool:
            if self._stopped_at is not None:
                return time.monotonic() > self._stopped_at + command.grace + _SECONDS_TO_HEAR_OF_A_STOP
            if should_stop() or time.monotonic() > deadline:
                self._stopped_at = time.monotonic()
                threading.Thread(target=self._stop, name="workspace-stop", daemon=True).start()
            return False

        relay = _decoding(on_output) if command.exact else on_output
        trailer = self._link.run(self._script(), relay, gives_up, changes=True).decode()
        if trailer.startswith("!"):
            raise OSError(trailer.removeprefix("!"))
        code, _, errors = trailer.partition(" ")
        return Exit(int(code) if self._stopped_at is None else None, base64.b64decode(errors))

    def _stop(self) -> None:
        with suppress(Unreachable, OSError):  # Then the command's own end is not heard of, and that is reported.
            self._link.ask(self._common + "stop")

    def _script(self) -> str:
        command = self._command
        is_timed = math.isfinite(command.seconds)
        return self._common + _RUN.format(
            watchers=word(self._common + _WATCHERS),
            leader=word(_LEADER),
            seconds=math.ceil(command.seconds) + _SECONDS_UNTIL_IT_ENDS_ITSELF if is_timed else "",
            exact="yes" if command.exact else "",
            variables=f"{_variables(command)} {process_tree.MARK}={self._mark}",
            argv=words(["/bin/sh", "-c", 'exec "$@"', "sh", *command.argv]),  # `env` takes "a=b/run" for a variable.
            workdir=word(self._workdir),
            stdin=printing(command.stdin) if command.stdin else ":",
            encoding="| base64" if command.exact else "",
        )


def _variables(command: Command) -> str:
    """Arguments for `env`, of which a later one wins. Those that are inherited have the far side's values."""
    names = [name for name in command.inherited if name.isascii() and name.isidentifier()]
    inherited = [f'${{{name}+"{name}=${name}"}}' for name in names]
    unattended = [word(f"{name}={value}") for name, value in UNATTENDED.items()]
    given = [word(f"{name}={value}") for name, value in command.env.items()]
    return " ".join([*unattended, *inherited, *given])


def _decoding(on_output: OnOutput) -> OnOutput:
    """For base64 in pieces that end anywhere."""
    held = b""

    def decode(piece: bytes) -> None:
        nonlocal held
        held += b"".join(piece.split())
        whole = len(held) - len(held) % 4
        if whole:
            on_output(base64.b64decode(held[:whole]))
            held = held[whole:]

    return decode
