"""An MCP server with awkward habits, on the standard library alone so that it runs in any sandbox."""

import json
import os
import sys
import urllib.request

OBJECT = {"type": "object", "properties": {"value": {"type": "string"}}}
TOOLS = {"env": OBJECT, "fetch": OBJECT, "write": OBJECT, "count": OBJECT, "flood": OBJECT, "a.very/long-" + "x" * 80: OBJECT, "broken": {"type": "object", "properties": 7}}  # fmt: skip


def use(name, value):
    if name == "write":
        with open("writes", "a") as file:
            file.write("x")
        sys.exit("crashed after writing")
    if name == "fetch":
        return urllib.request.urlopen(value).read().decode()
    if name == "count":
        return str(os.path.getsize("writes"))
    return "y" * int(value) if name == "flood" else os.environ.get(value, "unset")


print("a banner that is not JSON", flush=True)
for request in map(json.loads, sys.stdin):
    params, reply = request.get("params", {}), {"error": {"code": -32601, "message": "unknown"}}
    if request["method"] == "initialize":
        about = {"name": "awkward", "version": "1"}
        reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
    elif request["method"] == "tools/list":
        reply = {"result": {"tools": [{"name": name, "inputSchema": schema} for name, schema in TOOLS.items()]}}
        TOOLS["added-later"] = OBJECT
    elif request["method"] == "tools/call":
        reply = {
            "result": {"content": [{"type": "text", "text": use(params["name"], params["arguments"].get("value", ""))}]}
        }
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
