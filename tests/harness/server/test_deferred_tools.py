from harness import tool
from harness.testing import call
from tests.harness.server.web import run, turn


@tool(deferred=True)
def track(order: str) -> str:
    """Say where an order is."""
    return "At sea."


async def test_a_client_and_the_viewer_see_the_real_tool(worker):
    _, server = worker([call("tool_call", name="track", arguments={"order": "A1"}), "Done."], tools=[track])
    async with server as http:
        events = await run(http, turn("Where is A1?"))
        session = (await http.get("/session?thread=t")).json()
        record = (await http.get("/entries?thread=t")).json()
    assert [event["toolCallName"] for event in events if event["type"] == "TOOL_CALL_START"] == ["track"]
    assert session["messages"][1]["toolCalls"][0]["function"]["name"] == "track"
    [shown] = [item for entry in record["entries"] for item in entry.get("calls", ())]
    assert (shown["name"], shown["arguments"]) == ("track", {"order": "A1"})
