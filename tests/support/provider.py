"""A scripted provider on a loopback port. It speaks all three APIs and answers 400 where the real services do.

    with Provider([call("refund", order="A1"), say("Done.", think="It worked.")]) as provider:
        model = provider.model("anthropic")     # or give `provider.env` to a subprocess and use MODELS[api]
        ...
        assert provider.requests[-1].messages[-1].role == "tool"
        assert not provider.rejections

The script is a list of turns, used in order, or a function from a `Seen` request to a turn. A str is a turn too.
"""

import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.support.provider_rules import Call, Rejected, Said, Seen, read
from tests.support.provider_streams import error_body, stream

__all__ = ["APIS", "KEY", "MODELS", "Call", "Provider", "Said", "Seen", "Turn", "call", "fail", "say", "streamed"]

APIS = ("anthropic", "openai", "openai-chat")
MODELS = {
    "anthropic": "anthropic/claude-sonnet-5-6",
    "openai": "openai/gpt-6.2-sol",
    "openai-chat": "openai-chat/local",
}
KEY = "loopback-key-0123456789"
_PATHS = {"/v1/messages": "anthropic", "/v1/responses": "openai", "/v1/chat/completions": "openai-chat"}


@dataclass(frozen=True)
class Turn:
    """One scripted response."""

    text: str = ""
    think: str = ""  # Signed (Messages), encrypted (Responses) or plain (Chat) reasoning.
    calls: tuple[Call, ...] = ()
    stop: str = "end"  # "end", "length", "refusal", "pause" (Messages), or any other word, which is sent as it is.
    usage: tuple[int, int] | None = None  # Input and output tokens; by default a quarter of the bytes.
    cached: int = 0  # How many of the input tokens were read from the cache.
    status: int = 200
    error: str | dict | None = None  # A message or an error object. With status 200 it interrupts the stream.
    headers: dict = field(default_factory=dict)
    cut: bool = False  # Drop the connection after the content and before the stop reason.
    end_early: bool = False  # End the response cleanly there.
    stall: bool = False  # Go silent there, until `provider.release()`.
    keep_alive: bytes = b""  # While it stalls, send this again and again.
    raw: bytes | None = None  # Send exactly this body; set its content-type in `headers`.
    piece: int = 0  # Send `raw` in chunks of so many bytes.


def say(text="", **options):
    return Turn(text=text, **options)


def call(name, /, **arguments):
    """A turn with one tool call. For more, write `Turn(calls=(Call("a", {...}), Call("b")), think=...)`."""
    return Turn(calls=(Call(name, arguments),))


def streamed(*events):
    """A turn that sends exactly these events. A str, such as "[DONE]", is sent as it is."""
    lines = [event if isinstance(event, str) else json.dumps(event) for event in events]
    raw = "".join(f"data: {line}\n\n" for line in lines)
    return Turn(raw=raw.encode(), headers={"content-type": "text/event-stream"})


def fail(status, error="scripted failure", *, retry_after=None):
    return Turn(status=status, error=error, headers={} if retry_after is None else {"retry-after": str(retry_after)})


