from harness.testing import call
from resolvers import Hook, Permission, code
from tests.harness.server.web import run, said, turn


async def test_rules_and_hooks_hold_over_http(worker, refund):
    tool, paid = refund
    guard = Hook(event="UserPromptSubmit", command="if grep -q password; then echo no >&2; exit 2; fi")
    sources = [code.source(guard, Permission(effect="deny", rule="refund"))]
    script = [call("refund", cents=1), lambda request: request.messages[-1].text]
    _, server = worker(script, tools=[tool], sources=sources)
    async with server as http:
        refused = await http.post("/run", json=turn("My password"))
        events = await run(http, turn("Refund"))
    assert (refused.status_code, refused.json()) == (422, {"error": "a hook refused the prompt: no"})
    assert said(events).endswith("The rule refund forbids it.") and not paid
