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
    loaded, problem = _load(skill.code, f"{skill.dir or skill.key}/impl.py") if skill.code else ((), None)
    return {tool.name: tool for tool in (*loaded, *map(as_tool, skill.functions))}, problem


def _load(code: str, path: str) -> tuple[tuple[AnyTool, ...], Diagnostic | None]:
    try:
        with _running:
            return _run(code, path), None
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        return (), Diagnostic("broken-code", path, line or 1, f"fix this {type(error).__name__}: {error}")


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
