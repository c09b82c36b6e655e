"""The `variant` "fastmcp" (the package of that name) or "sse" (the official SDK's HTTP+SSE)."""

import json
import sys

SETTINGS = json.loads(sys.argv[1])
ADDRESS = {"host": "127.0.0.1", "port": SETTINGS["port"]}


def whoami(tag: str | None = None) -> str:
    return json.dumps({"server": SETTINGS["name"], "tag": tag})


def run_fastmcp():
    import fastmcp

    server = fastmcp.FastMCP(SETTINGS["name"])
    server.tool(whoami)
    # The banner would look for a newer release on the network.
    server.run("http", show_banner=False, log_level="warning", **ADDRESS)


def run_sse():
    from mcp.server.fastmcp import FastMCP

    paths = {"sse_path": "/mcp", "message_path": "/mcp/messages/", **SETTINGS.get("paths", {})}
    server = FastMCP(SETTINGS["name"], log_level="WARNING", **paths, **ADDRESS)
    server.add_tool(whoami)
    server.run("sse")


{"fastmcp": run_fastmcp, "sse": run_sse}[SETTINGS["variant"]]()
