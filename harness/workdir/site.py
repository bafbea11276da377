"""Which workspace a session has. Its tools carry the choice, and its log remembers that it was remote."""

import inspect
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, TypeAlias

from durable import AnyTool, Custom, Json, Log, RunContext, UsageError
from harness.agent import Agent
from harness.options import SessionRef
from harness.workdir.backend import Backend
from harness.workdir.workspace import Workspace

if TYPE_CHECKING:
    from harness.workdir.remote.workspace import RemoteWorkspace

Backends: TypeAlias = Backend | Callable[[SessionRef], Backend]
_ATTRIBUTE = "workspace_site"
_CHECKPOINTS = "workspace_checkpoints"
_RECORD = "harness.workspace"


class UnlessRemote(str):
    """As `sources_in=`, a folder that holds only for a session whose workspace is the host's disk."""


class Site:
    """What `workspace(backend=)` was given."""

    def __init__(self, backends: Backends) -> None:
        self._backends = backends
        self.is_fixed = hasattr(backends, "run") and not isinstance(backends, type)
        """Whether it is one backend, and not a function that gives each session its own."""
        self._owner: Mapping[str, Json] = {}
        self._claiming = threading.Lock()
        if self.is_fixed:
            _check(backends)
        elif not callable(backends) or inspect.iscoroutinefunction(backends):
            raise UsageError(
                f"backend= takes a Remote, an object with root and run(script), or a plain function of the session "
                f"that returns one, not {backends!r:.60}"
            )

    def mark(self, tool: AnyTool) -> AnyTool:
        return _marked(tool, _ATTRIBUTE, self)

    def connect(self, session: SessionRef, root: str | None = None) -> "RemoteWorkspace":
        """This blocks. Nothing is kept from one call to the next, so no session can be given another's backend.

        `root` is a folder to work in on that machine, in place of the backend's own.
        """
        from harness.workdir.remote.workspace import RemoteWorkspace

        if self.is_fixed:
            self._claim(session)
            return RemoteWorkspace(_check(self._backends), root)
        assert callable(self._backends)
        return RemoteWorkspace(_check(self._backends(session)), root)

    def _claim(self, session: SessionRef) -> None:
        with self._claiming:
            self._owner = self._owner or session.meta
        if session.meta and session.meta != self._owner:
            raise UsageError(
                f"session {session.id!r} would share its files with a session that has other meta: "
                "give each owner a backend, with workspace(backend=lambda session: ...)"
            )


def with_checkpoints(tool: AnyTool) -> AnyTool:
    """A tool whose agent records the workdir's files as it goes."""
    return _marked(tool, _CHECKPOINTS, True)


def wants_checkpoints(tools: Iterable[AnyTool]) -> bool:
    return bool(_marks_among(tools, _CHECKPOINTS))


def site_among(tools: Iterable[AnyTool]) -> Site | None:
    sites = {site for site in _marks_among(tools, _ATTRIBUTE) if isinstance(site, Site)}
    if len(sites) > 1:
        raise UsageError("an agent has one workspace, and these tools have several backends: call workspace() once")
    return next(iter(sites), None)


def site_of(run: RunContext) -> Site | None:
    """That of the root's tools, even of those that its role may not use. None for the host's own disk."""
    site = site_among(_tools_of(run.root))
    if site is None and run.caller and site_among(_tools_of(run)):
        raise UsageError("a sub-agent works where its root does: give the backend to the root's workspace()")
    return site


def session_of(run: RunContext) -> SessionRef:
    root = run.root
    return SessionRef(root.session_id, root.meta, root.workdir)


def remember(run: RunContext, workspace: Workspace | None) -> None:
    """Record a root's remote workspace, or with None, that it is on the host's disk."""
    record = {"session": run.session_id, "root": str(workspace.named_workdir)} if workspace else {}
    if record != (_record_in(run.log) or {}) or (record and not run.log.state(_RECORD)):
        run.add(Custom(_RECORD, record))


def recorded_session(log: Log) -> str | None:
    """The id for which the session's backend was last chosen. None if it last ran on the host's disk, or never."""
    session: str | None = (_record_in(log) or {}).get("session")
    return session


def remote_root(log: Log) -> str | None:
    """The folder on another machine in which the session last ran. None if it last ran on the host's disk, or never."""
    root: str | None = (_record_in(log) or {}).get("root")
    return root


def _record_in(log: Log) -> Json:
    if log.started is not None:
        return log.state(_RECORD)
    records = [entry.data for entry in log.everywhere(Custom, _RECORD)]  # It may have been rewound.
    return records[-1] if records else None


def _tools_of(run: RunContext) -> list[AnyTool]:
    listed = run.agent.options.tools if isinstance(run.agent, Agent) else ()
    return [*run.agent.tools.values(), *listed]


def _marked(tool: AnyTool, attribute: str, mark: object) -> AnyTool:
    """The mark is on the function, so that it outlasts `dataclasses.replace` and `functools.wraps`."""
    function = update_wrapper(partial(tool.function), tool.function)
    setattr(function, attribute, mark)
    return replace(tool, function=function)


def _marks_among(tools: Iterable[AnyTool], attribute: str) -> list[object]:
    """Of two tools with one name, the later counts."""
    marks = []
    for tool in {tool.name: tool for tool in tools}.values():
        inner = getattr(tool.function, "function", None)  # A function that wraps a whole tool has the tool's fields.
        if mark := getattr(tool.function, attribute, None) or getattr(inner, attribute, None):
            marks.append(mark)
    return marks


def _check(backend: object) -> Backend:
    run = getattr(backend, "run", None)
    if not callable(run) or inspect.iscoroutinefunction(run) or inspect.isasyncgenfunction(run):
        raise UsageError(
            f"a backend needs a method run(script) that is not async, and {type(backend).__name__} has none"
        )
    return backend  # type: ignore[return-value]
