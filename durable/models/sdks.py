"""What differs between the two official SDKs. Each takes most of a second to import, so that waits for a call."""

import inspect
from abc import ABC, abstractmethod
from functools import cached_property
from importlib import import_module
from typing import Any, ClassVar

from durable.errors import AccessDenied


class Sdk(ABC):
    """One provider's package, of which only public names are used."""

    name: ClassVar[str]
    key_variable: ClassVar[str]
    url_variable: ClassVar[str]
    default_url: ClassVar[str]

    @cached_property
    def module(self) -> Any:
        return import_module(self.name)

    def __reduce__(self) -> str:
        return self.name.upper()  # A copy of a model refers to the same object, as a module cannot be copied.

    @property
    @abstractmethod
    def client_class(self) -> Any:
        """The async client for the provider's own API, as opposed to those for cloud platforms."""

    @property
    @abstractmethod
    def error_class(self) -> type[Exception]:
        """The root of the SDK's exceptions."""

    def client_without_key(self, url: str | None, http: object) -> Any | None:
        """A client with other credentials that the SDK finds by itself, if there are any."""
        return None

    def renews_token(self, client: Any) -> bool:
        """Whether a client whose token was refused gets a new one for its next request."""
        return False

    def is_async_client(self, client: Any) -> bool:
        """The clients for cloud platforms share no public base class, so this goes by where their classes are from."""
        packages = {base.__module__.partition(".")[0] for base in type(client).__mro__}
        return self.name in packages and inspect.iscoroutinefunction(client.post)


class _Anthropic(Sdk):
    name = "anthropic"
    key_variable = "ANTHROPIC_API_KEY"
    url_variable = "ANTHROPIC_BASE_URL"
    default_url = "https://api.anthropic.com"

    @property
    def client_class(self) -> Any:
        return self.module.AsyncAnthropic

    @property
    def error_class(self) -> Any:
        return self.module.AnthropicError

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

    @property
    def client_class(self) -> Any:
        return self.module.AsyncOpenAI

    @property
    def error_class(self) -> Any:
        return self.module.OpenAIError


ANTHROPIC = _Anthropic()
OPENAI = _OpenAI()
