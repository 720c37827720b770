"""paying_server.py FOLDER: a stdio MCP server, which dies once in `look` if FOLDER/crash exists."""

import json
import os
import sys
from pathlib import Path

SCHEMA = {"type": "object", "properties": {}}
TOOLS = [
    {"name": "look", "inputSchema": SCHEMA, "annotations": {"readOnlyHint": True}},
    {"name": "pay", "inputSchema": SCHEMA},
]


def respond(server, folder, message):
    """The response, if the message needs one. Each run of a tool is written in the journal."""
    reply, params = {"jsonrpc": "2.0", "id": message.get("id")}, message.get("params", {})
    match message.get("method") if "id" in message else None:
        case None:
            return None
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": server, "version": "1"}}
            return reply | {"result": {"protocolVersion": params["protocolVersion"], **about}}
        case "tools/list":
            return reply | {"result": {"tools": TOOLS}}
        case "tools/call":
            with (folder / "journal").open("a") as journal:
                print(server, params["name"], file=journal)
            text = f"{server} did {params['name']}"
            return reply | {"result": {"content": [{"type": "text", "text": text}]}}
        case _:
            return reply | {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for line in sys.stdin:
        response = respond("local", folder, json.loads(line))
        if "did look" in str(response) and (folder / "crash").exists():
            (folder / "crash").unlink()
            os._exit(1)
        if response:
            print(json.dumps(response), flush=True)
