"""One session of the official Python client, which logs in with OAuth.

Standard input has lines of "call TOOL", and "login QUERY" once it has printed where to log in.
"""

import asyncio
import json
import ssl
import sys
from urllib.parse import parse_qs

import httpx
from mcp import ClientSession
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import OAuthClientMetadata


class Storage:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


def say(**message):
    print(json.dumps(message), flush=True)


async def main(url, ca, metadata):
    queues = {"call": asyncio.Queue(), "login": asyncio.Queue()}

    async def read():
        while line := (await asyncio.to_thread(sys.stdin.readline)).split():
            queues[line[0]].put_nowait(line[1])
        queues["call"].put_nowait(None)

    async def redirect(login):
        say(login=login)

    async def callback():
        query = parse_qs(await queues["login"].get())
        return query["code"][0], query["state"][0]

    reader = asyncio.create_task(read())
    metadata = OAuthClientMetadata.model_validate_json(metadata)
    auth = OAuthClientProvider(url, metadata, Storage(), redirect, callback)
    verify = ssl.create_default_context(cafile=ca)

    async with (
        httpx.AsyncClient(auth=auth, verify=verify, timeout=300) as client,
        streamable_http_client(url, http_client=client) as streams,
        ClientSession(streams[0], streams[1]) as session,
    ):
        await session.initialize()
        say()
        while tool := await queues["call"].get():
            result = await session.call_tool(tool, {})
            say(isError=result.isError, text=result.content[0].text)
    await reader


asyncio.run(main(*sys.argv[1:]))
