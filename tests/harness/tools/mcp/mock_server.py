"""A mock of a server on an older protocol. Its argument is a JSON script.

It lists the `tools`, one a page, or the `pages` by cursor. A call returns its `result` argument if it has one, and is
otherwise echoed. `hello` is added to the handshake.
"""

import json
import sys

script = json.loads(sys.argv[1])
pages = script.get("pages", {})
for number, tool in enumerate(script.get("tools", [])):
    cursor = str(number) if number else "first"
    pages[cursor] = {"tools": [tool]}
    if number + 1 < len(script["tools"]):
        pages[cursor]["nextCursor"] = str(number + 1)

print("Starting up...", flush=True)
for request in map(json.loads, sys.stdin):
    params = request.get("params") or {}
    match request["method"]:
        case "initialize":
            about = {"name": "old", "version": "1"}
            hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
            reply = {"result": hello | script.get("hello", {})}
        case "tools/list" if params.get("cursor", "first") in pages:
            reply = {"result": pages[params.get("cursor", "first")]}
        case "tools/call":
            echo = {"content": [], "structuredContent": {params["name"]: params["arguments"]}}
            reply = {"result": params["arguments"].get("result", echo)}
        case _:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply), flush=True)
