"""A skill's functions: those given in code, and the tools in its `impl.py`."""

import hashlib
import sys
import threading
import traceback
from functools import lru_cache
from types import ModuleType

from durable import AnyTool, Tool, as_tool
from resolvers import Diagnostic, Skill

_running = threading.RLock()


def of(skill: Skill) -> tuple[dict[str, AnyTool], Diagnostic | None]:
    """The functions by name, and the reason if its `impl.py` failed."""
    tools: list[AnyTool] = []
    problem = None
    if skill.code:
        path = f"{skill.dir or skill.key}/impl.py"
        try:
            with _running:
                tools += _run(skill.code, path)
        except (Exception, SystemExit) as error:
            problem = Diagnostic(
                "broken-code", path, _line_of(error, path), f"fix this {type(error).__name__}: {error}"
            )
    tools += map(as_tool, skill.functions)
    return {tool.name: tool for tool in tools}, problem


def _line_of(error: BaseException, path: str) -> int:
    """The line of the file at which it failed."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    if frames:
        return frames[-1].lineno or 1
    if isinstance(error, SyntaxError):
        return error.lineno or 1
    return 1


@lru_cache(maxsize=1024)
def _run(code: str, path: str) -> tuple[AnyTool, ...]:
    """Each version of the file is a module of its own, run once."""
    module = ModuleType("skill_" + hashlib.sha256(f"{path}\n{code}".encode()).hexdigest()[:16])
    module.__file__ = path
    sys.modules[module.__name__] = module  # Dataclasses and pydantic look a class's module up while they build it.
    try:
        exec(compile(code, path, "exec", dont_inherit=True), vars(module))
    finally:
        del sys.modules[module.__name__]
    return tuple(value for value in vars(module).values() if isinstance(value, Tool))
