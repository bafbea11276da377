"""Compile skills, agent definitions and instructions into durable agents, and resume them by id."""

import logging
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.exports import *  # noqa: F403
else:  # A type checker that saw `__getattr__` would accept any misspelt name.

    def __getattr__(name: str) -> object:
        """The names in `harness.exports` load at first use, which keeps `harness --help` instant."""
        exports = import_module("harness.exports")
        if name != "__all__" and name not in exports.__all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(exports, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__getattr__("__all__")})


def _refuse_shadows() -> None:
    beside_us = Path(__file__).parent.parent
    for name in ("prompt", "durable", "resolvers"):
        spec = find_spec(name)
        if spec and spec.has_location and spec.origin:
            found = Path(spec.origin)
            if found.parent.resolve() != (beside_us / name).resolve():
                raise ImportError(f"{found} hides pigo-harness's own `{name}` package: rename yours", name=name)


_refuse_shadows()
logging.getLogger(__name__).addHandler(logging.NullHandler())
