"""A model's credentials go where they belong and nowhere else, and models share nothing by accident."""

import asyncio
import copy
import gc

import pytest

from durable import AccessDenied, AnthropicModel, OpenAIModel, redact
from durable.models import resolve
from tests.support.provider import KEY, MODELS, Provider, say
from tests.support.provider_talk import Talk

SECRET = "a-tenants-secret-0123456789"
AMBIENT = {
    "ANTHROPIC_API_KEY": "company-key",
    "ANTHROPIC_AUTH_TOKEN": "company-token",
    "ANTHROPIC_CUSTOM_HEADERS": "X-Gateway: company-pass\nauthorization: Bearer company-login",
    "OPENAI_API_KEY": "company-key",
    "OPENAI_ADMIN_KEY": "company-admin",
    "OPENAI_ORG_ID": "company-org",
    "OPENAI_PROJECT_ID": "company-project",
    "OPENAI_CUSTOM_HEADERS": "X-Gateway: company-pass\nauthorization: Bearer company-login",
}


@pytest.mark.parametrize(("given", "sent"), [(None, "no-key"), ("", "no-key"), (" ", "no-key"), ("own", "own")])
async def test_a_model_with_its_own_base_url_sends_nothing_from_the_environment(api, given, sent, monkeypatch):
    for name, value in AMBIENT.items():
        monkeypatch.setenv(name, value)
    with Provider(["Hi."], key=None) as provider:
        await Talk(provider.model(api, api_key=given)).ask("Go.")
    headers = provider.requests[0].headers
    assert headers["authorization"] == f"Bearer {sent}"
    assert "company" not in repr(headers)


async def test_a_model_with_its_own_base_url_reads_no_anthropic_profile(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_PROFILE", "missing")
    with Provider(["Hi."], key=None) as provider:
        assert (await Talk(provider.model("anthropic", api_key=None)).ask("Go.")).text == "Hi."


async def test_a_models_own_headers_replace_the_environments_and_the_key(api, monkeypatch):
    for name, value in AMBIENT.items():
        monkeypatch.setenv(name, value)
    with Provider(["Hi."], key=None) as provider:
        await Talk(provider.model(api, headers={"x-gateway": "own", "AUTHORIZATION": "Basic own"})).ask("Go.")
    headers = provider.requests[0].headers
    assert (headers["x-gateway"], headers["authorization"]) == ("own", "Basic own")


async def test_a_models_header_replaces_one_of_the_sdks(provider):
    provider.script = ["Hi."]
    await Talk(provider.model("anthropic", headers={"anthropic-version": "2023-06-01"})).ask("Go.")
    assert provider.requests[0].headers["anthropic-version"] == "2023-06-01"


async def test_the_environments_base_url_goes_with_the_environments_key_and_headers(api, provider, monkeypatch):
    for name, value in provider.env.items():
        monkeypatch.setenv(name, value)
    for name in ("ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "X-Gateway: company-pass")
    provider.script = ["Hi."]
    await Talk(resolve(MODELS[api])).ask("Go.")
    headers = provider.requests[0].headers
    assert (headers["x-gateway"], headers["authorization"]) == ("company-pass", f"Bearer {KEY}")


async def test_a_server_that_wants_the_key_which_was_not_passed_says_to_pass_it(api, provider):
    with pytest.raises(AccessDenied, match="api_key=, as a model with its own base_url does not use"):
        await Talk(provider.model(api, api_key=None)).ask("Go.")


async def test_tenants_share_a_connection_but_no_cookie(api):
    with Provider(lambda _: say("Hi.", headers={"set-cookie": "session=first; Path=/"}), key=None) as provider:
        for key in ("first", "second"):
            await Talk(provider.model(api, api_key=key)).ask("Go.")
        assert len(provider.connections) == 1
    assert "cookie" not in provider.requests[1].headers


async def test_a_model_made_for_each_request_leaves_no_connection_behind(build, provider):
    from anthropic import AsyncAnthropic

    provider.script = lambda _: "Hi."
    harness = build()
    for n in range(5):
        model = AnthropicModel("claude", client=lambda: AsyncAnthropic(base_url=provider.url, api_key=KEY))
        assert (await harness.agent(f"s{n}", model=model).run("Go.")).text == "Hi."
    del model
    async with asyncio.timeout(30):
        while provider.connections:
            await asyncio.sleep(0.01)
            gc.collect()


async def test_models_that_are_given_one_function_share_its_client(provider):
    from openai import AsyncOpenAI

    def make():
        made.append(AsyncOpenAI(base_url=f"{provider.url}/v1", api_key=KEY))
        return made[-1]

    made = []
    provider.script = lambda _: "Hi."
    for _ in range(3):
        await Talk(OpenAIModel("gpt", client=make)).ask("Go.")
        gc.collect()
    assert [client.is_closed() for client in made] == [False]


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": SECRET},
        {"headers": {"Authorization": f"Bearer {SECRET}"}},
        {"headers": {"x-portkey-api-key": SECRET}},
        {"base_url": f"http://tenant:{SECRET}@127.0.0.1:1/v1"},
    ],
)
def test_a_secret_that_a_model_is_given_is_redacted_for_as_long_as_the_model_lives(options):
    model = OpenAIModel("gpt", **options)
    assert redact(f"It is {SECRET}.") == "It is [API key]."
    del model
    gc.collect()
    assert redact(SECRET) == SECRET


@pytest.mark.parametrize("option", ["api_key", "auth_token", "default_headers"])
@pytest.mark.parametrize("is_function", [False, True])
async def test_the_secrets_of_a_hosts_client_are_redacted(option, is_function):
    from anthropic import AsyncAnthropic

    secret = f"{option}-{is_function}-0123456789"
    options = {"api_key": "short", option: {"x-gateway-token": secret}} if "headers" in option else {option: secret}
    with Provider(["Hi."], key=None) as provider:
        async with AsyncAnthropic(base_url=provider.url, **options) as client:
            model = AnthropicModel("claude", client=(lambda: client) if is_function else client)
            if is_function:
                await Talk(model).ask("Go.")
            assert redact(secret) == "[API key]"


async def test_a_copy_of_a_model_works_and_guards_its_key():
    with Provider(["Hi.", "Hi."], key=SECRET) as provider:
        original = provider.model("openai")
        await Talk(original).ask("Go.")
        twin = copy.deepcopy(original)
        del original
        gc.collect()
        assert (await Talk(twin).ask("Go.")).text == "Hi."
    assert redact(SECRET) == "[API key]"
