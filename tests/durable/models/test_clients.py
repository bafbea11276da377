import asyncio
import os

import pytest

from durable import AccessDenied, ModelUnavailable, Usage, UsageError
from durable.models import AnthropicModel, OpenAIChatModel, OpenAIModel, from_env, resolve
from tests.support.prices import cost
from tests.support.programs import output_of
from tests.support.provider import APIS, KEY, MODELS, Provider, fail, say
from tests.support.provider_talk import Talk

every_api = pytest.mark.parametrize("api", APIS)


@pytest.fixture(autouse=True)
def no_settings(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_", "HARNESS_")):
            monkeypatch.delenv(name)
    for name in ("HOME", "XDG_CONFIG_HOME"):  # Anthropic's SDK looks there for a profile.
        monkeypatch.setenv(name, str(tmp_path))


def python(code, env):
    # From 3.12, Python itself warns at any fork of a process that has threads.
    return output_of(code, env, "-W", "always::ResourceWarning", "-W", "ignore:This process")


async def all_closed(provider):
    async with asyncio.timeout(30):
        while provider.connections:
            await asyncio.sleep(0.01)


def test_names_resolve_without_importing_an_sdk():
    code = """
        import sys
        from durable.models import resolve
        print([resolve(name).name for name in ("anthropic/a", "openai/b", "openai-chat/vendor/c:free")])
        print({"anthropic", "openai", "httpx2", "genai_prices"} & set(sys.modules))
    """
    assert python(code, {}) == "['anthropic/a', 'openai/b', 'openai-chat/vendor/c:free']\nset()\n"


def test_a_call_leaves_the_garbage_collector_alone():
    code = """
        import asyncio, gc
        from durable.models import resolve
        from tests.support.provider_talk import Talk

        gc.disable = gc.freeze = gc.set_threshold = gc.collect = None
        print(asyncio.run(Talk(resolve("openai/gpt")).ask("Go.")).text)
    """
    with Provider(["Hi."]) as provider:
        assert python(code, provider.env) == "Hi.\n"


@pytest.mark.parametrize("name", ["", "gpt-6.2-sol", "openai/", "google/gemini", "anthropic:claude", None])
def test_what_is_not_a_model_is_refused_with_the_forms_that_are(name):
    with pytest.raises(UsageError, match="openai-chat/ID"):
        resolve(name)


def test_the_default_model_comes_from_the_environment(monkeypatch):
    with pytest.raises(UsageError, match="HARNESS_MODEL"):
        from_env()
    for variable, expected in [
        ("OPENAI_API_KEY", "openai/gpt-6.2-sol"),
        ("ANTHROPIC_API_KEY", "anthropic/claude-opus-5-6"),
        ("HARNESS_MODEL", "openai-chat/mine"),
    ]:
        monkeypatch.setenv(variable, "openai-chat/mine")
        assert from_env() == expected


@every_api
async def test_a_missing_key_is_named_and_can_be_set_afterwards(api, monkeypatch):
    talk = Talk(resolve(MODELS[api]), "Go.")
    with Provider(["Hi."]) as provider:
        # Were the check for a key to fail, the request would still go no further than this server.
        for name in ("https_proxy", "HTTPS_PROXY"):
            monkeypatch.setenv(name, provider.url)
        with pytest.raises(AccessDenied, match=r"set \w+_API_KEY"):
            await talk.ask()
        for name, value in provider.env.items():
            monkeypatch.setenv(name, f"{value}\n")
        assert (await talk.ask()).text == "Hi."


@every_api
async def test_a_server_named_by_its_url_needs_no_key(api):
    with Provider(["Hi."], key=None) as provider:
        assert (await Talk(provider.model(api, api_key=None)).ask("Go.")).text == "Hi."


@pytest.mark.parametrize("url", ["localhost:8080/v1", "http://localhost:port/v1", "http://"])
async def test_a_malformed_base_url_is_explained(url):
    with pytest.raises(UsageError, match="OPENAI_BASE_URL"):
        await Talk(OpenAIChatModel("m", base_url=url)).ask("Go.")


def test_windows_and_prices_are_looked_up():
    assert resolve("anthropic/claude-haiku-4-5").window() == 200_000
    assert resolve("openai-chat/my-own").window() is None
    assert OpenAIChatModel("my-own", window=4096).window() == 4096
    assert cost("anthropic/claude-sonnet-5-6", Usage(10_000, 1_000)) == pytest.approx(0.03)
    assert cost("anthropic/claude-sonnet-5-6", Usage(10_000, 0, 10_000)) == pytest.approx(0.001)
    assert cost("openai/gpt-6.2-sol", Usage(10_000, 1_000)) == pytest.approx(0.03)
    assert cost("openai-chat/my-own", Usage(1, 1)) is cost("scripted", Usage(1, 1)) is None


def test_one_model_serves_several_loops_and_a_fork_with_no_warning_or_repeat():
    code = """
        import asyncio, gc, os
        from durable.models import resolve
        from tests.support.provider import MODELS
        from tests.support.provider_talk import Talk

        models = [resolve(name) for name in MODELS.values()]
        async def ask():
            for model in models:
                assert (await Talk(model).ask("Go.")).text == "Hi."
        asyncio.run(ask())
        with asyncio.Runner() as runner:
            runner.run(ask())
            if not os.fork():
                asyncio.run(ask())
                gc.collect()
                os._exit(0)
            assert os.wait()[1] == 0
            runner.run(ask())
        del models
        gc.collect()
    """
    with Provider(lambda _: "Hi.") as provider:
        python(code, provider.env)
    assert len(provider.requests) == 12


async def test_models_of_one_endpoint_share_a_connection_until_closed():
    with Provider(lambda _: "Hi.") as provider:
        for _ in range(3):
            await Talk(model := provider.model("openai")).ask("Go.")
        assert len(provider.connections) == 1
        await model.close()
        await all_closed(provider)
        assert (await Talk(model).ask("Go.")).text == "Hi."


async def test_closing_lets_calls_in_flight_finish():
    with Provider(lambda _: say("Hi.", stall=True)) as provider:
        model = provider.model("openai-chat")
        asking = asyncio.gather(*(Talk(model).ask("Go.") for _ in range(20)))
        while len(provider.requests) < 20:
            await asyncio.sleep(0.01)
        await model.close()
        provider.release()
        assert {reply.text for reply in await asking} == {"Hi."}
        await all_closed(provider)


@every_api
async def test_a_cancelled_call_leaves_the_model_usable(api):
    with Provider([say("Half", stall=True), "Whole."]) as provider:
        talk = Talk(provider.model(api), "Go.")
        asking = asyncio.create_task(talk.ask())
        await asyncio.to_thread(provider.stalled.wait)
        asking.cancel()
        with pytest.raises(asyncio.CancelledError):
            await asking
        assert (await talk.ask()).text == "Whole."


def test_a_hosts_client_makes_one_attempt_stays_open_and_refuses_a_second_loop():
    from anthropic import AsyncAnthropic

    with Provider([fail(529), "Hi."]) as provider:
        client = AsyncAnthropic(base_url=provider.url, api_key=KEY, max_retries=5)
        talk = Talk(AnthropicModel("claude", client=client), "Go.")

        async def first():
            async with client:
                with pytest.raises(ModelUnavailable):
                    await talk.ask()
                await talk.model.close()
                assert (await talk.ask()).text == "Hi."

        asyncio.run(first())
        with pytest.raises(UsageError, match="client=lambda"):
            asyncio.run(talk.ask("Again."))
    assert len(provider.requests) == 2


def test_a_function_makes_a_client_for_each_loop():
    from openai import AsyncOpenAI

    def make():
        made.append(AsyncOpenAI(base_url=f"{provider.url}/v1", api_key=KEY))
        return made[-1]

    with Provider(lambda _: "Hi.") as provider:
        made, talk = [], Talk(OpenAIModel("gpt", client=make))
        assert [asyncio.run(talk.ask("Go.")).text for _ in range(2)] == ["Hi.", "Hi."]
    assert [client.is_closed() for client in made] == [True, True]


async def test_a_sync_client_is_refused():
    from openai import OpenAI

    with Provider() as provider, OpenAI(base_url=provider.url, api_key=KEY) as client:
        with pytest.raises(UsageError, match="AsyncOpenAI"):
            await Talk(OpenAIModel("gpt", client=client)).ask("Go.")
        assert not provider.requests


async def test_a_broken_anthropic_profile_is_a_matter_of_access(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_PROFILE", "missing")
    with Provider() as provider, pytest.raises(AccessDenied, match="missing"):
        monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
        await Talk(AnthropicModel("claude")).ask("Go.")


async def test_cloud_platform_clients_can_route_the_request():
    import httpx2
    from anthropic import AsyncAnthropicVertex
    from openai import AsyncAzureOpenAI

    def platform(request):
        paths.append(request.url.path)
        return httpx2.Response(503)

    paths = []
    async with httpx2.AsyncClient(transport=httpx2.MockTransport(platform)) as http:
        shared = {"http_client": http}
        vertex = AsyncAnthropicVertex(base_url="http://mock", region="r", project_id="p", access_token="t", **shared)
        azure = AsyncAzureOpenAI(azure_endpoint="http://mock", api_key=KEY, api_version="v", **shared)
        for model in (AnthropicModel("claude", client=vertex), OpenAIChatModel("gpt", client=azure)):
            with pytest.raises(ModelUnavailable, match="503"):
                await Talk(model).ask("Go.")
    assert paths == [
        "/projects/p/locations/r/publishers/anthropic/models/claude:streamRawPredict",
        "/openai/deployments/gpt/chat/completions",
    ]


async def test_a_hosts_client_with_no_key_is_a_matter_of_access():
    from anthropic import AsyncAnthropic

    with Provider() as provider:
        async with AsyncAnthropic(base_url=provider.url) as client:
            with pytest.raises(AccessDenied, match="no key"):
                await Talk(AnthropicModel("claude", client=client)).ask("Go.")
