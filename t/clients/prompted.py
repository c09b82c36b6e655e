"""One session of the official Python client, which calls each tool named on standard input."""

import asyncio
import json
import sys

import httpx
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client


async def main(url, token):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with (
        httpx.AsyncClient(headers=headers, timeout=300) as client,
        streamable_http_client(url, http_client=client) as streams,
        ClientSession(streams[0], streams[1]) as session,
    ):
        await session.initialize()
        print("{}", flush=True)
        while tool := (await asyncio.to_thread(sys.stdin.readline)).strip():
            result = await session.call_tool(tool, {})
            answer = {"isError": result.isError, "text": result.content[0].text}
            print(json.dumps(answer), flush=True)


asyncio.run(main(*sys.argv[1:]))
