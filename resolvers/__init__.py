"""What artifacts are, where they come from, and how their sources layer."""

from resolvers import bundle, code, fs
from resolvers.artifacts import AgentDef, Instructions, Skill
from resolvers.diagnostics import Diagnostic, SourceError, UnknownName
from resolvers.layering import Catalog, LocalResolver, Resolver, gather, layer

__all__ = [
    "AgentDef",
    "Catalog",
    "Diagnostic",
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
]
