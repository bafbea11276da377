"""A command on the far side. It leads a process group there, which a second script can signal."""

import base64
import math
import secrets
import threading
import time
from contextlib import suppress
from pathlib import Path

from harness.workdir.command import UNATTENDED, Command, Exit, OnOutput, ShouldStop
from harness.workdir.remote.link import Link
from harness.workdir.remote.quoting import printing, word, words
from harness.workdir.workspace import Unreachable

_SECONDS_TO_HEAR_OF_A_STOP = 15
_SECONDS_UNTIL_IT_ENDS_ITSELF = 5

_COMMON = """
job="${{TMPDIR:-/tmp}}/pigo-{name}"
wait_for_group() {{
    tries={tries}
    while [ "$tries" -gt 0 ] && kill -0 "-$1"; do sleep 0.1 || sleep 1; tries=$((tries - 1)); done
}}
"""
# The group ends itself when the link is cut, if the backend lets that be noticed, and in any case once it is overdue.
_LEADER = """
job=$1 lifeline=$2 seconds=$3 grace=$4 exact=$5; shift 5
echo $$ >"$job/pid"
[ ! -e "$job/stop" ] || exit
end() { trap '' TERM; : >"$job/stop"; kill -TERM 0; sleep "$grace"; kill -KILL 0; }
exec 4<&0 <"$job/in"
[ -z "$lifeline" ] || ( (read _ <&4; end) >/dev/null 2>&1 & )
[ -z "$seconds" ] || ( (sleep "$seconds"; end) >/dev/null 2>&1 4<&- & )
if [ -n "$exact" ]; then exec 2>"$job/errors"; else exec 2>&1; fi
exec "$@" 4<&-
"""
_RUN = """
lead() {{
    if command -v setsid >/dev/null; then setsid "$@"; else perl -e 'setpgrp; exec @ARGV' -- "$@"; fi
}}
run() {{
    lead sh -c {leader} sh "$job" "${{lifeline-}}" '{seconds}' {grace} '{exact}' env -i {variables} {argv}
    echo $? >"$job/code"
    group=$(cat "$job/pid") || return
    [ ! -e "$job/stop" ] || wait_for_group "$group"
    kill -KILL "-$group"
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
# The leader writes "pid" and then looks for "stop". This does the reverse, so one of the two always sees the other.
_STOP = """
mkdir -p -m 700 "$job" && : >"$job/stop"
group=$(cat "$job/pid") && [ -n "$group" ] || return 0
kill -TERM "-$group" && wait_for_group "$group" && kill -KILL "-$group"
return 0
"""


class RemoteProcess:
    def __init__(self, link: Link, command: Command, workdir: Path) -> None:
        self._link = link
        self._command = command
        self._workdir = workdir
        self._common = _COMMON.format(name=secrets.token_hex(16), tries=math.ceil(command.grace * 10))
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
            self._link.ask(self._common + _STOP)

    def _script(self) -> str:
        command = self._command
        is_timed = math.isfinite(command.seconds)
        return self._common + _RUN.format(
            leader=word(_LEADER),
            seconds=math.ceil(command.seconds) + _SECONDS_UNTIL_IT_ENDS_ITSELF if is_timed else "",
            grace=math.ceil(command.grace),
            exact="yes" if command.exact else "",
            variables=_variables(command),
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
