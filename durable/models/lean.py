"""Importing only as much of an SDK as is used.

An SDK's package imports a class for every type in its API, which takes over a second, and we use none of those. So its
files are imported under a second name, where a package that merely gathers names imports each when it is asked for.
The host's own `import anthropic` is left as it is.
"""

import logging
import re
import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

PREFIX = "_lean_"
_GATHERING = re.compile(rf"{PREFIX}\w+\.(lib|lib\._tracing|types(\..+)?)")
# This function's module imports most of the types after all, and the SDK does not call it for a plain post.
_WHEN_CALLED = "finish_api_call_span"
_UNUSED = f"{PREFIX}anthropic._vendor.httpx_aiohttp"  # The SDK tries to import it, which is slow.
_IMPORT = re.compile(r"^from (\.[\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
_NAME = re.compile(r"(\w+)(?: as (\w+))?")


def import_lean(name: str) -> ModuleType:
    """The SDK's package. Raises `ImportError` if it is missing, or is installed without its source files."""
    found = find_spec(name)
    if found is None or found.origin is None or not Path(found.origin).is_file() or not found.origin.endswith(".py"):
        raise ImportError(f"{name} has no source files")
    if _GATHERER not in sys.meta_path:
        sys.meta_path.insert(0, _GATHERER)
    spec = ModuleSpec(PREFIX + name, _GATHERER, origin=found.origin)
    spec.submodule_search_locations = found.submodule_search_locations
    logging.getLogger(spec.name).parent = logging.getLogger(name)  # What a host sets for the SDK's logging holds.
    package = module_from_spec(spec)
    _GATHERER.exec_module(package)
    return sys.modules.setdefault(spec.name, package)


class _Gatherer(MetaPathFinder, Loader):
    """Loads a package without running its `__init__.py`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name == _UNUSED:
            raise ImportError("the SDK's adapter for aiohttp is not used")
        if not _GATHERING.fullmatch(name):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin and spec.submodule_search_locations:
            spec.loader = self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ and module.__spec__.origin
        source = module.__spec__.origin

        def gather(name: str) -> object:
            if name.startswith("__") or name not in _imports_in(source):
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            origin, its_name = _imports_in(source)[name]

            def load() -> Any:
                return getattr(import_module(origin, module.__name__), its_name)

            if name == _WHEN_CALLED:
                return lambda *args, **kwargs: load()(*args, **kwargs)
            setattr(module, name, load())
            return getattr(module, name)

        vars(module)["__getattr__"] = gather


@cache
def _imports_in(source: str) -> dict[str, tuple[str, str]]:
    """For each name that a file imports from its own package: the module that has it, and its name there."""
    imports = {}
    for origin, names in _IMPORT.findall(Path(source).read_text(encoding="utf-8")):
        for name, alias in _NAME.findall(names):
            imports[alias or name] = origin, name
    return imports


_GATHERER = _Gatherer()
