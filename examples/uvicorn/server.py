"""An MCP server that keeps its sessions in memory. nginx.conf says how to start it."""

import os

from mcp.server.fastmcp import FastMCP

server = FastMCP("example")


@server.tool()
def whoami() -> dict[str, int]:
    """Names the process that holds this session."""
    return {"server": os.getpid()}


app = server.streamable_http_app()
