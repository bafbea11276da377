"""A mock of a server on an older protocol. It lists the tools in its argument, one a page, and echoes calls."""

import json
import sys

tools = [{"name": name, "inputSchema": {"type": "object"} | schema} for name, schema in json.loads(sys.argv[1]).items()]
print("Starting up...", flush=True)
for request in map(json.loads, sys.stdin):
    params = request.get("params") or {}
    match request["method"]:
        case "initialize":
            about = {"name": "old", "version": "1"}
            reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
        case "tools/list":
            at = int(params.get("cursor") or 0)
            reply = {"result": {"tools": [tools[at]]} | ({"nextCursor": str(at + 1)} if tools[at + 1 :] else {})}
        case "tools/call":
            reply = {"result": {"content": [], "structuredContent": {params["name"]: params["arguments"]}}}
        case _:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply), flush=True)
