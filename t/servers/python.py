"""A Streamable HTTP server on the official Python SDK; t/README.md lists its options."""

import asyncio
import json
import os
import sys
import time
from pathlib import Path

import uvicorn
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.fastmcp import Context, FastMCP
from mcp.server.streamable_http import StreamableHTTPServerTransport

SETTINGS = json.loads(sys.argv[1])
DIR = Path(SETTINGS["dir"])
LEDGER = os.open(DIR / "ledger.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def record(kind, **fields):
    """One unbuffered write, so that the event survives kill -9."""
    event = {"type": kind, "time": time.time_ns() // 1_000_000, **fields}
    present = {name: value for name, value in event.items() if value is not None}
    os.write(LEDGER, f"{json.dumps(present)}\n".encode())


class Users:
    async def verify_token(self, token):
        user = SETTINGS["users"].get(token)
        return user and AccessToken(token=token, client_id=user, subject=user, scopes=[])


AUTH = {
    "token_verifier": Users(),
    "auth": AuthSettings(issuer_url="http://127.0.0.1/", resource_server_url=None),
}

server = FastMCP(
    SETTINGS["name"],
    stateless_http=SETTINGS.get("stateless", False),
    json_response=SETTINGS.get("json", False),
    log_level="WARNING",
    **(AUTH if "users" in SETTINGS else {}),
)
tool = server.tool(structured_output=False)


def begin(name, tag, ctx):
    session = ctx.request_context.request.headers.get("mcp-session-id")
    record("call", tool=name, tag=tag, session=session)
    return {"server": SETTINGS["name"], "session": session, "pid": os.getpid()}


@tool
async def whoami(ctx: Context, tag: str | None = None):
    return begin("whoami", tag, ctx)


@tool
async def echo(ctx: Context, text: str, tag: str | None = None):
    return {**begin("echo", tag, ctx), "text": text}


@tool
async def block(ctx: Context, tag: str = "default"):
    result = begin("block", tag, ctx)
    while not (DIR / f"release-{tag}").exists():
        await asyncio.sleep(0.02)
    return result


@tool
def hog(ctx: Context, tag: str = "default"):
    """Like block, but it holds up the whole server, as a tool that is not async does."""
    result = begin("hog", tag, ctx)
    while not (DIR / f"release-{tag}").exists():
        time.sleep(0.02)
    return result


@tool
async def sleep(ctx: Context, ms: int, tag: str | None = None):
    return await asyncio.sleep(ms / 1000, begin("sleep", tag, ctx))


@tool
async def notify(ctx: Context, text: str = "hello", count: int = 1, tag: str | None = None):
    result = begin("notify", tag, ctx)
    for index in range(count):
        await ctx.session.send_log_message("info", {"text": text, "index": index})
    return result


def decode(headers):
    return {name.decode().lower(): value.decode("latin1") for name, value in headers}


def rpc_method(parts):
    try:
        return json.loads(b"".join(part.get("body", b"") for part in parts))["method"]
    except (ValueError, KeyError, TypeError):
        return None


async def with_ledger(scope, receive, send):
    if scope["type"] != "http":
        return await app(scope, receive, send)

    parts = [await receive()]
    while parts[-1].get("more_body"):
        parts.append(await receive())
    method, headers = scope["method"], decode(scope["headers"])
    session = headers.get("mcp-session-id")
    url = f"{scope['path']}?{scope['query_string'].decode()}".removesuffix("?")
    record(
        "request", method=method, url=url, headers=headers, session=session, rpc=rpc_method(parts)
    )
    streaming = False

    async def replay():
        return parts.pop(0) if parts else await receive()

    async def observe(message):
        nonlocal streaming
        if message["type"] == "http.response.start":
            issued = decode(message["headers"]).get("mcp-session-id")
            if issued and issued != session:
                record("open", session=issued)
            if message["status"] == 200 and method == "DELETE":
                record("close", session=session)
            if message["status"] == 200 and method == "GET":
                streaming = True
                record("stream-open", session=session)
        await send(message)

    try:
        await app(scope, replay, observe)
    finally:
        if streaming:
            record("stream-close", session=session)


async def daemon(scope, receive, send):
    """One transport, and so one session, for the life of the process."""
    if scope["type"] == "http":
        return await only_transport.handle_request(scope, receive, send)

    await receive()
    async with only_transport.connect() as streams:
        await send({"type": "lifespan.startup.complete"})
        core = server._mcp_server
        await core.run(*streams, core.create_initialization_options())


only_transport = StreamableHTTPServerTransport("only")
app = daemon if SETTINGS.get("daemon") else server.streamable_http_app()
uvicorn.run(
    with_ledger,
    host="127.0.0.1",
    port=SETTINGS.get("port", 0),
    log_level="warning",
    timeout_keep_alive=600,
)
