"""In processes of their own, because a tracer provider can be set only once."""

import json
import os
import subprocess
import sys

HOST = """
from harness import AgentDef, Harness
from harness.testing import ScriptedModel, call
from resolvers import code

def look(what: str) -> str:
    raise ValueError("private " + what)

script = [call("agent", name="scout", task="private"), call("look", what=KEY), "private", "private"]
scout = AgentDef(name="scout", description="D.", prompt="private")
model = ScriptedModel(script, name="acme/m1")
h = Harness.new(model=model, store="memory://", tools=[look], agents=[code.agents(scout)])
h.agent("s").run("private").wait()
"""
TRACED = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(formatter=lambda s: s.to_json(None) + "\\n")))
trace.set_tracer_provider(provider)
"""
KEY = "sk-loopback-0123456789-0123456789"


def run(source, **variables):
    env = os.environ | {"OPENAI_API_KEY": KEY} | variables
    done = subprocess.run([sys.executable, "-c", f"KEY = {KEY!r}\n{source}"], capture_output=True, text=True, env=env)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_spans_nest_from_run_to_sub_agent_and_hold_no_content():
    output = run(TRACED + HOST)
    spans = {span["context"]["span_id"]: span for span in map(json.loads, output.splitlines())}

    def path(span):
        return (*(path(spans[span["parent_id"]]) if span["parent_id"] else ()), span["name"])

    by_path = {path(span): span["attributes"] for span in spans.values()}
    child = ("invoke_agent", "execute_tool agent", "invoke_agent scout")
    assert ("harness.build",) in by_path
    assert by_path["invoke_agent", "chat m1"]["gen_ai.provider.name"] == "acme"
    assert by_path[(*child, "chat m1")]["gen_ai.usage.input_tokens"] > 0
    assert by_path[(*child, "chat m1")]["gen_ai.usage.cache_write.input_tokens"] == 0
    assert by_path[(*child, "execute_tool look")]["error.type"] == "tool_error"
    assert "private" not in output


def test_content_is_recorded_on_request_but_never_a_key():
    output = run(TRACED + HOST, OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="true")
    assert "gen_ai.input.messages" in output
    assert "private" in output
    assert KEY not in output


def test_with_no_sdk_nothing_is_imported_or_printed():
    assert run(HOST + "import sys; assert 'opentelemetry' not in sys.modules") == ""


def test_a_call_that_waits_has_a_span_that_says_so_and_is_no_error():
    host = """
from harness import Harness, ToolContext, tool
from harness.testing import ScriptedModel, call

@tool(resumable=True)
async def nap(ctx: ToolContext) -> None:
    await ctx.sleep(3600)

Harness.new(model=ScriptedModel([call("nap")]), store="memory://", tools=[nap]).agent("s").run("Nap.").wait()
"""
    [span] = [span for span in map(json.loads, run(TRACED + host).splitlines()) if span["name"] == "execute_tool nap"]
    assert (span["attributes"]["harness.tool.waits_for"], span["status"]["status_code"]) == (["time"], "UNSET")
