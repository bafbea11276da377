"""A process that brings no client of its own imports only as much of an SDK as a call needs."""

import textwrap

import pytest

from tests.support.programs import output_of
from tests.support.provider import APIS, MODELS, Provider, fail

PREAMBLE = """
import asyncio, logging, sys
from durable import ModelError
from durable.models import AnthropicModel, resolve
from tests.support.provider_talk import Talk

def ask(model):
    try:
        print(asyncio.run(Talk(model).ask("Go.")).text)
    except ModelError as error:
        print(type(error).__name__)
"""


def lines_of(code, script, tmp_path, **env):
    with Provider(script) as provider:
        return output_of(PREAMBLE + textwrap.dedent(code), provider.env | {"HOME": str(tmp_path)} | env).splitlines()


@pytest.mark.parametrize("api", APIS)
def test_replies_and_errors_need_none_of_an_sdks_resources(api, tmp_path):
    code = f"""
        model = resolve({MODELS[api]!r})
        for _ in range(4):
            ask(model)
        print([name for name in sys.modules if name in ("anthropic", "openai") or name.endswith("resources.beta")])
    """
    said = lines_of(code, ["Hi.", fail(401), fail(429), fail(400)], tmp_path)
    assert said == ["Hi.", "AccessDenied", "ModelUnavailable", "RequestRejected", "[]"]


def test_the_host_can_import_the_sdk_afterwards_and_pass_its_client(tmp_path):
    code = """
        ask(ours := resolve("anthropic/claude"))
        import anthropic
        print(anthropic.types.Message.__module__, anthropic.AsyncAnthropic.__module__)
        ask(AnthropicModel("claude", client=lambda: anthropic.AsyncAnthropic()))
        ask(ours)
    """
    said = lines_of(code, ["Hi.", fail(401), fail(401)], tmp_path)
    assert said == ["Hi.", "anthropic.types.message anthropic", "AccessDenied", "AccessDenied"]


@pytest.mark.parametrize(("level", "is_logged"), [("WARNING", "False"), ("DEBUG", "True")])
def test_the_level_of_the_sdks_logger_holds(level, is_logged, tmp_path):
    code = f"""
        import io
        logging.basicConfig(level=logging.DEBUG, stream=(log := io.StringIO()))
        logging.getLogger("anthropic").setLevel({level!r})
        ask(resolve("anthropic/claude"))
        print("_base_client" in log.getvalue())
    """
    assert lines_of(code, ["Hi."], tmp_path) == ["Hi.", is_logged]


def test_the_sdks_own_variable_for_logging_has_it_imported_whole(tmp_path):
    code = """
        import io
        sys.stderr = io.StringIO()  # The SDK logs there.
        ask(resolve("anthropic/claude"))
        print(logging.getLogger("anthropic").level)
    """
    assert lines_of(code, ["Hi."], tmp_path, ANTHROPIC_LOG="info") == ["Hi.", "20"]
