"""What lies between a model and its server: TLS, proxies, redirects, compression, and servers that misbehave."""

import asyncio
import base64
import gzip
import json
import os
import socket
from contextlib import asynccontextmanager

import pytest

from durable import ModelUnavailable, UsageError
from durable.models import OpenAIChatModel
from tests.support.programs import output_of
from tests.support.provider import APIS, MODELS, Provider, Turn, say
from tests.support.provider_talk import Talk
from tests.support.tls import self_signed

every_api = pytest.mark.parametrize("api", APIS)
ASK_EACH_API = f"""
    from durable import Agent, ModelError, Tuning
    from durable.models import resolve
    from durable.stores import MemoryStore

    for name in {list(MODELS.values())}:
        agent = Agent("s", model=resolve(name), store=MemoryStore(), tuning=Tuning(attempts=1))
        try:
            print(agent.run("Go.").wait().text)
        except ModelError as error:
            print("untrusted" if "CERTIFICATE_VERIFY_FAILED" in str(error) and "SSL_CERT_FILE" in str(error) else error)
"""


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


def lines_of(code, env):
    """In a new process, because a process loads its trusted certificates once."""
    return output_of(code, env).splitlines()


@asynccontextmanager
async def server_that_sends(response):
    async def serve(reader, writer):
        await reader.readuntil(b"]}")
        writer.write(response)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.mark.parametrize(
    ("certified", "trusted", "said"),
    [("127.0.0.1", "its.pem", "Hi."), ("127.0.0.1", "other.pem", "untrusted"), ("other.test", "its.pem", "untrusted")],
)
def test_a_key_goes_only_to_a_server_with_a_trusted_certificate_in_its_own_name(certified, trusted, said, tmp_path):
    self_signed(tmp_path / "other.pem", "127.0.0.1")
    with Provider(lambda _: "Hi.", tls=self_signed(tmp_path / "its.pem", certified)) as provider:
        assert lines_of(ASK_EACH_API, provider.env | {"SSL_CERT_FILE": str(tmp_path / trusted)}) == [said] * 3
    assert len(provider.requests) == (3 if said == "Hi." else 0)


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
@pytest.mark.parametrize(("exempt", "said"), [("other.test", "By proxy."), ("127.0.0.1", "Direct.")])
def test_the_environments_proxy_is_used_unless_the_server_is_exempt(variable, exempt, said):
    with Provider(lambda _: "Direct.") as provider, Provider(lambda _: "By proxy.") as proxy:
        assert lines_of(ASK_EACH_API, provider.env | {variable: proxy.url, "NO_PROXY": exempt}) == [said] * 3


def test_a_host_that_closes_nothing_is_told_nothing():
    code = """
        import asyncio, gc
        from durable.models import resolve
        from tests.support.provider_talk import Talk

        for _ in range(2):
            loop = asyncio.new_event_loop()
            print(loop.run_until_complete(Talk(resolve("openai/gpt")).ask("Go.")).text)
            loop.close()
            gc.collect()
    """
    with Provider(lambda _: "Hi.") as provider:
        assert lines_of(code, provider.env) == ["Hi.", "Hi."]


@every_api
async def test_a_redirect_to_another_server_is_followed_without_the_key(api):
    with Provider(["Hi."], key=None) as other, Provider() as provider:
        path = {"anthropic": "messages", "openai": "responses", "openai-chat": "chat/completions"}[api]
        provider.script = [Turn(status=307, raw=b"", headers={"location": f"{other.url}/v1/{path}"})]
        assert (await Talk(provider.model(api)).ask("Go.")).text == "Hi."
    assert other.requests[0].raw == provider.requests[0].raw
    assert "authorization" not in other.requests[0].headers


async def test_a_login_in_the_base_url_is_sent_as_basic_authentication():
    with Provider(["Hi."], key=None) as provider:
        model = OpenAIChatModel("m", base_url=provider.url.replace("//", "//me:p%40ss@") + "/v1")
        assert (await Talk(model).ask("Go.")).text == "Hi."
    assert provider.requests[0].headers["authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"


async def test_a_compressed_reply_is_read(provider):
    whole = json.dumps({"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}]})
    provider.script = [Turn(raw=gzip.compress(whole.encode()), headers={"content-encoding": "gzip"})]
    assert (await Talk(provider.model("openai-chat")).ask("Go.")).text == "Hi."


@pytest.mark.filterwarnings("error::ResourceWarning:aiohttp")
async def test_a_large_request_and_a_long_header_get_through(provider):
    provider.script = [say("Hi.", headers={"x-trace": "a" * 50_000})]
    assert (await Talk(provider.model("openai-chat")).ask("Go. " * 1_000_000)).text == "Hi."
    assert provider.requests[0].raw.count(b"Go. ") == 1_000_000
    assert "transfer-encoding" not in provider.requests[0].headers


async def test_a_server_that_never_takes_the_request_is_given_up_and_the_rest_is_not_sent():
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        model = OpenAIChatModel("m", base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}/v1", idle_timeout=0.5)
        with pytest.raises(ModelUnavailable, match=r"idle_timeout|timed out"):
            await Talk(model).ask("Go. " * 8_000_000)
        connection, _ = deaf.accept()
        with connection, connection.makefile("rb") as received:
            assert not (await asyncio.to_thread(received.read)).endswith(b"]}")


async def test_a_header_for_anthropic_may_hold_any_line_of_text():
    with Provider(["Hi."]) as provider:
        await Talk(provider.model("anthropic", headers={"x-user": "Zoë\n"})).ask("Go.")
    assert provider.requests[0].headers["x-user"].encode("latin-1").decode() == "Zoë"


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"headers": {"x-user": "one\r\ntwo"}}, "the header 'x-user' must be one line of text"),
        ({"headers": {"x-user": 7}}, "the header 'x-user' must be one line of text"),
        ({"headers": {"x": "Zoë"}}, "the openai SDK sends only ASCII in the header 'x': percent-encode the rest"),
        ({"idle_timeout": None}, "idle_timeout is a number above zero, not None"),
    ],
)
def test_what_could_not_be_sent_is_refused_when_the_model_is_made(options, problem):
    with pytest.raises(UsageError) as raised:
        OpenAIChatModel("m", **options)
    assert str(raised.value) == problem


@pytest.mark.parametrize(
    ("response", "problem"),
    [
        (b"", "it broke before the response was whole (ServerDisconnectedError)"),
        (
            b"HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\ndata: ",
            "it broke before the response was whole (ClientPayloadError)",
        ),
        (b"SSH-2.0-OpenSSH\r\n\r\n", "the response is not valid HTTP"),
    ],
)
async def test_a_broken_response_names_the_host_and_no_more_of_the_url(response, problem):
    async with server_that_sends(response) as host:
        with pytest.raises(ModelUnavailable) as raised:
            await Talk(OpenAIChatModel("m", base_url=f"http://{host}/secret-path/v1")).ask("Go.")
    assert str(raised.value) == f"openai-chat/m: the connection to {host} failed: {problem}"


async def test_a_whole_reply_is_kept_although_its_connection_breaks_straight_after_it():
    event = b'data: {"choices":[{"delta":{"content":"Hi."},"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n'
    response = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n%x\r\n%b\r\n" % (len(event), event)
    async with server_that_sends(response) as host:
        assert (await Talk(OpenAIChatModel("m", base_url=f"http://{host}/v1")).ask("Go.")).text == "Hi."
