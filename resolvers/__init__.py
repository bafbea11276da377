"""What artifacts are, where they come from, and how their sources layer."""

from resolvers import bundle, code, fs
from resolvers.artifacts import AgentDef, Instructions, Skill
from resolvers.diagnostics import Diagnostic, SourceError, UnknownName
from resolvers.grants import WRITING_TOOLS
from resolvers.ignores import Ignores
from resolvers.layering import Catalog, LocalResolver, Resolver, gather, layer
from resolvers.rules import prose
from resolvers.trees import repository

__all__ = [
    "WRITING_TOOLS",
    "AgentDef",
    "Catalog",
    "Diagnostic",
    "Ignores",
    "Instructions",
    "LocalResolver",
    "Resolver",
    "Skill",
    "SourceError",
    "UnknownName",
    "bundle",
    "code",
    "fs",
    "gather",
    "layer",
    "prose",
    "repository",
]
