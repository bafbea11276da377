"""Permission rules applied to single files, so that what they say of `read` binds every other reader too."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path, PurePath

from durable import AnyTool, Call, Tool, get_logger
from harness.policies import conditions
from harness.policies.rules import Rule
from harness.workdir import FileTool, Judge, Unreachable, Verdict, globs, workspace_at
from resolvers import holds_secrets

logger = get_logger(__name__)

# A stand-in for a call of `read`, which never runs. When another tool reads a file, the rules are asked about this.
_READ: AnyTool = Tool(
    "read",
    "",
    {"properties": {"path": {}, "offset": {}, "limit": {}, "column": {}}},
    dict,
    idempotent=True,
    parallel=True,
    read_only=True,
    paths=("path",),
)
_LEAST_READ = Call("", _READ, {"path": "", "offset": 1, "limit": 1, "column": 1})
_ANY_FILE = "untitled"


class FileJudge:
    """One mode's rules, for one reader. `default` is the rule for what no other matches."""

    def __init__(self, rules: Sequence[Rule], default: Rule, workdir: Path, call: Call | None) -> None:
        self._rules = rules
        self._default = default
        self._workdir = workdir
        self._call = call if call and isinstance(call.values.get("path"), str) else None

    @property
    def limits_reading(self) -> bool:
        return bool(self._against_reading) or self._allow_list is not None

    @property
    def tells_files_apart(self) -> bool:
        return self.limits_reading or bool(self._against_reader)

    def on_reading(self, file: str) -> list[Verdict]:
        found = _verdicts(self._against_reading, file)
        if self._against_reader:
            found += [verdict for verdict in _verdicts(self._against_reader, file) if verdict.is_specific]
        if self._allow_list is not None and not any(test.allows(file) for test in self._allow_list):
            found.append(self._by_default(f"reading {conditions.shown_path(file, self._workdir)!r}"))
        return found

    def on_call(self, file: str) -> list[Verdict]:
        if self._call is None:
            return []
        found = _verdicts([test for test in self._of_call if test.rule.effect != "allow"], file)
        if not found and self._default.effect != "allow" and not any(test.allows(file) for test in self._of_call):
            found.append(self._by_default(self._call.name))
        return found + _verdicts(self._against_other_writers(self._call, file), file)

    def allows_secret(self, file: str) -> bool:
        return any(test.names_secret(file) for test in (*self._of_read, *self._of_call))

    @cached_property
    def _of_read(self) -> list["_Test"]:
        if self._call is None:
            return self._tests(_LEAST_READ)
        if self._call.name == "read":
            return self._of_call
        return self._tests(_with_path(_LEAST_READ, self._call.values["path"]))

    @cached_property
    def _of_call(self) -> list["_Test"]:
        return self._tests(self._call) if self._call else []

    @cached_property
    def _against_reading(self) -> list["_Test"]:
        """A rule against all use of `read` is about that tool, and says nothing of any file."""
        return [test for test in self._of_read if test.rule.effect != "allow" and test.depends_on_file]

    @cached_property
    def _against_reader(self) -> list["_Test"]:
        """Rules such as `deny("grep", path=...)`, which do not name `read`."""
        own = [test for test in self._of_call if not test.rule.names("read")]
        return [test for test in own if test.rule.effect != "allow" and test.depends_on_file]

    @cached_property
    def _allow_list(self) -> list["_Test"] | None:
        """The rules of which one must match a file, if `read` is allowed for some files and not for all."""
        allows = [test for test in self._of_read if test.rule.effect == "allow"]
        if self._default.effect == "allow" or not allows or not all(test.depends_on_file for test in allows):
            return None
        # The reader's own rule counts too if it picks out part of the workdir, as `allow("grep", path="logs")` does.
        own = [test for test in self._of_call if test.rule.effect == "allow" and "path" in test.rule.arguments]
        return allows + [test for test in own if not test.allows(str(self._workdir))]

    def _against_other_writers(self, call: Call, file: str) -> list["_Test"]:
        """Rules on paths for `write` also bind `edit`. Those for `edit` also bind a `write` over an existing file."""
        if not isinstance(call.tool, FileTool) or call.tool.use not in ("write", "edit"):
            return []
        writers = ("write", "edit") if workspace_at(self._workdir).exists(Path(file)) else ("write",)
        on_paths = [rule for rule in self._rules if rule.arguments.keys() == {"path"} and rule.when is None]
        against = [rule for rule in on_paths if rule.effect != "allow" and not rule.names(call.name)]
        return [_Test(rule, call, self._workdir) for rule in against if any(map(rule.names, writers))]

    def _tests(self, call: Call) -> list["_Test"]:
        """The rules that match the call in all but its path."""
        named = [rule for rule in self._rules if rule.names(call.name)]
        return [_Test(rule, call, self._workdir) for rule in named if self._other_arguments_hold(rule, call)]

    def _other_arguments_hold(self, rule: Rule, call: Call) -> bool:
        try:
            return rule.all_hold(rule.arguments.keys() - {"path"}, call, self._workdir)
        except Exception:
            return rule.effect != "allow"

    def _by_default(self, what: str) -> Verdict:
        reason = self._default.question(what) if self._default.effect == "ask" else ""
        return Verdict(self._default.effect, reason, id(self._default), is_specific=False)