class Provider:
    """`requests` holds every request that could be parsed, and `rejections` the reason for each broken rule.

    A request of more than `window` tokens (a token is four bytes) gets that API's overflow error, and is counted
    in `overflows`. Neither a rejection nor an overflow uses up a turn. `key=None` lets any key in. It also serves as
    a proxy for plain HTTP, by answering in the place of any server.
    """

    def __init__(self, script=(), *, window=None, key=KEY, tls=None):
        self.script = script if callable(script) else list(script)
        self.window = window
        self.key = key
        self.requests: list[Seen] = []
        self.rejections: list[str] = []
        self.overflows = 0
        self.connections = set()  # Those that are open now.
        self.stalled = threading.Event()  # Set once a stream has gone silent.
        self.released = threading.Event()
        self._lock = threading.Lock()
        self._crashes = []
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release()
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if self._crashes:
            raise self._crashes[0]

    @property
    def env(self):
        """The variables that point both SDKs here."""
        urls = {"ANTHROPIC_BASE_URL": self.url, "OPENAI_BASE_URL": f"{self.url}/v1"}
        return urls | {"ANTHROPIC_API_KEY": self.key or KEY, "OPENAI_API_KEY": self.key or KEY}

    def model(self, api="anthropic", id=None, **options):
        """A real adapter that talks to this server, with no need for `env`."""
        from durable.models import AnthropicModel, OpenAIChatModel, OpenAIModel

        adapter = {"anthropic": AnthropicModel, "openai": OpenAIModel, "openai-chat": OpenAIChatModel}[api]
        access = {"base_url": self.url if api == "anthropic" else f"{self.url}/v1", "api_key": self.key or KEY}
        return adapter(id or MODELS[api].partition("/")[2], **access | options)

    def release(self):
        """Let stalled streams finish, and later ones pass."""
        self.released.set()

    def answer(self, api, headers, raw):
        seen = Seen(api, raw, headers)
        if self.key and headers.get("authorization") != f"Bearer {self.key}":
            return seen, 0, fail(401, f"Incorrect API key provided: {headers.get('authorization')}")
        try:
            read(seen)
        except Rejected as rejected:
            self.rejections.append(f"{api}: {rejected}")
            return seen, 0, fail(rejected.status, {"message": str(rejected), "code": rejected.code})
        finally:
            with self._lock:
                self.requests += [seen] if seen.body else []
                serial = len(self.requests)
        if self.window and seen.tokens > self.window:
            self.overflows += 1
            if api == "anthropic":
                return seen, serial, fail(400, f"prompt is too long: {seen.tokens} tokens > {self.window} maximum")
            return seen, serial, fail(400, {"message": "Your input is too large.", "code": "context_length_exceeded"})
        try:
            turn = self.script(seen) if callable(self.script) else self._next()
        except Exception as crash:
            self._crashes.append(crash)
            turn = fail(400, f"the script raised {crash!r}")
        return seen, serial, say(turn) if isinstance(turn, str) else turn

    def _next(self):
        with self._lock:
            return self.script.pop(0) if self.script else fail(400, "the script has no turn left")


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024
    block_on_close = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.server.provider.connections.add(self.connection)
        with suppress(OSError):  # Tests kill their clients.
            super().handle()
        self.server.provider.connections.discard(self.connection)

    def do_POST(self):
        provider, length = self.server.provider, int(self.headers.get("content-length", 0))
        raw = self.rfile.read(length)
        if len(raw) < length:
            raise ConnectionResetError
        if not (api := _PATHS.get(urlsplit(self.path).path)):
            return self._whole(404, {}, b'{"error": {"message": "Not found"}}')
        headers = {name.lower(): ", ".join(self.headers.get_all(name)) for name in self.headers}
        seen, serial, turn = provider.answer(api, headers, raw)
        if turn.piece:
            self._head(200, {"transfer-encoding": "chunked"} | turn.headers)
            return self._chunks([*(turn.raw[at : at + turn.piece] for at in range(0, len(turn.raw), turn.piece)), b""])
        if turn.raw is not None or turn.status != 200:
            body = json.dumps(error_body(api, turn)).encode() if turn.raw is None else turn.raw
            return self._whole(turn.status, turn.headers, body)
        content, ending = stream(seen, turn, serial)
        self._head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"} | turn.headers)
        self._chunks(content)
        if turn.stall:
            provider.stalled.set()
            while not provider.released.wait(0.02):
                if turn.keep_alive:
                    self._chunks([turn.keep_alive])
        if turn.cut:
            raise ConnectionResetError
        return self._chunks([b""] if turn.end_early else [*ending, b""])

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _whole(self, status, headers, body):
        self._head(status, {"content-type": "application/json", "content-length": len(body)} | headers)
        self.wfile.write(body)

    def _chunks(self, frames):
        self.wfile.write(b"".join(b"%x\r\n%b\r\n" % (len(frame), frame) for frame in frames))
