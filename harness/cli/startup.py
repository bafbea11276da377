"""What a person is told before a run: briefly, what of their files is not in effect, and what has changed."""

from collections import Counter
from collections.abc import Iterable

from harness import Agent, lint
from harness.cli.output import line, note, short_path
from resolvers import Diagnostic

_NEEDS_TRUST = ("untrusted", "trust-lapsed")
_WORTH_SPELLING_OUT = ("unmapped-model", "server-unavailable")  # `harness check` starts no server, and runs no model.
_MOST_SPELT_OUT = 3


def tell_of_sources(agent: Agent) -> None:
    tell_of_faults(agent)
    tell_of_changes(agent)


def tell_of_faults(agent: Agent) -> None:
    diagnostics = agent.snapshot.diagnostics
    if any(item.stops_runs for item in diagnostics):
        return  # The run's error says what to mend, and all else would only follow from that.
    tell_of_errors(diagnostics)
    warnings = [item for item in diagnostics if item.severity == "warning" and not item.spec]
    warnings += lint.against_host(agent.snapshot, agent.options)
    untrusted = [item for item in warnings if item.code.startswith(_NEEDS_TRUST)]
    if untrusted:
        files = dict.fromkeys(_name_of(item.source, agent) for item in untrusted)
        state = "no longer" if any(item.code == "trust-lapsed" for item in untrusted) else "not"
        note(f"warning: {state} trusted, so nothing runs from {line(', '.join(files), 200)}: see `harness trust`")
    spelt_out = [item for item in warnings if item.code in _WORTH_SPELLING_OUT][:_MOST_SPELT_OUT]
    for item in spelt_out:
        note(f"warning: {line(item.fix, 300)}")
    if codes := Counter(item.code for item in warnings if item not in untrusted and item not in spelt_out):
        counts = ", ".join(f"{count} {code}" for code, count in codes.items())
        note(f"warning: not all in your files takes effect ({line(counts, 200)}): `harness check` says why")


def tell_of_errors(diagnostics: Iterable[Diagnostic]) -> None:
    if errors := sum(item.severity == "error" for item in diagnostics):
        note(f"warning: {errors} of your files could not be loaded: `harness check` says why")


def tell_of_changes(agent: Agent) -> None:
    if any(item.stops_runs for item in agent.snapshot.diagnostics):
        return
    if changes := agent.changes().wait():
        note(f"since the last run: {line(', '.join(map(str, changes)), 300)}")


def _name_of(source: str, agent: Agent) -> str:
    """A plugin from git is in a cache, whose long paths tell a person nothing."""
    for plugin in agent.snapshot.plugins.values():
        if plugin.url and source.startswith(f"{plugin.dir}/"):
            return f"the plugin {plugin.name}"
    return short_path(source)
