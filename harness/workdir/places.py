"""One run's gate: where its tools may read and write, and when a person is asked first."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

from durable import Call, RunContext, ToolError, UsageError, in_thread
from harness.agent import Agent
from harness.manifest import Artifacts
from harness.workdir import guarded, questions, site
from harness.workdir.change import FileChange
from harness.workdir.containment import is_within, locate, store_files
from harness.workdir.disk import Disk
from harness.workdir.loading import SourceScreen, may_load
from harness.workdir.reach import Reach
from harness.workdir.remote_sources import RemoteSources
from harness.workdir.screen import SECRETS, Judge, PathPolicy, Screen, Verdict, policies_among, specific
from harness.workdir.search import Search
from harness.workdir.skill_folders import LocalFolders, RemoteFolders
from harness.workdir.tool import FileTool, Use
from harness.workdir.workspace import OpenFile, Workspace
from resolvers import AgentDef, Catalog, Skill, bundle, far_path

if TYPE_CHECKING:
    from harness.workdir.remote.workspace import RemoteWorkspace

T = TypeVar("T")
_WORKDIR_ONLY = Reach(outside="deny")
_NO_ARTIFACTS = Artifacts(Catalog(()), Catalog(()), (), (), ())


@dataclass(frozen=True)
class _Judged:
    """A use of a path that nothing forbids, though a person may have to be asked, for these `reasons`."""

    real: Path
    reasons: list[str]
    rules: list[object]
    """Those that ask about the call itself."""
    is_private: bool


class Places:
    """Its methods block, and raise `ToolError` to refuse. Every path that it gives is real."""

    def __init__(self, run: RunContext, remote: site.Site | None = None) -> None:
        self._run = run
        self._site = remote
        self._snapshot = run.agent.snapshot if isinstance(run.agent, Agent) else _NO_ARTIFACTS
        self._artifacts = replace(_NO_ARTIFACTS, roots=self._snapshot.far_roots) if remote else self._snapshot
        self._connected: Workspace | None = None
        self._connecting = threading.Lock()
        self._calls_met: set[str] = set()
        self._protected: set[Path] = set()
        self._policies: list[PathPolicy] = []
        self._judging: dict[str, list[PathPolicy]] = {}
        self._loaded: dict[str, Path] = {}

    @classmethod
    def of(cls, run: RunContext) -> "Places":
        if cls not in run.locals:
            run.locals.setdefault(cls, cls(run, site.site_of(run)))  # Another thread may have been first.
        places: Places = run.locals[cls]
        return places

    # Where things are

    @property
    def is_remote(self) -> bool:
        return self._site is not None

    @property
    def workspace(self) -> Workspace:
        """Where the run's files are and its commands run. What is done through it directly passes no rule."""
        with self._connecting:
            if self._connected is None:
                self._connected = self._connect()
            return self._connected

    def _connect(self) -> Workspace:
        if self._site is None:
            return Disk(self._run.workdir)
        if self._run.caller:
            return Places.of(self._run.root).workspace
        return self._site.connect(site.session_of(self._run))

    @property
    def workdir(self) -> Path:
        return self.workspace.workdir

    @cached_property
    def on_host(self) -> "Places":
        """The gate to the host's own disk, under the same rules. It is this one, unless the workspace is remote."""
        if not self.is_remote:
            return self
        host = Places(self._run)
        host._policies, host._judging, host._protected = self._policies, self._judging, self._protected
        return host

    @cached_property
    def store(self) -> list[Path]:
        """The session store's files."""
        return [] if self.is_remote else store_files(self._run.agent.store)

    @cached_property
    def skills(self) -> set[Path]:
        """The skills' folders: those on the workspace's machine, and in a remote one, where the rest are copied to."""
        return self._skill_folders.readable()

    @cached_property
    def copied_skills(self) -> list[Path]:
        """Where the skills that have no folder on the host's disk are copied to."""
        return self._skill_folders.copies()

    def skill_folder(self, skill: Skill) -> Path:
        """A folder from which commands can run a skill's scripts. A remote workspace gets a copy, once."""
        return self._skill_folders.of_skill(skill)

    def plugin_folder(self, item: Skill | AgentDef) -> Path:
        """Like `skill_folder`, for the whole plugin that a skill or an agent comes from."""
        return self._skill_folders.of_plugin(item)

    @cached_property
    def _skill_folders(self) -> LocalFolders | RemoteFolders:
        if self.is_remote:
            return RemoteFolders(self._snapshot, self.workspace, self.on_host.screen)
        return LocalFolders(self._snapshot, self.workspace)

    def with_its_files(self, skill: Skill) -> Skill:
        """A skill of the remote workspace reads its files over this run's link, and not over its build's."""
        return bundle.through(skill, lambda: self._remote_workspace().survey().live_tree())

    def _remote_workspace(self) -> "RemoteWorkspace":
        return cast("RemoteWorkspace", self.workspace)

    def obeyed(self) -> Iterator[Path]:
        """What git, an agent or the next build will obey, whether or not it exists yet."""
        yield from guarded.obeyed_places(self.workspace, self._artifacts)
        if not self.is_remote:
            yield from self._protected

    async def off_loop(self, judge: Callable[[], T]) -> T:
        """Call a function that looks at paths. It gets a thread if the files are far away, and so slow to look at."""
        return await in_thread(judge) if self.is_remote else judge()

    # What middleware adds

    def protect(self, path: str | Path) -> None:
        """For the rest of this run, ask a person before this file of the host's is changed."""
        self._protected.add(Path(os.path.realpath(path)))

    def obey(self, policy: PathPolicy) -> None:
        """For the rest of this run, bind every reader by a policy, even if other middleware has hidden it.

        Raises `UsageError` if a file that it keeps from being read has been loaded already.
        """
        if policy in self._policies:
            return
        if policy.judge_files(self.on_host.workdir, None, None) is not None:
            self._check_what_is_loaded(policy)
        self._policies.append(policy)

    @contextmanager
    def judging(self, policy: PathPolicy, call: Call) -> Iterator[None]:
        """While a call runs, have the policy judge it again on the very file that is opened."""
        self.obey(policy)
        self.meet(call)
        policies = self._judging.setdefault(call.call_id, [])
        policies.append(policy)
        try:
            yield
        finally:
            policies.remove(policy)
            if not policies:
                del self._judging[call.call_id]

    def ask(self, call: Call, reasons: Sequence[str]) -> None:
        """Like `run.ask`, with all that the gate would ask of this call later, so that a person is asked once."""
        self.meet(call)
        reasons = list(reasons)
        if isinstance(call.tool, FileTool):
            path = call.tool.file or call.values["path"]
            reasons += self._judge(call, path, call.tool.use).reasons
        for name in call.tool.paths:
            path = call.values.get(name)
            if isinstance(path, str | Path) and "\0" not in str(path):
                reasons += self._detour(path, self.workspace.real(path))
        questions.ask(self._run, call, reasons)

    # Reading and writing

    def open(self, call: Call, path: str) -> OpenFile:
        """A file in the workdir, in a skill's folder, or elsewhere within the tool's reach."""
        return self.workspace.open(self._admit(call, path, "read").real)

    def open_bundled(self, call: Call, path: str) -> OpenFile:
        """Like `open`, for a skill's file, which need not be on an allow-list. A plain path is the host's."""
        there = far_path(path)
        if self.is_remote and not there:
            return self.on_host.open_bundled(call, path)
        return self.workspace.open(self._admit(call, there or path, "bundle").real)

    @contextmanager
    def search(self, call: Call, path: str, *, reads: bool) -> Iterator[Search]:
        """A walk from this folder or file. One that `reads` nothing shows only names."""
        judged = self._admit(call, path, "read" if reads else "list")
        with self._searching(call, judged.real, judged.rules) as search:
            yield search

    def search_unasked(self, call: Call) -> AbstractContextManager[Search]:
        """A walk of the workdir that the call did not ask for, so it asks nobody and nothing in it is approved."""
        return self._searching(call, self.workdir, approved=())

    @contextmanager
    def _searching(self, call: Call, top: Path, approved: Sequence[object]) -> Iterator[Search]:
        with self.workspace.opener() as open_file:
            yield Search(
                top,
                self.workspace.listing(top),
                workspace=self.workspace,
                screen=self.screen(call),
                judges=self._judges_of(call),
                approved=approved,
                open_file=open_file,
            )

    @contextmanager
    def change(self, call: Call, path: str, *, reads: bool) -> Iterator[FileChange]:
        """A file in the workdir. A change that `reads` it may tell the model of what it holds."""
        judged = self._admit(call, path, "edit" if reads else "write")
        with self.workspace.locked(judged.real):
            yield FileChange(
                self.workspace, judged.real, is_private=judged.is_private, is_free=partial(self._is_free, call)
            )

    def load(self, path: str) -> bytes | None:
        """A file that the host has named, to show unasked. Empty if it is missing, and None if it may not be shown."""
        self.workspace.expect([Path(path)])
        real = self._locate(path)
        if not self._may_load(path, real, self._all_policies()):
            return None
        if not self.workspace.exists(real):
            return b""
        self._loaded[path] = real
        with self.workspace.open(real) as opened:
            return opened.read()

    def screen(self, call: Call | None = None) -> Screen:
        """What stands against reading each file, for a reader such as a sandbox that opens files by itself."""
        judges = [policy.judge_files(self.workdir, self._run, call) for policy in self._all_policies()]
        return Screen(self.workspace, judges, self.store)

    # Judging

    def meet(self, call: Call) -> None:
        """Each call is judged on a fresh look at a remote workspace, and all that it needs comes in one round trip."""
        if not self.is_remote or call.call_id in self._calls_met:
            return
        self._calls_met.add(call.call_id)
        named = [call.values.get(name) for name in call.tool.paths]
        if isinstance(call.tool, FileTool):
            named.append(call.tool.file)
        paths = [Path(path) for path in named if isinstance(path, str | Path) and "\0" not in str(path)]
        self.workspace.expect([*paths, *guarded.looked_at(self.workdir, paths)])

    def _admit(self, call: Call, path: str, use: Use) -> _Judged:
        self.meet(call)
        judged = self._judge(call, path, use)
        if judged.reasons:
            questions.ask(self._run, call, judged.reasons)
        return judged

    def _judge(self, call: Call, path: str, use: Use) -> _Judged:
        writes = use in ("write", "edit")
        reach = _reach_of(call, use)
        real = self._locate(path, reach)
        if writes and not real.is_relative_to(self.workdir):
            raise ToolError(f"{path} is in a skill's folder outside the workdir, which is read-only.")
        of_call = [verdict for judge in self._judges_of(call) for verdict in judge.on_call(str(real))]
        rules = [verdict.rule for verdict in of_call]
        of_reading = [item for item in self._against_reading(call, path, real, use) if item.rule not in rules]

        reasons = self._reasons_in(call, path, of_call)
        if use != "write":
            reasons += self._reasons_in(call, path, of_reading)
        elif _takes_a_path(call) and self.workspace.exists(real):  # Git is unlikely to have a copy.
            reasons += [f"{item.reason}, which this would replace" for item in of_reading if item.rule == SECRETS]
        if writes and self._is_obeyed(path, real):
            reasons.append(f"{real.relative_to(self.workdir)} {questions.OBEYED}")
        if not self._is_open(real, reach):
            reasons.append(f"{str(real)!r} is outside the workdir")
        if reasons:
            reasons += self._detour(path, real)
        if reasons and use == "write" and any(verdict.rule != SECRETS for verdict in of_reading):
            reasons.append(questions.NOT_READABLE)
        return _Judged(real, reasons, rules, is_private=use == "write" and bool(of_reading))

    def _is_free(self, call: Call, path: str) -> bool:
        """Whether the call could have written this other file with no more being asked."""
        try:
            reasons = self._judge(call, path, "write").reasons
        except ToolError:
            return False
        return not reasons or questions.settling(self._run, call, reasons) is not None

    def _against_reading(self, call: Call, path: str, real: Path, use: Use) -> list[Verdict]:
        # Each file in a folder is judged when a search comes to it.
        if use == "list" or self.workspace.is_folder(real):
            return []
        objections = self.screen(call).on_any_path(path, real)
        return specific(objections) if use == "bundle" else objections

    def _reasons_in(self, call: Call, path: str, verdicts: Sequence[Verdict]) -> list[str]:
        for verdict in verdicts:
            if verdict.effect == "deny":
                raise ToolError(f"This call of {call.name} is not permitted on {path}. {verdict.reason}".strip())
        return [verdict.reason for verdict in verdicts]

    def _detour(self, path: str | Path, real: Path) -> list[str]:
        """Where a link leads the path, which the person who approves it must know."""
        if str(real) == os.path.abspath(self.workdir / path):
            return []
        return [f"a link leads it to {os.path.relpath(real, self.workdir)!r}"]

    def _is_obeyed(self, path: str, real: Path) -> bool:
        named = self.workspace.named_workdir
        if guarded.has_guarded_name(named / path, named):
            return True
        if guarded.has_guarded_name(real, self.workdir) or guarded.shapes_a_repository(self.workspace, real):
            return True
        # Of a source that holds the whole workdir only the Markdown counts, or every write would ask.
        if real.suffix.casefold() == ".md" and is_within(real, self._artifacts.roots):
            return True
        return is_within(real, self.skills) or is_within(real, self.obeyed())

    def _locate(self, path: str, reach: Reach = _WORKDIR_ONLY) -> Path:
        def may_be_used(real: Path) -> bool:
            return reach.outside == "ask" or self._is_open(real, reach)

        return locate(self.workspace, path, store=self.store, is_open=may_be_used)

    def _is_open(self, real: Path, reach: Reach) -> bool:
        """Whether nobody need be asked about where this place is."""
        if real.is_relative_to(self.workdir) or not self.skills.isdisjoint((real, *real.parents)):
            return True
        return reach.includes(self.workspace, real, has_owner=bool(self._run.root.meta))

    @cached_property
    def _listed_policies(self) -> list[PathPolicy]:
        return policies_among(self._run.agent.middleware)

    def _all_policies(self) -> list[PathPolicy]:
        return _unique([*self._listed_policies, *self._policies])

    def _judges_of(self, call: Call) -> list[Judge]:
        """A policy that other middleware wraps judges only the calls that the wrapper has passed on to it."""
        if not _takes_a_path(call):
            return []
        policies = _unique([*self._listed_policies, *self._judging.get(call.call_id, ())])
        judges = [policy.judge_files(self.workdir, self._run, call) for policy in policies]
        return [judge for judge in judges if judge is not None]

    def _may_load(self, path: str, real: Path, policies: Iterable[PathPolicy]) -> bool:
        """By the rules of every mode, as what is loaded stays in the conversation."""
        screen = Screen(
            self.workspace, [policy.judge_files(self.workdir, None, None) for policy in policies], self.store
        )
        return may_load(screen.on_any_path(path, real), is_indirect=bool(self._detour(path, real)))

    def _check_what_is_loaded(self, policy: PathPolicy) -> None:
        remote = RemoteSources(self._run.workdir, self._remote_workspace)
        loaded = list(SourceScreen(self.on_host.workdir, [policy], remote).ruled_out(self._snapshot))
        loaded += [str(real) for path, real in self._loaded.items() if not self._may_load(path, real, [policy])]
        if loaded:
            raise UsageError(
                f"a permission rule keeps {loaded[0]} from being read, but it was loaded before that rule was known: "
                "have middleware that wraps Permissions forward judge_files, and use today's sources, not recorded ones"
            )


def _reach_of(call: Call, use: Use) -> Reach:
    if use in ("read", "list") and isinstance(call.tool, FileTool):
        return call.tool.reach
    return _WORKDIR_ONLY


def _takes_a_path(call: Call) -> bool:
    """Whether this is a file tool, and the model picks its file."""
    return isinstance(call.tool, FileTool) and not call.tool.file


def _unique(policies: Iterable[PathPolicy]) -> list[PathPolicy]:
    return list({id(policy): policy for policy in policies}.values())
