"""Ending all the processes of a command. It is a script, as it must also work remotely and once the host has died."""

import math

MARK = "PIGO_COMMAND"
"""A variable whose value is unique to one command. A daemon is known by it, having left both parent and session."""

# The tree is the session that $group leads, whatever has $mark in its environment, and all that descends from those.
# $tree holds it as a pattern, "none|12|13", so that a process stays in it after its parent has gone. A line of stat
# reads "pid (name) state parent group session ...". With no /proc that numbers as we do, only the group is found.
_FUNCTIONS = r"""
add_to_tree() { for file; do file=${file#/proc/}; tree="$tree|${file%/*}"; done; }
find_tree() {
    [ -n "$has_proc" ] || { kill -0 "-$group"; return; }
    [ -z "$mark" ] || add_to_tree $(grep -l "$mark" /proc/[0-9]*/environ)
    for generation in 1 2 3 4 5 6 7 8; do
        known=$tree tree=none
        add_to_tree $(grep -lE "^($known) .*\) [^Z] [^)]*$|\) [^Z] (($known)|[0-9]+ [0-9]+ $group) [^)]*$" \
            /proc/[0-9]*/stat)
        [ "$tree" != "$known" ] || break
    done
    [ "$tree" != none ]
}
signal_tree() {
    kill "-$1" "-$group"
    for pid in $(IFS='|'; echo ${tree#none}); do
        grep -qE "\) . [0-9]+ $group [^)]*$" "/proc/$pid/stat" || kill "-$1" "$pid"
    done
}
within_grace() {
    left=$tenths
    until "$@"; do
        [ "$left" -gt 0 ] || return 1
        sleep 0.1 || { sleep 1; left=$((left - 9)); }
        left=$((left - 1))
    done
}
is_gone() { ! find_tree; }
end_tree() (
    group=$1 mark=$2 tree=none
    LC_ALL=C; export LC_ALL
    [ -n "$group" ] || exit 0
    has_proc=$(sh -c 'read -r own _ </proc/self/stat && [ "$own" = $$ ] && echo yes')
    if find_tree; then
        signal_tree TERM
        within_grace is_gone || for round in 1 2 3; do signal_tree KILL; find_tree || break; done
    fi
    kill -KILL "-$group"
    exit 0
) >/dev/null 2>&1
"""


def functions(grace: float) -> str:
    """Defines `end_tree LEADER [MARK]`, which sends TERM, and KILL after `grace` seconds. Only a mark finds daemons."""
    return f"tenths={math.ceil(grace * 10)}{_FUNCTIONS}"
