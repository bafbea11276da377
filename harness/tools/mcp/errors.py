"""What can go wrong with a server, and with one request to it."""

from durable import HarnessError


class McpError(HarnessError):
    """A server could not be started or reached."""


class Failed(Exception):
    """A request that got no result, and may have had an effect. The text follows the server's name in a sentence."""


class NotDelivered(Failed):
    """The request is known not to have reached the server's tool."""


class Refused(Failed):
    """The server answered that the request was not valid."""


class Forgotten(Failed):
    """The server is no longer waiting for the answer to its question."""
