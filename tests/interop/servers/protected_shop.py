"""A shop and its authorization server, both on the official Python SDK 2.x: `protected_shop.py DIRECTORY SOCKET`.

It takes only tokens for its own URL under $ORIGIN. Its user agrees to every login. Each grant is a line in the file
`grants`, and a file `expire` makes every access token invalid.
"""

import os
import secrets
import sys
import time
from pathlib import Path

import uvicorn
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken

DIRECTORY = Path(sys.argv[1])
ORIGIN = os.environ["ORIGIN"]
RESOURCE = f"{ORIGIN}/mcp"


def append(book: str, line: str) -> None:
    with (DIRECTORY / book).open("a") as file:
        print(line, file=file)


def new_secret() -> str:
    secret = secrets.token_hex(8)
    append("secrets", secret)
    return secret


class Provider:
    def __init__(self) -> None:
        self.clients: dict[str, OAuthClientInformationFull] = {}
        self.codes: dict[str, AuthorizationCode] = {}
        self.access: dict[str, AccessToken] = {}
        self.refresh: dict[str, RefreshToken] = {}

    async def get_client(self, client_id: str) -> OAuthClientInformationFull | None:
        return self.clients.get(client_id)

    async def register_client(self, client: OAuthClientInformationFull) -> None:
        self.clients[client.client_id] = client
        if client.client_secret:
            append("secrets", client.client_secret)

    async def authorize(self, client: OAuthClientInformationFull, params: AuthorizationParams) -> str:
        code = new_secret()
        self.codes[code] = AuthorizationCode(
            code=code,
            scopes=params.scopes or [],
            expires_at=time.time() + 600,
            client_id=client.client_id,
            code_challenge=params.code_challenge,
            redirect_uri=params.redirect_uri,
            redirect_uri_provided_explicitly=params.redirect_uri_provided_explicitly,
            resource=params.resource,
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state, iss=ORIGIN)

    async def load_authorization_code(self, _client: object, code: str) -> AuthorizationCode | None:
        return self.codes.get(code)

    async def exchange_authorization_code(self, _client: object, code: AuthorizationCode) -> OAuthToken:
        return self.issue("code", self.codes.pop(code.code))

    async def load_refresh_token(self, _client: object, token: str) -> RefreshToken | None:
        return self.refresh.get(token)

    async def exchange_refresh_token(self, _client: object, token: RefreshToken, _scopes: object) -> OAuthToken:
        return self.issue("refresh", self.refresh.pop(token.token))

    async def load_access_token(self, token: str) -> AccessToken | None:
        if (DIRECTORY / "expire").exists():
            (DIRECTORY / "expire").unlink()
            self.access.clear()
        return self.access.get(token)

    def issue(self, kind: str, grant: AuthorizationCode | RefreshToken) -> OAuthToken:
        append("grants", f"{kind} {grant.resource}")
        terms = {"client_id": grant.client_id, "scopes": grant.scopes, "resource": grant.resource}
        access, refresh = new_secret(), new_secret()
        self.access[access] = AccessToken(token=access, **terms)
        self.refresh[refresh] = RefreshToken(token=refresh, **terms)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


settings = AuthSettings(
    issuer_url=ORIGIN,
    resource_server_url=RESOURCE,
    validate_token_resource=True,
    client_registration_options=ClientRegistrationOptions(enabled=True),
)
shop = MCPServer("shop", log_level="WARNING", auth_server_provider=Provider(), auth=settings)


@shop.tool()
def charge(order: str) -> str:
    """Charges an order, again each time."""
    append("charges", order)
    return "charged"


uvicorn.run(shop.streamable_http_app(), uds=sys.argv[2], log_level="warning")
