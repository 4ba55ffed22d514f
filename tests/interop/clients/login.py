"""A client on the official Python SDK 2.x that logs in by itself: `login.py ERA URL`.

It charges the order on each line of stdin, and prints an `outcome` for each. `login.mjs` is the same client on the
TypeScript SDKs.
"""

import asyncio
import json
import sys
import warnings

import httpx2
from mcp import Client
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata

# Nothing listens here. The browser stops at the redirect that leads to it.
REDIRECT = "http://127.0.0.1:9/back"


class Storage:
    tokens = client = None

    async def get_tokens(self) -> object:
        return self.tokens

    async def set_tokens(self, tokens: object) -> None:
        self.tokens = tokens

    async def get_client_info(self) -> object:
        return self.client

    async def set_client_info(self, client: object) -> None:
        self.client = client


class Browser:
    page: str

    async def open(self, page: str) -> None:
        async with httpx2.AsyncClient(trust_env=False) as http:
            while not page.startswith(REDIRECT):
                page = (await http.get(page)).headers["location"]
        self.page = page

    async def result(self) -> AuthorizationCodeResult:
        return AuthorizationCodeResult(**httpx2.URL(self.page).params)


async def main(era: str, url: str) -> None:
    warnings.simplefilter("ignore")
    browser = Browser()
    metadata = OAuthClientMetadata(redirect_uris=[REDIRECT])
    auth = OAuthClientProvider(url, metadata, Storage(), browser.open, browser.result)
    async with (
        httpx2.AsyncClient(auth=auth, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), mode={"modern": "auto"}.get(era, era)) as client,
    ):
        while line := await asyncio.to_thread(sys.stdin.readline):
            result = await client.call_tool("charge", {"order": line.strip()})
            print(json.dumps({"outcome": result.content[0].text}), flush=True)


asyncio.run(main(*sys.argv[1:]))
