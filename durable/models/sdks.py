"""What differs between the two official SDKs. They are slow to import, so that waits for a call."""

import inspect
import os
import sys
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, ClassVar

from durable.content.secrets import get_logger
from durable.errors import AccessDenied
from durable.models.lean import PREFIX, import_lean

logger = get_logger(__name__)
_NAMES_IN_USE = ("APIConnectionError", "APIStatusError", "DefaultAsyncHttpxClient", "Omit")


@dataclass(frozen=True)
class Sdk:
    """One provider's package, of which only public names are used."""

    name: ClassVar[str]
    key_variable: ClassVar[str]
    url_variable: ClassVar[str]
    default_url: ClassVar[str]
    client_name: ClassVar[str]
    error_name: ClassVar[str]
    has_ascii_headers: ClassVar[bool] = False
    is_hosts: bool = False
    """Whether the clients are the host's, whose classes and errors are those of the package as the host imports it."""

    @property
    def module(self) -> Any:
        return _module_of(self)

    @property
    def client_class(self) -> Any:
        """The async client for the provider's own API, as opposed to those for cloud platforms."""
        return getattr(self.module, self.client_name)

    @property
    def error_class(self) -> Any:
        """The root of the SDK's exceptions."""
        return getattr(self.module, self.error_name)

    def client_without_key(self, url: str | None, http: object) -> Any | None:
        """A client with other credentials that the SDK finds by itself, if there are any."""
        return None

    def renews_token(self, client: Any) -> bool:
        """Whether a client whose token was refused gets a new one for its next request."""
        return False

    def is_async_client(self, client: Any) -> bool:
        """The clients for cloud platforms share no public base class, so this goes by where their classes are from."""
        packages = {base.__module__.partition(".")[0].removeprefix(PREFIX) for base in type(client).__mro__}
        return self.name in packages and inspect.iscoroutinefunction(client.post)


class _Anthropic(Sdk):
    name = "anthropic"
    key_variable = "ANTHROPIC_API_KEY"
    url_variable = "ANTHROPIC_BASE_URL"
    default_url = "https://api.anthropic.com"
    client_name = "AsyncAnthropic"
    error_name = "AnthropicError"

    def client_without_key(self, url: str | None, http: object) -> Any | None:
        try:
            client = self.client_class(base_url=url, http_client=http)
        except self.error_class as error:
            raise AccessDenied(f"{error} Or set {self.key_variable}.") from None
        if client.auth_token or client.credentials:  # A token, a profile or a federated identity.
            return client
        return None

    def renews_token(self, client: Any) -> bool:
        return isinstance(client, self.client_class) and client.credentials is not None


class _OpenAI(Sdk):
    name = "openai"
    key_variable = "OPENAI_API_KEY"
    url_variable = "OPENAI_BASE_URL"
    default_url = "https://api.openai.com/v1"
    client_name = "AsyncOpenAI"
    error_name = "OpenAIError"
    has_ascii_headers = True


@cache
def _module_of(sdk: Sdk) -> Any:
    """A host that has imported the package may have patched it, and only the whole package sets up its logging."""
    if sdk.is_hosts or sdk.name in sys.modules or os.environ.get(f"{sdk.name.upper()}_LOG"):
        return import_module(sdk.name)
    try:
        module = import_lean(sdk.name)
        for name in (sdk.client_name, sdk.error_name, *_NAMES_IN_USE):
            getattr(module, name)
    except Exception as error:  # Another version of the SDK may be laid out otherwise.
        logger.debug("all of %s has to be imported: %r", sdk.name, error)
        return import_module(sdk.name)
    return module


ANTHROPIC = _Anthropic()
OPENAI = _OpenAI()
