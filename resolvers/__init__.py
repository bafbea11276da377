"""What artifacts are, where they come from, and how their sources layer."""

from resolvers import bundle, code, fs
from resolvers.artifacts import WRITING_TOOLS, AgentDef, Instructions, Skill
from resolvers.diagnostics import Diagnostic, SourceError, UnknownName
from resolvers.formats.markdown import Mention, mentions, prose
from resolvers.layering import Catalog, LocalResolver, Resolver, gather, layer
from resolvers.secrets import holds_secrets
from resolvers.sources.below import open_below
from resolvers.sources.listing import Listing
from resolvers.sources.repository import repository
from resolvers.sources.screening import screening

__all__ = [
    "WRITING_TOOLS",
    "AgentDef",
    "Catalog",
    "Diagnostic",
    "Instructions",
    "Listing",
    "LocalResolver",
    "Mention",
    "Resolver",
    "Skill",
    "SourceError",
    "UnknownName",
    "bundle",
    "code",
    "fs",
    "gather",
    "holds_secrets",
    "layer",
    "mentions",
    "open_below",
    "prose",
    "repository",
    "screening",
]
