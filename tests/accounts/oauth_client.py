"""The official Python client, knowing only a URL: oauth_client.py URL TOOL.

Prints the page that its user must open, and later the tools and the result of one call.
"""

import asyncio
import json
import sys

import httpx2
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client


async def show(page):
    print(page, flush=True)


async def main(url, tool):
    auth = BrowserAuth("Python client", open_url=show)
    async with httpx2.AsyncClient(auth=auth, timeout=120, trust_env=False) as http:
        async with Client(streamable_http_client(url, http_client=http)) as client:
            tools = [tool.name for tool in (await client.list_tools()).tools]
            result = await client.call_tool(tool, {"text": "hello"})
    print(json.dumps({"tools": tools, "text": result.content[0].text}))


asyncio.run(main(*sys.argv[1:]))