class InEveryMode:
    """The judge for a build, or for anything else that is not bound to the mode of one run."""

    def __init__(self, judges: Sequence[Judge]) -> None:
        self._judges = judges

    def on_reading(self, file: str) -> list[Verdict]:
        return [verdict for judge in self._judges for verdict in judge.on_reading(file)]

    def on_call(self, file: str) -> list[Verdict]:
        return []

    def allows_secret(self, file: str) -> bool:
        return False


class _Test:
    """Whether one rule would match a call, with each of many files as its `path`."""

    def __init__(self, rule: Rule, call: Call, workdir: Path) -> None:
        self.rule = rule
        self._has_paths = "path" in rule.arguments
        self.depends_on_file = self._has_paths or rule.when is not None
        self._has_failed = False
        self._call = call
        self._workdir = workdir
        self._is_written_absolute = os.path.isabs(call.values["path"])

    @cached_property
    def _covers(self) -> Callable[[str], bool]:
        """Not before it is needed, as this looks at the files, which may be far away."""
        if not self._has_paths:
            return lambda file: True
        return conditions.path_test(self._paths(), self._workdir, surely=self.rule.effect == "allow")

    def allows(self, file: str) -> bool:
        if self.rule.effect != "allow":
            return False
        try:
            return self._covers(file) and self._when(file, absolute=self._is_written_absolute)
        except Unreachable:
            raise
        except Exception:
            self._log_failure()
            return False

    def verdict(self, file: str) -> Verdict | None:
        """The verdict of an `ask` or a `deny` on a file. Writing the path as an absolute one does not get past it."""
        is_absolute = self._is_written_absolute
        try:
            if not self._covers(file):
                return None
            if self._when(file, absolute=is_absolute):
                return self._verdict(is_specific=self._singles_out(absolute=is_absolute))
            if is_absolute and self._singles_out(absolute=False) and self._when(file, absolute=False):
                return self._verdict(is_specific=True)
        except Unreachable:
            raise
        except Exception as error:
            self._log_failure()
            reason = f"The permissions could not judge it ({type(error).__name__})."
            return Verdict("deny", reason, error, self._singles_out(absolute=is_absolute))
        return None

    def names_secret(self, file: str) -> bool:
        """Whether this allows the file by a glob that means secrets, as `*.pem` does and `certs/*` does not."""
        if not self._has_paths or not self.allows(file):
            return False
        written = [os.fspath(path) for path in self._paths() if isinstance(path, str | os.PathLike)]
        return any(_means_secrets(glob) and globs.sure_cover(glob, self._workdir)(file) for glob in written)

    def _paths(self) -> list[object]:
        return conditions.listed(self.rule.arguments["path"])

    def _when(self, file: str, *, absolute: bool) -> bool:
        if self.rule.when is None:
            return True
        path = file if absolute else conditions.shown_path(file, self._workdir)
        return conditions.is_true(self.rule.when(_with_path(self._call, path)))

    def _singles_out(self, *, absolute: bool) -> bool:
        """Whether the rule picks out certain files. A `when=` that also holds for a made-up file name does not."""
        if self._has_paths:
            return True
        try:
            return not self._when(str(self._workdir / _ANY_FILE), absolute=absolute)
        except Exception:
            return False

    def _log_failure(self) -> None:
        if not self._has_failed:
            logger.warning("the permission rule %s failed on a file", self.rule, exc_info=True)
        self._has_failed = True

    def _verdict(self, *, is_specific: bool) -> Verdict:
        reason = self.rule.question(self._call.name) if self.rule.effect == "ask" else self.rule.reason
        return Verdict(self.rule.effect, reason, id(self.rule), is_specific)


def _verdicts(tests: Sequence[_Test], file: str) -> list[Verdict]:
    found = []
    for test in tests:
        if verdict := test.verdict(file):
            found.append(verdict)
    return found


def _with_path(call: Call, path: str) -> Call:
    return Call(call.call_id, call.tool, {**call.arguments, "path": path})


def _means_secrets(glob: str) -> bool:
    for names in globs.parse(glob):
        spelt = str(PurePath(*names))
        if holds_secrets(spelt) or holds_secrets(spelt.removesuffix("*")):  # As in `.env*`.
            return True
    return False
