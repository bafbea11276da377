"""What artifacts are, where they come from, and how their sources layer."""

from importlib import import_module
from typing import TYPE_CHECKING

from resolvers import bundle, code
from resolvers.afar import FarProject
from resolvers.artifacts import WRITING_TOOLS, AgentDef, Artifact, Skill
from resolvers.diagnostics import BadFile, Diagnostic, SourceError, UnknownName
from resolvers.formats.markdown import Mention, mentions, prose
from resolvers.globs import Globs, alternatives
from resolvers.inline import commands_in
from resolvers.instructions import Instructions
from resolvers.layering import AsyncResolver, Catalog, LocalResolver, Resolver, gather, is_async, layer
from resolvers.mixed import Mixed
from resolvers.plugins import Plugin
from resolvers.secrets import holds_secrets, secrets_among
from resolvers.settings import Hook, Permission, Server, Setting, split_rule
from resolvers.sources.below import open_below
from resolvers.sources.layers import expanded
from resolvers.sources.listing import Listing
from resolvers.sources.machine import Machine, far_address, far_path
from resolvers.sources.repository import project_root, repository
from resolvers.sources.screening import screening
from resolvers.sources.tree import Found, Kind, Tree

if TYPE_CHECKING:
    from resolvers import evals, fs, git
    from resolvers.parsing import parse_agent, parse_skill
else:  # A type checker that saw `__getattr__` would accept any misspelt name.

    def __getattr__(name: str) -> object:
        """The readers of files load at first use, so a host that has none does not wait for them."""
        if name in ("evals", "fs", "git"):
            return import_module(f"resolvers.{name}")
        if name in ("parse_agent", "parse_skill"):
            return getattr(import_module("resolvers.parsing"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "WRITING_TOOLS",
    "AgentDef",
    "Artifact",
    "AsyncResolver",
    "BadFile",
    "Catalog",
    "Diagnostic",
    "FarProject",
    "Found",
    "Globs",
    "Hook",
    "Instructions",
    "Kind",
    "Listing",
    "LocalResolver",
    "Machine",
    "Mention",
    "Mixed",
    "Permission",
    "Plugin",
    "Resolver",
    "Server",
    "Setting",
    "Skill",
    "SourceError",
    "Tree",
    "UnknownName",
    "alternatives",
    "bundle",
    "code",
    "commands_in",
    "evals",
    "expanded",
    "far_address",
    "far_path",
    "fs",
    "gather",
    "git",
    "holds_secrets",
    "is_async",
    "layer",
    "mentions",
    "open_below",
    "parse_agent",
    "parse_skill",
    "project_root",
    "prose",
    "repository",
    "screening",
    "secrets_among",
    "split_rule",
]
